"""An MLflow server that asks for a login, and serves the artifacts itself."""

import os
import shutil
import subprocess

import httpx
import pytest
from records import action_of, as_the_release_registered, checkpoint, collect_garbage, night
from servers import BIN, answers, eventually, family, free_port, kill

from rleval import RlevalError
from rleval.config import GateConfig
from rleval.tracking import history, registry, store

pytestmark = pytest.mark.slow

PASSWORD = "only-for-this-test"
SETTINGS = """[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///logins.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""


@pytest.fixture(scope="module")
def server(empty_database, tmp_path_factory):
    pytest.importorskip("flask_wtf")
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    url, database = f"http://127.0.0.1:{port}", f"sqlite:///{shutil.copy(empty_database, folder)}"
    (folder / "logins.ini").write_text(SETTINGS)
    env = os.environ | {
        "MLFLOW_AUTH_CONFIG_PATH": str(folder / "logins.ini"),
        "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    options = ["--app-name=basic-auth", "--workers=1", f"--port={port}", f"--backend-store-uri={database}"]
    with subprocess.Popen([BIN / "mlflow", "server", *options], env=env, cwd=folder) as process:
        try:
            eventually(lambda: process.poll() is not None or answers(f"{url}/health"))
            with httpx.Client(auth=("admin", PASSWORD), trust_env=False, timeout=60) as admin:
                for name in ("ann", "bob"):
                    user = {"username": name, "password": PASSWORD}
                    admin.post(f"{url}/api/2.0/mlflow/users/create", json=user).raise_for_status()
            yield url, database, folder
        finally:
            kill(family(process))


@pytest.fixture
def log_in(server, monkeypatch, tmp_path):
    monkeypatch.setenv("RLEVAL_HOME", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server[0])
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    return lambda name: monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", name)


def test_no_model_yet_is_no_champion_but_a_refusal_is_an_error(log_in):
    log_in("ann")
    registry.open_model("hers")
    assert registry.champion("hers") is None
    assert registry.promote("hers", checkpoint(night("hers"), 1), None, None).number == "1"
    log_in("bob")
    registry.open_model("hers")
    with pytest.raises(RlevalError, match="refuses to show the registered model 'hers'"):
        registry.champion("hers")


def test_versions_and_marks_outlive_every_run_on_a_server(server, log_in):
    log_in("bob")
    parent = night()
    registry.open_model("walk")
    first, second = checkpoint(parent, 1), checkpoint(parent, 2)
    registry.promote("walk", first, None, None)
    as_the_release_registered(second)
    for _ in range(2):
        registry.take_over_files("walk", parent.experiment_id)
    history.mark_seen([first], "gated")
    assert list(server[2].glob(f"mlartifacts/*/{second}/artifacts/model"))
    collect_garbage(server[1])
    assert not list(server[2].glob(f"mlartifacts/*/{second}/artifacts/model"))
    assert [action_of("@champion"), action_of("/2")] == [1, 2]
    assert (history.seen(night(), GateConfig()), history.record_of(first)) == ({"digest1"}, None)
    assert len(store.client().search_logged_models([parent.experiment_id])) == 3
    assert registry.promote("walk", checkpoint(night(), 3), "1", None).number == "3"
