import functools
import socket

import httpx
import pytest
from servers import Up, free_port
from starlette.responses import PlainTextResponse
from starlette.testclient import TestClient

from rleval.serving.guard import Guard


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"origin": "http://localhost:4200"}, 200),
        ({"origin": "http://localhost:8000"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "rebound.example:4200", "origin": "http://rebound.example:4200"}, 403),
    ],
)
def test_only_a_plain_call_or_the_servers_own_page_gets_through(headers, status):
    client = TestClient(Guard(PlainTextResponse("ok"), any_host=False), "http://localhost:4200")
    assert client.post("/", headers=headers).status_code == status


@pytest.mark.parametrize(("login", "status"), [(None, 401), (("me", "guess"), 401), (("me", "secret"), 200)])
def test_under_another_name_a_login_is_needed(login, status):
    client = TestClient(
        Guard(PlainTextResponse("ok"), any_host=True, login="me:secret"), "http://team.example"
    )
    assert client.get("/", auth=login).status_code == status


def test_another_host_is_refused_without_a_login(cli):
    done = cli("up", "--host", "0.0.0.0")
    assert (done.returncode, "PREFECT_SERVER_API_AUTH_STRING" in done.stderr) == (2, True)


def test_a_port_in_use_is_a_clear_error(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        done = cli("up", "--prefect-port", free_port(), "--mlflow-port", taken.getsockname()[1])
    assert (done.returncode, "already in use. Choose another with --mlflow-port" in done.stderr) == (2, True)


def test_a_bad_config_starts_no_server(cli, write_config, tmp_path):
    ports = ["--prefect-port", free_port(), "--mlflow-port", free_port()]
    done = cli("up", write_config(schedule={"cron": "nightly"}), *ports, RLEVAL_HOME=tmp_path / "home")
    assert (done.returncode, "schedule.cron" in done.stderr, "Traceback" in done.stderr) == (2, True, False)
    assert not (tmp_path / "home/mlflow.db").exists()


@pytest.mark.slow
def test_with_a_login_both_servers_ask_for_it_and_the_runner_has_it(write_config, tmp_path):
    config = write_config(env="toys:Scripted", collect={"policy": {"source": "toys:coin", "output": "probs"}})
    up = Up(tmp_path / "home", config, PREFECT_SERVER_API_AUTH_STRING="me:secret")
    try:
        up.start()
        for url in (f"{up.prefect}/api/admin/version", up.mlflow):
            statuses = [
                httpx.get(url, auth=login, trust_env=False).status_code for login in (None, ("me", "secret"))
            ]
            assert statuses == [401, 200]
        up.api = functools.partial(up.api, auth=("me", "secret"))
        assert up.ended(up.trigger("config-manual").json()["id"])["type"] == "COMPLETED"
    finally:
        up.stop()
