"""The gate's looks, on scores that are given."""

import re

import numpy as np
import pytest
from scipy import stats

import rleval
from rleval.config import GateConfig
from rleval.config.looks import confidence_per_look
from rleval.verdict.sequential import Played, decide

NOISE = np.resize([-1.0, 1.0], 2000)


def judged(gate, candidate, champion=None):
    """The scores of each side are by metric, or by metric and variant. Gives what was played too."""
    played = {}

    def play(who, variant, n):
        played.setdefault((who, variant), []).append(n)
        scores = candidate if who == "candidate" else champion
        names = {each if isinstance(each, str) else each[0] for each in scores}
        return Played(
            {name: np.resize(scores.get((name, variant), scores.get(name)), n) * 1.0 for name in names}
        )

    return decide(GateConfig(**gate), 0.95, play, has_champion=champion is not None), played


@pytest.mark.parametrize(("looks", "level"), [(1, 0.05), (2, 0.0294), (5, 0.0158)])
def test_the_level_of_each_look_is_that_in_pococks_table(looks, level):
    assert 1 - confidence_per_look(tuple(range(20, 20 * looks + 1, 20)), 0.95) == pytest.approx(
        level, abs=1e-4
    )


def decided(gate, **gains):
    found, played = judged(
        gate, {name: gain + NOISE for name, gain in gains.items()}, dict.fromkeys(gains, 0)
    )
    return found, played["candidate", None]


def test_episodes_are_added_only_while_the_outcome_is_open():
    assert GateConfig(unseen_rate=None).look_sizes == (100, 200, 400, 800, 2000)
    for gain, outcome, sizes in (
        (1, "better", [100]),
        (-0.2, "regressed", [100, 200]),
        (0, "inconclusive", [100, 200, 400]),
    ):
        decision, played = decided({"max_episodes": 400, "unseen_rate": None}, **{"return": gain})
        assert (decision.outcome, played) == (outcome, sizes)


@pytest.mark.parametrize(
    ("more_collisions", "margin", "outcome"),
    [(1, 0, "regressed"), (0, 0, "inconclusive"), (0, 0.5, "better"), (np.nan, 9, "inconclusive")],
)
def test_a_guard_must_be_shown_to_hold(more_collisions, margin, outcome):
    guards = [{"metric": "collisions", "direction": "min", "margin": margin}]
    assert decided({"guards": guards}, collisions=more_collisions, **{"return": 5})[0].outcome == outcome


def test_no_worse_is_not_the_last_word_while_better_is_in_reach():
    decision, sizes = decided({"margin": 1, "unseen_rate": None}, **{"return": 0.15})
    assert (decision.outcome, sizes) == ("better", [100, 200, 400])


@pytest.mark.parametrize(("margin", "episodes"), [(0, 2000), (0.01, 400), (0.05, 100)])
def test_a_guard_that_has_seen_nothing_waits_until_its_margin_covers_that(margin, episodes):
    gate = {"guards": [{"metric": "hit", "direction": "min", "margin": margin}], "unseen_rate": None}
    decision, _ = judged(gate, {"return": 1, "hit": 0}, {"return": 0, "hit": 0})
    assert (decision.outcome, decision.verdicts[0]["n"]) == ("better", episodes)


def test_a_lucky_lack_of_failures_does_not_promote():
    """With 4 failures of 100 where 10 would break even, Student's interval starts at 6 - 1.98 * 1.97."""
    gains = np.repeat([10.0, -90.0], [96, 4])
    assert rleval.compare(gains, np.zeros(100)).outcome == "better"
    assert judged({"max_episodes": 400, "unseen_rate": None}, {"return": gains}, {"return": 0})[0].looks > 1


def test_a_win_waits_until_a_rare_failure_would_have_shown_and_a_loss_does_not():
    assert 0.99**368 < 1 / 40 < 0.99**367
    assert decided({}, **{"return": 1})[1] == [100, 200, 368]
    assert decided({}, **{"return": -1})[1] == [100]
    assert decided({"unseen_rate": 0.05}, **{"return": 1})[1] == [100]


@pytest.mark.parametrize(
    ("most", "reason"), [(100, "100 episodes cannot exclude a failure in 3.0%"), (300, "")]
)
def test_too_few_episodes_for_the_unseen_rate_still_promote_and_say_so(most, reason):
    found, _ = decided({"max_episodes": most}, **{"return": 1})
    assert (found.outcome, found.reason.removesuffix(" of episodes.")) == ("better", reason)


def test_each_check_gets_only_the_episodes_that_it_needs():
    gate = {
        "guards": [{"metric": "return", "variant": "noisy", "margin": 1}],
        "requirements": [
            {"metric": "hit", "at_most": 0.003},
            {"metric": "hit", "variant": "heavy", "at_most": 0.2},
        ],
    }
    found, played = judged(gate, {"return": 1 + NOISE, "hit": 0}, {"return": 0, "hit": 0})
    assert (found.outcome, [each["episodes"] for each in found.checks]) == ("better", [368, 368, 2000, 368])
    assert {key: sizes[-1] for key, sizes in played.items()} == {
        ("candidate", None): 2000,
        ("champion", None): 368,
        ("candidate", "noisy"): 368,
        ("champion", "noisy"): 368,
        ("candidate", "heavy"): 368,
    }


