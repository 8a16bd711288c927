"""`rleval doctor` where things are wrong. `test_team.py` has it where all is in order."""

import socket

import buckets
import pytest
from servers import webhook

pytestmark = pytest.mark.slow


def test_it_tries_everything_names_each_fault_and_shows_no_secret(cli, write_config, tmp_path):
    with buckets.serving() as s3, webhook() as chat, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nowhere = f"127.0.0.1:{closed.getsockname()[1]}"
        bucket = s3.bucket()
        urls = [bucket.put(name, b"PK") for name in ("open.zip", "locked.zip")]
        s3.fault = lambda method, path: (
            (403, "AccessDenied") if method == "GET" and "locked" in path else None
        )
        config = write_config(
            env="CartPole-v1",
            policies=[
                *urls,
                f"{bucket.url}/absent.zip",
                {"source": f"{bucket.url}/later/*", "select": "new"},
            ],
            evaluate={},
            notify=[chat.url, "${NOT_SET}", f"json://{nowhere}/hunter2"],
            execution={"backend": "ray", "address": nowhere},
        )
        done = cli(
            *("doctor", config, "--send", "--timeout=300"),
            RLEVAL_HOME=tmp_path / "home",
            MLFLOW_TRACKING_URI=f"http://me:hunter2@{nowhere}",
            PREFECT_API_URL=f"http://{nowhere}/api",
        )
    states = {
        line[5:].partition(":")[0]: line[:4].strip()
        for line in done.stdout.splitlines()
        if line[:4] in ("ok  ", "FAIL")
    }
    assert states == dict.fromkeys(
        ["home", "config", "policies.0", "policies.3", "notify.0"], "ok"
    ) | dict.fromkeys(
        ["MLflow", "Prefect", "policies.1", "policies.2", "notify.1", "notify.2", "Ray"], "FAIL"
    ), done.stdout
    for advice in (
        "MLFLOW_TRACKING_URI",
        "PREFECT_API_URL",
        "credentials",
        "NOT_SET is not set",
        "7 to mend",
    ):
        assert advice in done.stdout
    assert (done.returncode, "hunter2" in done.stdout + done.stderr, len(chat.notices)) == (1, False, 1)
