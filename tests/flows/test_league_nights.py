"""Nights of self-play, as real flow runs."""

import shutil
from pathlib import Path

import pytest
from toys import ROOT

import rleval
from rleval.results import RegressedError
from rleval.tracking import registry

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")]


class Cut(BaseException):
    pass


def test_a_candidate_that_beats_the_champion_and_loses_to_an_older_one_is_stopped(
    pipeline, store, tmp_path, monkeypatch
):
    path = shutil.copytree(
        ROOT / "examples/league", tmp_path / "example", ignore=shutil.ignore_patterns(".*")
    )

    def night(move, **options):
        changes = [f"policies.0.source=players:{move}", "gate.seed=1", "gate.unseen_rate=null"]
        changes += ["evaluate.film_pairs=false"]
        return pipeline(rleval.load_config(path / "rleval.yaml", changes), **options)

    first = night("rock")
    assert (first.outcome, first.league, len(first.warnings)) == ("first", None, 1)
    assert "acts at random" in first.warnings[0]

    def promote_and_die(*arguments, promote=registry.promote):
        promote(*arguments)
        raise Cut

    with monkeypatch.context() as patch:
        patch.setattr(registry, "promote", promote_and_die)
        with pytest.raises(Cut):
            night("paper")
    second = night("paper", resume=True)  # The winner has not joined its own pool.
    assert (second.outcome, second.gate.promoted, second.warnings) == ("better", "2", [])
    assert list(second.league.ratings) == ["players:paper", "version 1"]

    with pytest.raises(RegressedError, match="The guard on return against version 1 failed") as caught:
        night("scissors")
    third = caught.value.result
    guards = {each["opponent"]: each for each in third.gate.checks[1:]}
    # A round pays the difference of the leanings, squared: 0.7 ** 2. A game has five.
    assert guards["version 2"]["candidate"] == pytest.approx(2.45, abs=0.4)
    assert guards["version 1"]["candidate"] == pytest.approx(-2.45, abs=0.4)
    assert (guards["version 2"]["outcome"], registry.champion("league").number) == ("better", "2")
    assert (third.warnings, third.gate.champion_drifted) == ([], False)
    assert third.league.cycles == [["version 2", "version 1", "players:scissors"]]
    assert (third.league.played, third.league.kept) == (5, 4)

    logged, ring = (
        store().get_run(third.run_id).data,
        "version 2 beats version 1, which beats players:scissors",
    )
    assert logged.metrics["guard/return against version 1/candidate"] == guards["version 1"]["candidate"]
    assert logged.metrics["league/payoff/version 1_high"] < 0 < logged.metrics["league/payoff/version 2_low"]
    assert logged.tags["league.rings"].startswith(ring)
    page = Path(third.report).read_text()
    assert ring in page
    assert "/opponents/" not in page  # The config is shown as it was written.

    agents = {"opponents": ["models:/league@champion"]}
    candidate = rleval.load_policy("players:scissors", output="probs")
    env = rleval.load_config(path / "rleval.yaml").env
    decision = rleval.gate(
        candidate, "models:/league@champion", env, agents=agents, mode="sample", max_episodes=20
    )
    assert decision.reason == "The guard on return against version 1 failed."

    registry.promote_by_hand("league", number=None, run_id=None)  # What was rolled back stays an opponent.
    assert [[each.number for each in registry.champions("league", n)] for n in (1, 5)] == [["1"], ["1", "2"]]


def test_a_team_gets_its_cross_play_with_the_champion(pipeline, store):
    def night(said, moved):
        team = {
            "speaker_0": {"source": lambda seen: [said] * len(seen), "output": "actions"},
            "listener_0": {"source": lambda seen: [moved] * len(seen), "output": "actions"},
        }
        env = {"id": "mpe2.simple_speaker_listener_v4:parallel_env", "kwargs": {"max_cycles": 10}}
        gate = {"max_episodes": 10, "league_seeds": 10, "margin": 100, "seed": 1}
        policies = [{"name": f"moves {moved}", "agents": team}]
        return pipeline(
            {"name": "crew", "env": env, "policies": policies, "evaluate": {"duration": 2}, "gate": gate}
        )

    assert night(0, 0).league is None
    result = night(1, 1)
    table = {
        row: {name: each["value"] for name, each in cells.items()}
        for row, cells in result.league.cross_play.items()
    }
    # Neither listener listens, so only the column matters.
    assert table["version 1"] == table["moves 1"]
    assert table["version 1"]["version 1"] != table["version 1"]["moves 1"]
    assert (
        store().get_run(result.run_id).data.metrics["league/cross_play/version 1"]
        == table["moves 1"]["version 1"]
    )
    assert "Cross-play" in Path(result.report).read_text()