@pytest.mark.parametrize("champion", [None, {"return": 0, "hit": 1}])
@pytest.mark.parametrize(
    ("one_in", "outcome", "episodes"), [(5, "fails", 100), (100, "not_shown", 2000), (1000, "holds", 736)]
)
def test_a_requirement_binds_with_or_without_a_champion(champion, one_in, outcome, episodes):
    gate = {"requirements": [{"metric": "hit", "at_most": 0.01}]}
    found, _ = judged(gate, {"return": 1 + NOISE, "hit": np.arange(one_in) == 0}, champion)
    row, passed = found.checks[-1], "better" if champion else "first"
    assert (row["outcome"], row["episodes"]) == (outcome, episodes)
    assert (found.outcome, found.lost_on) == ((passed, None) if outcome == "holds" else ("blocked", row))
    level = confidence_per_look((100, 200, 368, 736, 2000), 0.9)
    exact = stats.binomtest(-(-episodes // one_in), episodes).proportion_ci(level)
    assert (row["low"], row["high"]) == pytest.approx(exact)


def test_a_requirement_that_cannot_be_measured_blocks():
    found, _ = judged({"requirements": [{"metric": "x", "at_least": -5}]}, {"return": 1, "x": [1, np.nan]})
    assert (found.outcome, "no finite x in 50 of 100" in found.reason) == ("blocked", True)


def test_a_rate_that_turns_out_to_be_out_of_reach_says_what_would_do():
    gate = {"requirements": [{"metric": "hit", "at_most": 0.01}], "max_episodes": 100}
    found, _ = judged(gate, {"return": 1, "hit": 0})
    needed = int(re.search(r"at least (\d+)", found.reason)[1])
    outcomes = [
        judged(gate | {"max_episodes": n}, {"return": 1, "hit": 0})[0].outcome for n in (needed - 1, needed)
    ]
    assert [found.outcome, *outcomes] == ["blocked", "blocked", "first"]


def test_a_tail_that_is_worse_in_a_variant_stops_a_better_mean():
    guard = {"metric": "return", "statistic": {"cvar": 0.1}, "variant": "noisy", "margin": "10%"}
    risky = np.where(np.arange(20) < 3, -10, 20)
    found, _ = judged({"guards": [guard]}, {"return": 20, ("return", "noisy"): risky}, {"return": 10})
    assert (found.outcome, found.reason) == ("regressed", "The guard on cvar_0.1 of return in noisy failed.")
    assert [found.lost_on[key] for key in ("candidate", "champion", "value", "margin")] == [-10, 10, -20, 1]


LATE = np.arange(2000) == 150
"""A failure that the first look does not meet."""


@pytest.mark.parametrize(
    ("gate", "candidate", "champion"),
    [
        ({"requirements": [{"metric": "return", "at_least": 0.9}]}, {"return": 1 - 1000 * LATE}, None),
        (
            {"guards": [{"metric": "cost", "direction": "min", "margin": 1, "variant": "icy"}]},
            {"return": 1, "cost": 0, ("cost", "icy"): 5000 * LATE},
            {"return": 0, "cost": 0},
        ),
        ({}, {"return": -1000 * LATE}, {"return": 0}),
    ],
)
def test_no_kind_of_check_passes_before_a_rare_failure_could_show(gate, candidate, champion):
    assert judged(gate, candidate, champion)[0].outcome in ("blocked", "inconclusive")


def test_the_tail_of_a_rate_is_as_unsure_as_the_rate():
    tail = {"metric": "hit", "statistic": {"cvar": 0.05}}
    limit, guard = tail | {"at_most": 0.02}, tail | {"direction": "min", "margin": 0.02}
    row = judged({"requirements": [limit]}, {"return": 1, "hit": 0})[0].checks[-1]
    chance = (1 - GateConfig().requirement_level(0.95)) / 2
    assert (row["outcome"], row["high"]) == ("not_shown", pytest.approx((1 - chance ** (1 / 2000)) / 0.05))
    found, _ = judged({"guards": [guard]}, {"return": 1, "hit": 0}, {"return": 0, "hit": 0})
    assert found.checks[-1]["episodes"] == 2000


def test_a_first_champion_on_too_few_episodes_says_so_and_a_missing_guard_does_not_hide_a_block():
    limit = {"requirements": [{"metric": "return", "at_least": 2}]}
    assert "20 episodes cannot exclude" in judged(limit | {"max_episodes": 20}, {"return": 5})[0].reason
    gate = limit | {"guards": [{"metric": "x", "direction": "max"}]}
    assert judged(gate, {"return": 2 + NOISE, "x": np.nan}, {"return": 0, "x": 0})[0].outcome == "blocked"
