"""Three nights on a team's own servers: a work pool, MLflow with logins on PostgreSQL, S3 and a webhook."""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import buckets
import httpx
import mlflow
import numpy as np
import pytest
import yaml
from records import collect_garbage
from servers import BIN, Up, answers, environment, eventually, family, free_port, kill, living, webhook
from toys import DATA, ROOT, reference

import rleval
from rleval.policies import pickled
from rleval.tracking import store

pytestmark = pytest.mark.slow

NAME, PASSWORD = "cartpole-team", "only-for-this-test"
PPO = DATA / "sb3/ppo_cartpole/model.zip"
LOGINS = """[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///logins.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""
PAUSE = """import toys
class Pause:
    def on_result(self, result):
        toys.stuck([])
"""
HASTE = "from prefect.concurrency import _leases\n_leases._RENEWAL_FRACTION = 0.005\n"
"""A night renews its lease every 1.5 seconds, in place of every 225."""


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


class Team:
    """The servers, and the files of `deployments/` with schedules that never come round in a test."""

    def __init__(self, folder, database, bucket, chat, stack):
        self.folder, self.database, self.bucket, self.stack = folder, database, bucket, stack
        self.api, self.port = Up(folder / "unused"), free_port()
        self.tracking = f"http://127.0.0.1:{self.port}"
        self.project = shutil.copytree(ROOT / "deployments", folder / "project")
        self.config = self.project / "team.yaml"
        settings = yaml.safe_load(self.config.read_text())
        settings["policies"][0]["source"] = f"{bucket.url}/checkpoints/*"
        settings["evaluate"] = {"duration": 5, "hooks": ["pause:Pause"]}
        settings["gate"] = {"min_episodes": 20, "max_episodes": 40, "unseen_rate": 0.5, "seed": 1}
        settings["notify"][0]["when"] += ["first", "unchanged"]
        self.config.write_text(yaml.safe_dump(settings | {"execution": {}}))
        deployments = (self.project / "prefect.yaml").read_text()
        never = deployments.replace("interval: 300", "interval: 604800").replace("0 3 * * *", "0 3 29 2 *")
        (self.project / "prefect.yaml").write_text(never)
        (self.project / "pause.py").write_text(PAUSE)
        for home in ("server", "worker"):
            (folder / home / "prefect").mkdir(parents=True)
        (folder / "logins.ini").write_text(LOGINS)
        self.variables = {
            "PREFECT_API_URL": f"{self.api.prefect}/api",
            "MLFLOW_TRACKING_URI": self.tracking.replace("//", f"//night:{PASSWORD}@"),
            "RLEVAL_CONFIG": self.config,
            "SLACK_URL": chat.url,
        }

    def start(self, *command, **options):
        return self.stack.enter_context(running(BIN / command[0], *command[1:], cwd=self.folder, **options))

    def start_prefect(self):
        command = ["prefect", "server", "start", "--no-ui", f"--port={self.api.ports['prefect']}"]
        self.prefect = self.start(*command, env=environment(self.folder / "server"))

    def start_mlflow(self):
        env = os.environ | {
            "MLFLOW_AUTH_CONFIG_PATH": str(self.folder / "logins.ini"),
            "MLFLOW_AUTH_ADMIN_PASSWORD": PASSWORD,
            "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD,
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        }
        stores = [f"--backend-store-uri={self.database}", f"--artifacts-destination={self.bucket.url}/mlflow"]
        options = ["--app-name=basic-auth", "--workers=1", f"--port={self.port}"]
        self.mlflow = self.start("mlflow", "server", *options, *stores, env=env)

    def wait_for_prefect(self):
        wait_for(self.prefect, f"{self.api.prefect}/api/health")

    def set_up(self):
        self.start_mlflow()
        self.start_prefect()
        self.wait_for_prefect()
        env = environment(self.folder / "worker", **self.variables)
        for command in (["work-pool", "create", "rleval", "--type", "process"], ["deploy", "--all"]):
            subprocess.run([BIN / "prefect", "--no-prompt", *command], env=env, cwd=self.project, check=True)
        (self.folder / "haste").mkdir()
        (self.folder / "haste/sitecustomize.py").write_text(HASTE)
        env["PYTHONPATH"] += f"{os.pathsep}{self.folder / 'haste'}"
        env |= {"STUCK_IN": str(self.folder), "PREFECT_WORKER_QUERY_SECONDS": "1", "PYTHONUNBUFFERED": "1"}
        log = self.stack.enter_context((self.folder / "worker.log").open("w"))
        self.start("prefect", "worker", "start", "--pool=rleval", env=env, stdout=log, stderr=log)
        wait_for(self.mlflow, f"{self.tracking}/health")
        with httpx.Client(auth=("admin", PASSWORD), trust_env=False, timeout=60) as admin:
            user = {"username": "night", "password": PASSWORD}
            admin.post(f"{self.tracking}/api/2.0/mlflow/users/create", json=user).raise_for_status()
        self.nights = []

    def worker_log(self):
        return (self.folder / "worker.log").read_text()

    def drop(self, name, file):
        """Put a checkpoint into the bucket, and give the night that this starts."""
        self.bucket.put(f"checkpoints/{name}", file)
        look = self.api.look(NAME)
        assert look["message"] == f"Starting a night for {name}.", self.worker_log()
        self.nights.append(self.api.triggered(NAME, self.nights))
        return self.nights[-1]


def wait_for(server, url):
    eventually(lambda: server.poll() is not None or answers(url))
    assert server.poll() is None


def stop(server):
    """Its port is free only once all its processes are gone."""
    kill(everyone := family(server))
    eventually(lambda: not living(everyone))


def always(action, folder):
    policy = rleval.load_policy(lambda batch: [action] * len(batch), output="actions")
    pickled.save(policy, path := folder / f"{action}.policy")
    return path


@pytest.fixture
def chat():
    with webhook() as server:
        yield server


@pytest.fixture
def team(database, chat, tmp_path):
    with buckets.serving() as s3, ExitStack() as stack:
        (team := Team(tmp_path, database, s3.bucket(), chat, stack)).set_up()
        yield team


def test_three_nights_outlast_restarts_and_the_champion_outlives_every_run(team, chat, cli, monkeypatch):
    api, folder = team.api, team.folder
    assert api.trigger(f"{NAME}-manual", mode="gredy").status_code in (409, 422)
    (go := folder / "go").touch()
    assert api.ended(team.drop("left.policy", always(0, folder)))["name"] == "Completed", team.worker_log()

    go.unlink()
    (folder / "stuck").unlink()
    second = team.drop("ppo.zip", PPO)
    eventually((folder / "stuck").exists)
    stop(team.prefect)
    team.start_prefect()
    team.wait_for_prefect()
    eventually(lambda: "Concurrency lease renewal failed" in team.worker_log())
    stop(team.mlflow)
    go.touch()
    team.start_mlflow()
    wait_for(team.mlflow, f"{team.tracking}/health")
    assert api.ended(second)["name"] == "Completed", team.worker_log()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", team.tracking)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "admin")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
    monkeypatch.setenv("RLEVAL_HOME", str(folder / "empty"))
    assert api.ended(team.drop("right.policy", always(1, folder)))["name"] == "Regressed", team.worker_log()
    assert api.look(NAME)["message"] == "There is no new checkpoint."
    assert len(api.flow_runs(f"{NAME}-nightly")) == 3

    titles = [f"{NAME}: {outcome}" for outcome in ("first", "better", "regressed")]
    assert [each["title"] for each in chat.notices] == titles
    headline, link = chat.notices[1]["message"].splitlines()
    assert (headline.startswith("better, promoted to version 2: ppo"), link.startswith(team.tracking)) == (
        True,
        True,
    )
    experiment = store.client().get_experiment_by_name(NAME).experiment_id
    kept = [str(run.data) for run in store.client().search_runs([experiment])] + [team.worker_log()]
    kept += [api.api(f"{kind}/filter", {}).text for kind in ("artifacts", "logs", "flow_runs", "deployments")]
    texts = [key for key in team.bucket.keys() if key.endswith((".json", ".yaml", ".html"))]  # noqa: SIM118
    kept += [
        team.bucket.server.client.get_object(Bucket=team.bucket.name, Key=key)["Body"].read().decode()
        for key in texts
    ]
    assert [secret for secret in (PASSWORD, chat.token, buckets.SECRET) if secret in "".join(kept)] == []
    assert sum(key.endswith("report.html") for key in texts) == 3

    collect_garbage(team.database)
    assert not [key for key in team.bucket.keys() if key.endswith("report.html")]  # noqa: SIM118
    for gone in ("worker/runs", "worker/downloads"):
        shutil.rmtree(folder / gone)
    team.bucket.delete("checkpoints/ppo.zip")
    probe = reference("sb3/ppo_cartpole/probe.json")
    played = rleval.evaluate(f"models:/{NAME}@champion", "CartPole-v1", seeds=range(20))
    assert list(played.episodes["return"]) == probe["deterministic_returns"]
    model = mlflow.pyfunc.load_model(f"models:/{NAME}@champion")
    assert model.predict(np.float32(probe["observations"])).tolist() == probe["deterministic_actions"]

    logins = dict.fromkeys(["MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD"])
    doctor = cli("doctor", team.config, "--timeout=300", **team.variables | logins)
    found = [line.partition(":")[0] for line in doctor.stdout.splitlines()]
    assert (doctor.returncode, PASSWORD in doctor.stdout) == (0, False), doctor.stdout + doctor.stderr
    wanted = ("MLflow artifacts", "MLflow registry", "work pool rleval", "trigger", "policies.0", "notify.0")
    assert {f"ok   {each}" for each in wanted} <= set(found)
    assert "downloaded its champion, version 2" in doctor.stdout
