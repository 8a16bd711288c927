"""Nights as MLflow holds them, written with no flow. The checkpoint `aK` always takes the action K."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from servers import BIN

import rleval
from rleval.config import PolicyConfig
from rleval.policies.selection import freeze
from rleval.tracking import registry, store
from rleval.tracking.record import Record


def night(name="walk"):
    return Record.start(name, "night", {"rleval.record_version": "1"})


def checkpoint(parent, amount):
    """The id of its finished run."""
    record = parent.child(f"a{amount}", {registry.DIGEST: f"digest{amount}"})
    with tempfile.TemporaryDirectory() as scratch:
        policy = PolicyConfig(source=lambda batch: [amount] * len(batch), output="actions")
        freeze(policy, bundle := Path(scratch) / "policy")
        record.file(bundle)
    record.end("FINISHED")
    return record.run_id


def action_of(version, name="walk"):
    return rleval.load_policy(f"models:/{name}{version}").model([0])[0]


def delete_runs():
    client = store.client()
    experiments = [each.experiment_id for each in client.search_experiments()]
    runs = client.search_runs(experiments)
    for run in runs:
        client.delete_run(run.info.run_id)
    return runs


def collect_garbage(database=None):
    """Deletes every run, for good, with MLflow's own command."""
    runs, uri = delete_runs(), store.tracking_uri()
    command = [BIN / "mlflow", "gc", f"--backend-store-uri={database or uri}", f"--tracking-uri={uri}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout.count("permanently deleted") == len(runs) > 0, done.stderr


def as_the_release_registered(run_id, name="walk"):
    """A version whose files lie in the artifacts of its run."""
    client, record = store.client(), Record.open(run_id)
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model"
        shutil.copytree(record.download("policy", Path(scratch)), model / "data/policy")
        record.file(model)
    source = f"{client.get_run(run_id).info.artifact_uri}/model"
    return client.create_model_version(name, source, run_id, {registry.DIGEST: "old"}).version
