"""A store can be moved, copied and shared."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from mlflow import MlflowClient
from records import action_of, checkpoint, night

from rleval import RlevalError
from rleval.tracking import database, history, registry, store
from rleval.tracking.record import Record

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("uri", "file"),
    [
        ("sqlite:////srv/team.db", "/srv/team.db"),
        ("sqlite:////srv/team.db?timeout=30&check_same_thread=false", "/srv/team.db"),
        ("sqlite+pysqlite:////srv/our team.db", "/srv/our team.db"),
        ("sqlite:///file:/srv/team.db?mode=rw&uri=true", "/srv/team.db"),
        ("sqlite:///team.db", "team.db"),
        ("sqlite://", None),
        ("sqlite:///:memory:", None),
        ("postgresql://team@db/mlflow", None),
    ],
)
def test_the_file_of_a_store(uri, file):
    assert database.file_of(uri) == (file and Path(file).resolve())


@slow
@pytest.mark.parametrize("how", [shutil.move, shutil.copytree])
def test_a_home_in_another_place_uses_its_own_files(own_home, tmp_path, monkeypatch, how):
    first = checkpoint(night("my walk"), 1)
    registry.promote("my walk", first, None, None)
    how(own_home.parent, there := tmp_path / "süd #2 & co")
    before = sorted(own_home.rglob("*"))
    monkeypatch.setenv("RLEVAL_HOME", str(there / ".rleval"))

    Record.open(first).text("note.txt", "later")
    registry.promote("my walk", checkpoint(night("my walk"), 2), "1", None)

    assert sorted(own_home.rglob("*")) == before
    shutil.rmtree(own_home, ignore_errors=True)
    assert [action_of(each, "my walk") for each in ("/1", "@champion")] == [1, 2]
    assert Record.open(first).download("note.txt", tmp_path).read_text() == "later"


@slow
def test_a_move_is_followed_whole_or_not_at_all(own_home, tmp_path, monkeypatch):
    registry.promote("walk", checkpoint(night(), 1), None, None)
    there = shutil.move(own_home, tmp_path / "moved")
    monkeypatch.setenv("RLEVAL_HOME", str(there))
    with closing(sqlite3.connect(there / "mlflow.db")) as file:
        last = "BEFORE UPDATE OF storage_location ON model_versions"
        file.execute(f"CREATE TRIGGER cut {last} BEGIN SELECT RAISE(ABORT, 'cut short'); END")
        before = list(file.iterdump())
        with pytest.raises(RlevalError, match="cut short"):
            store.ensure()
        assert list(file.iterdump()) == before
        file.execute("DROP TRIGGER cut")
    assert action_of("@champion") == 1


@slow
def test_a_throwaway_home_beside_a_shared_database_loses_nothing(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{own_home / 'mlflow.db'}?timeout=30")
    monkeypatch.setenv("RLEVAL_HOME", str(tmp_path / "job"))
    run_id = checkpoint(night(), 1)
    registry.promote("walk", run_id, None, None)
    shutil.rmtree(tmp_path / "job", ignore_errors=True)
    assert (action_of("@champion"), Record.open(run_id).artifacts("")) == (1, ["policy"])
    assert not list(own_home.glob("*timeout*"))


@slow
def test_a_chosen_place_for_artifacts_is_obeyed(own_home, tmp_path, monkeypatch):
    monkeypatch.setenv(store.ARTIFACT_ROOT, str(tmp_path / "our disk/artifacts"))
    store.open_experiment("my walk")
    registry.promote("my walk", checkpoint(night("my walk"), 1), None, None)
    assert (action_of("@champion", "my walk"), (own_home / "artifacts").exists()) == (1, False)
    monkeypatch.setenv(store.ARTIFACT_ROOT, "s3://team/mlflow/")
    experiment = store.client().get_experiment(store.open_experiment("run"))
    assert experiment.artifact_location == "s3://team/mlflow/run"


@slow
def test_only_an_experiment_that_lay_in_a_home_is_brought_beside_the_database(own_home, tmp_path):
    (tmp_path / "job/running").mkdir(parents=True)
    (tmp_path / "disk").mkdir()
    client = MlflowClient(store.tracking_uri())
    places = {"walk": "job/artifacts/walk", "run": "disk/artifacts/run", "hop": "unmounted/artifacts/7"}
    for name, place in places.items():
        client.create_experiment(name, (tmp_path / place).as_uri())
    old = client.create_run("1").info.run_id
    client.log_text(old, "kept", "note.txt")
    store.ensure()
    assert [client.get_experiment_by_name(name).artifact_location for name in places] == [
        each.as_uri()
        for each in (own_home / "artifacts/walk", tmp_path / places["run"], tmp_path / places["hop"])
    ]
    assert Record.open(old).download("note.txt", tmp_path).read_text() == "kept"


@slow
def test_searches_read_past_the_first_page(own_home, monkeypatch):
    for name in ("search_runs", "search_experiments"):
        whole = getattr(MlflowClient, name)
        monkeypatch.setattr(
            MlflowClient, name, lambda *a, whole=whole, **k: whole(*a, **k | {"max_results": 2})
        )
    parent = Record.start("oldest", "night", {"prefect.flow_run_id": "f", "rleval.process": "p"})
    children = [parent.child(str(number), {}).run_id for number in range(5)]
    for name in "abc":
        store.open_experiment(name)
    assert [run.info.run_id for run in history.open_runs()] == [parent.run_id]
    parent.end("KILLED")
    assert {store.client().get_run(each).info.status for each in children} == {"KILLED"}
    for _ in range(5):
        night("oldest").end("FINISHED")
    assert (len(history.nights(parent, "return")), history.latest_experiment()) == (5, parent.experiment_id)
