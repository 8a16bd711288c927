"""The registry keeps its files, and lets one of two nights promote."""

import shutil
from contextlib import nullcontext, suppress

import pytest
from mlflow import MlflowClient
from records import action_of, as_the_release_registered, checkpoint, collect_garbage, night

from rleval.config import GateConfig
from rleval.tracking import history, registry, store

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("own_home")]


class Cut(BaseException):
    pass


def after(patch, method, act):
    """Once, right after MLflow has answered that call."""
    original = getattr(MlflowClient, method)

    def call(*arguments, **keywords):
        patch.setattr(MlflowClient, method, original)
        answer = original(*arguments, **keywords)
        act()
        return answer

    patch.setattr(MlflowClient, method, call)


def die():
    raise Cut


def checkpoints_registered():
    found = store.client().search_model_versions(order_by=["version_number"])
    return [each.tags.get(registry.CHECKPOINT) for each in found]


def test_versions_and_marks_outlive_every_run(own_home):
    parent = night()
    first, second = checkpoint(parent, 1), checkpoint(parent, 2)
    registry.promote("walk", first, None, None)
    as_the_release_registered(second)
    registry.take_over_files("walk", parent.experiment_id)
    history.mark_seen([first], "gated")
    collect_garbage()
    assert not (own_home / "artifacts/walk" / second / "artifacts/model").exists()
    assert [action_of("@champion"), action_of("/2")] == [1, 2]
    assert history.seen(night(), GateConfig()) == {"digest1"}


def test_a_version_is_read_from_its_source_and_not_from_its_run():
    parent = night()
    first, second = checkpoint(parent, 1), checkpoint(parent, 2)
    registry.promote("walk", first, None, None)
    client = store.client()
    client.create_model_version("walk", client.get_model_version("walk", "1").source, second)
    client.copy_model_version("models:/walk/1", "other")
    assert [action_of("/2"), action_of("/1", "other")] == [1, 1]


@pytest.mark.parametrize("write", ["create_logged_model", "log_model_artifacts", "finalize_logged_model"])
def test_taking_over_the_files_of_a_version_can_be_killed_and_repeated(own_home, monkeypatch, write):
    parent = night()
    store.client().create_registered_model("walk")
    as_the_release_registered(run_id := checkpoint(parent, 1))
    after(monkeypatch, write, die)
    with pytest.raises(Cut):
        registry.take_over_files("walk", parent.experiment_id)
    assert action_of("/1") == 1
    for _ in range(2):
        registry.take_over_files("walk", parent.experiment_id)
    (own_home / "artifacts/walk" / run_id).rename(own_home / "gone")
    assert action_of("/1") == 1
    assert [each.status for each in store.client().search_logged_models(["1"])].count("READY") == 1


def test_versions_that_shared_their_files_move_with_the_home(own_home, tmp_path, monkeypatch):
    parent = night()
    store.client().create_registered_model("walk")
    run_id = checkpoint(parent, 1)
    numbers = [as_the_release_registered(run_id) for _ in range(2)]
    registry.take_over_files("walk", parent.experiment_id)
    shutil.rmtree(own_home / "artifacts/walk" / run_id)
    monkeypatch.setenv("RLEVAL_HOME", str(own_home.rename(tmp_path / "moved")))
    assert [action_of(f"/{number}") for number in numbers] == [1, 1]


def test_a_night_that_died_as_the_alias_moved_keeps_its_version_after_a_later_promotion(monkeypatch):
    parent = night()
    first = checkpoint(parent, 1)
    after(monkeypatch, "set_registered_model_alias", die)
    with pytest.raises(Cut):
        registry.promote("walk", first, None, None)
    registry.promote("walk", checkpoint(parent, 2), "1", None)
    assert registry.promote("walk", first, None, None).number == "1"
    assert [each.number for each in registry.champions("walk", 5)] == ["2", "1"]


@pytest.mark.parametrize(
    ("beaten", "moment", "winner"),
    [
        (None, "finalize_logged_model", 3),
        (None, "create_model_version", 2),
        ("1", "finalize_logged_model", 3),
        ("1", "create_model_version", 2),
        ("1", "set_registered_model_alias", 2),
    ],
)
def test_of_two_machines_that_beat_one_champion_one_promotes(monkeypatch, beaten, moment, winner):
    """The machine with `a3` does all its promoting at one moment in that of the machine with `a2`."""
    monkeypatch.setattr(store, "lock", lambda purpose: nullcontext())
    parent, promoted = night(), []
    if beaten:
        registry.promote("walk", checkpoint(parent, 1), None, None)

    def promote(amount):
        with suppress(registry.ChampionChangedError):
            promoted.append(registry.promote("walk", checkpoint(parent, amount), beaten, None))

    after(monkeypatch, moment, lambda: promote(3))
    promote(2)
    assert promoted == [registry.champion("walk")]
    assert (action_of("@champion"), promoted[0].tags.get(registry.PREVIOUS)) == (winner, beaten)
    assert checkpoints_registered() == ["a1"] * bool(beaten) + [f"a{winner}"]


def test_the_claim_of_a_dead_night_is_honoured_until_another_champion_is_chosen(monkeypatch):
    name = """Bob's "walk" 1_0"""
    parent = night(name)
    one, two, three, four, five = (checkpoint(parent, amount) for amount in range(1, 6))

    def claim_and_die(run_id):
        after(monkeypatch, "create_model_version", die)
        with pytest.raises(Cut):
            registry.promote(name, run_id, "1", [7.0])

    registry.promote(name, one, None, None)
    claim_and_die(two)
    with pytest.raises(registry.ChampionChangedError):
        registry.promote(name, three, "1", None)
    champion = registry.champion(name)
    assert (champion, champion.probe) == (registry.promote(name, two, "1", [7.0]), [7.0])

    registry.promote_by_hand(name, number=None, run_id=None)
    claim_and_die(four)
    registry.promote_by_hand(name, number=None, run_id=three)
    registry.promote_by_hand(name, number=None, run_id=None)
    assert registry.promote(name, five, "1", None).tags[registry.CHECKPOINT] == "a5"
    with pytest.raises(registry.ChampionChangedError):
        registry.promote(name, four, "1", None)
    assert checkpoints_registered() == ["a1", "a2", "a3", "a5"]
