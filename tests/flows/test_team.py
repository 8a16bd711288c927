"""A team's own servers: a Prefect work pool, and MLflow on PostgreSQL with artifacts behind HTTP."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import mlflow
import numpy as np
import pytest
from mlflow import MlflowClient
from servers import BIN, Up, answers, environment, eventually, family, free_port, kill
from toys import DATA, ROOT, reference

import rleval

pytestmark = pytest.mark.slow


@contextmanager
def running(*command, ready=None, **options):
    process = subprocess.Popen(list(map(str, command)), **options)
    try:
        eventually(lambda: process.poll() is not None or ready is None or ready())
        assert process.poll() is None
        yield process
    finally:
        if process.poll() is None:
            kill(family(process))
        process.wait()


@pytest.fixture(scope="module")
def database():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    as_owner = (
        {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}
    )  # PostgreSQL will not run as root.
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if as_owner:
            shutil.chown(folder, "postgres")
        subprocess.run(
            [programs / "initdb", "--auth=trust", "--username=team", "--no-sync", folder],
            check=True,
            **as_owner,
        )
        serve = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", folder, "-F"]
        probe = [programs / "pg_isready", "-h", "127.0.0.1", "-p", str(port), "-U", "team", "-d", "postgres"]
        with running(*serve, ready=lambda: subprocess.run(probe).returncode == 0, **as_owner):
            yield f"postgresql+psycopg2://team@127.0.0.1:{port}/postgres"


def test_a_worker_promotes_through_a_remote_mlflow_that_is_away_for_a_while(database, tmp_path, monkeypatch):
    port = free_port()
    tracking = f"http://127.0.0.1:{port}"

    def mlflow_server():
        command = [
            BIN / "mlflow",
            "server",
            "--workers=1",
            f"--port={port}",
            f"--backend-store-uri={database}",
        ]
        env = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        return running(
            *command,
            f"--artifacts-destination={tmp_path / 'served'}",
            env=env,
            cwd=tmp_path,
            ready=lambda: answers(f"{tracking}/health"),
        )

    project = shutil.copytree(ROOT / "deployments", tmp_path / "project")
    shutil.copy(DATA / "sb3/ppo_cartpole/model.zip", project / "checkpoints")
    up = Up(tmp_path / "home", MLFLOW_TRACKING_URI=tracking.replace("//", "//me:hunter2@"))
    env = environment(
        tmp_path / "worker",
        PREFECT_API_URL=f"{up.prefect}/api",
        MLFLOW_TRACKING_URI=up.env["MLFLOW_TRACKING_URI"],
        RLEVAL_CONFIG=project / "watch.yaml",
    )
    (project / "pause.py").write_text(
        "import toys\nclass Pause:\n    def on_result(self, result): toys.stuck([])"
    )
    try:
        with mlflow_server() as first_server:
            assert up.start().links["MLflow"].startswith(tracking)
            for command in (["work-pool", "create", "rleval", "--type", "process"], ["deploy", "--all"]):
                subprocess.run([BIN / "prefect", "--no-prompt", *command], env=env, cwd=project, check=True)
            assert up.deployment("cartpole-watch-nightly")["schedules"][0]["schedule"]["cron"] == "0 3 * * *"
            assert up.trigger("cartpole-watch-manual", mode="gredy").status_code in (409, 422)
            env["STUCK_IN"] = str(tmp_path)
            with running(BIN / "prefect", "worker", "start", "--pool", "rleval", env=env, cwd=tmp_path):
                flow_run = up.trigger(
                    "cartpole-watch-manual", duration=5, overrides={"evaluate": {"hooks": ["pause:Pause"]}}
                ).json()["id"]
                eventually(
                    lambda: (
                        (tmp_path / "stuck").exists() or up.state(flow_run)["type"] in ("FAILED", "CRASHED")
                    )
                )
                kill(family(first_server))
                (tmp_path / "go").touch()
                eventually(lambda: list((tmp_path / "worker/runs").glob("*/evaluations/*/online")), 60)
                time.sleep(3)
                with mlflow_server():
                    assert up.ended(flow_run)["type"] == "COMPLETED"
                    shutil.rmtree(project)
                    shutil.rmtree(tmp_path / "worker/runs")
                    monkeypatch.setenv("MLFLOW_TRACKING_URI", tracking)
                    assert_promoted(MlflowClient(tracking))
        logged = up.api("artifacts/filter", {}).text + up.api("logs/filter", {}).text
        assert tracking in logged
        assert "hunter2" not in logged
    finally:
        up.stop()


def assert_promoted(store):
    (run,) = store.search_runs(
        [store.get_experiment_by_name("cartpole-watch").experiment_id], "tags.outcome = 'first'"
    )
    assert (run.info.status, run.info.artifact_uri.partition(":")[0]) == ("FINISHED", "mlflow-artifacts")
    assert (
        "hunter2"
        not in str(run.data) + Path(store.download_artifacts(run.info.run_id, "result.json")).read_text()
    )
    assert len(store.list_artifacts(run.info.run_id, "videos")) == 3
    probe = reference("sb3/ppo_cartpole/probe.json")
    played = rleval.evaluate("models:/cartpole-watch@champion", "CartPole-v1", seeds=range(20))
    assert list(played.episodes["return"]) == probe["deterministic_returns"]
    model = mlflow.pyfunc.load_model("models:/cartpole-watch@champion")
    assert model.predict(np.float32(probe["observations"])).tolist() == probe["deterministic_actions"]
