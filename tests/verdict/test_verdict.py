import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import ROOT, BySeed, fixed

import rleval
from rleval.config import GateConfig
from rleval.verdict.selection import best_of
from rleval.verdict.sequential import confidence_per_look, decide, look_sizes

COIN = fixed([0.5, 0.5])
RL_ZOO = ROOT.parent / "shared/public/rl_zoo"
pairs = st.lists(st.tuples(st.integers(-99, 99), st.integers(-99, 99)), max_size=20).map(
    lambda drawn: np.array([(0, 1), (5, 3), *drawn]).T
)


@given(pairs, st.booleans())
def test_the_interval_is_scipys(scores, paired):
    verdict = rleval.compare(*scores, paired=paired, confidence=0.9)
    test = stats.ttest_rel(*scores) if paired else stats.ttest_ind(*scores, equal_var=False)
    assert (verdict.low, verdict.high) == pytest.approx(test.confidence_interval(0.9))
    if not paired:
        assert verdict.probability_of_improvement == pytest.approx(
            stats.mannwhitneyu(*scores).statistic / scores[0].size ** 2
        )


@given(pairs)
def test_minimising_is_maximising_the_negative(scores):
    lower, higher = (
        rleval.compare(*scores, direction="min", margin="10%"),
        rleval.compare(*-scores, margin="10%"),
    )
    assert (lower.outcome, lower.low, lower.high) == (higher.outcome, higher.low, higher.high)


@pytest.mark.parametrize(
    ("candidate", "outcome"), [(-9, "better"), (-10.5, "no_worse"), (-11, "inconclusive"), (-20, "regressed")]
)
def test_a_percentage_margin_is_right_for_negative_returns(candidate, outcome):
    verdict = rleval.compare(candidate + np.tile([-0.1, 0.1], 10), [-10] * 20, margin="10%")
    assert (verdict.outcome, verdict.margin) == (outcome, 1)


def test_equal_scores_are_no_worse_and_say_what_could_be_unseen():
    verdict = rleval.compare(range(300), range(300))
    assert (verdict.outcome, verdict.probability_of_improvement) == ("no_worse", 0.5)
    assert verdict.unseen_rate == pytest.approx(3 / 300, rel=0.01)
    assert (rleval.compare([1], [1]).outcome, rleval.compare([2], [1]).outcome) == (
        "no_worse",
        "inconclusive",
    )


def test_results_are_paired_by_seed_and_a_mismatch_is_refused():
    def played(bonus, seeds):
        return rleval.evaluate(COIN, lambda: BySeed([[bonus], [100 + bonus], [900 + bonus]]), seeds=seeds)

    verdict = rleval.compare(played(1, [0, 1, 2]), played(0, [2, 0, 1]))
    assert (verdict.outcome, verdict.low, verdict.high) == ("better", 1, 1)
    with pytest.raises(rleval.InputError, match="same seeds"):
        rleval.compare(played(1, [0, 1, 2]), played(0, [0, 1, 5]))
    assert rleval.compare(played(1, [0, 1, 2]), played(0, [0, 1, 5]), paired=False).outcome == "inconclusive"


@pytest.mark.parametrize(
    ("scores", "message"),
    [([1, np.nan], "no finite return in 1 of 2"), ([], "one score per"), ([1, 2, 3], "paired with 2")],
)
def test_scores_that_cannot_be_compared_are_refused(scores, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.compare(scores, [0, 0])


def test_the_best_is_never_nan():
    assert best_of({"a": np.nan, "b": -5, "c": -2, "d": np.inf}, GateConfig()) == "c"
    assert best_of({"a": np.nan, "b": -5, "c": -2}, GateConfig(direction="min")) == "b"
    assert best_of({"a": np.nan}, GateConfig()) is None


@pytest.mark.parametrize(("looks", "level"), [(1, 0.05), (2, 0.0294), (5, 0.0158)])
def test_the_level_of_each_look_is_that_in_pococks_table(looks, level):
    assert 1 - confidence_per_look(tuple(range(20, 20 * looks + 1, 20)), 0.95) == pytest.approx(
        level, abs=1e-4
    )


def decided(gate, **gains):
    sizes = []

    def play(n):
        sizes.append(n)
        return {name: gain + np.resize([-1.0, 1.0], n) for name, gain in gains.items()}, dict.fromkeys(
            gains, np.zeros(n)
        )

    return decide(GateConfig(**gate), 0.95, play), sizes


def test_episodes_are_added_only_while_the_outcome_is_open():
    assert look_sizes(GateConfig()) == (100, 200, 400, 800, 2000)
    for gain, outcome, sizes in (
        (1, "better", [100]),
        (-0.2, "regressed", [100, 200]),
        (0, "inconclusive", [100, 200, 400]),
    ):
        decision, played = decided({"max_episodes": 400}, **{"return": gain})
        assert (decision.outcome, played) == (outcome, sizes)


@pytest.mark.parametrize(
    ("more_collisions", "margin", "outcome"),
    [(1, 0, "regressed"), (0, 0, "inconclusive"), (0, 0.5, "better"), (np.nan, 9, "inconclusive")],
)
def test_a_guard_must_be_shown_to_hold(more_collisions, margin, outcome):
    guards = [{"metric": "collisions", "direction": "min", "margin": margin}]
    assert decided({"guards": guards}, collisions=more_collisions, **{"return": 5})[0].outcome == outcome


def test_the_command_on_stored_datasets(cli, tmp_path):
    for name, probs in (("left", [1, 0]), ("coin", [0.5, 0.5])):
        rleval.collect(fixed(probs), "CartPole-v1", duration=30).save(tmp_path / name)
    worse = cli("compare", "left", "coin", "--paired", "--json")
    assert (worse.returncode, json.loads(worse.stdout)["outcome"]) == (3, "regressed")
    assert cli("compare", "left", "coin", "--margin", "90%").stdout.startswith("no_worse")


@pytest.mark.skipif(not RL_ZOO.exists(), reason="needs the RL Baselines3 Zoo's monitor files")
@pytest.mark.parametrize(
    ("flags", "outcome", "error"), [(["--paired"], "regressed", 1.09), ([], "inconclusive", 4.62)]
)
def test_pairing_settles_a_real_case(cli, flags, outcome, error):
    found = json.loads(
        cli(
            "compare",
            *(RL_ZOO / f"{name}-Pendulum-v1.monitor.csv" for name in ("sac", "td3")),
            "--json",
            *flags,
        ).stdout
    )
    assert (found["outcome"], found["difference"]) == (outcome, pytest.approx(-5.14, abs=0.005))
    assert (found["high"] - found["difference"]) / 1.962 == pytest.approx(error, abs=0.01)


def test_no_worse_is_not_the_last_word_while_better_is_in_reach():
    decision, sizes = decided({"margin": 1}, **{"return": 0.15})
    assert (decision.outcome, sizes) == ("better", [100, 200, 400])


@pytest.mark.parametrize(("margin", "episodes"), [(0, 2000), (0.01, 400), (0.05, 100)])
def test_a_guard_that_has_seen_nothing_waits_until_its_margin_covers_that(margin, episodes):
    def play(n):
        return {"return": np.ones(n), "hit": np.zeros(n)}, {"return": np.zeros(n), "hit": np.zeros(n)}

    decision = decide(
        GateConfig(guards=[{"metric": "hit", "direction": "min", "margin": margin}]), 0.95, play
    )
    assert (decision.outcome, decision.verdicts[0].n) == ("better", episodes)


def test_a_lucky_lack_of_failures_does_not_promote():
    """With 4 failures of 100 where 10 would break even, Student's interval starts at 6 - 1.98 * 1.97."""
    gains = np.repeat([10.0, -90.0], [96, 4])
    assert rleval.compare(gains, np.zeros(100)).outcome == "better"
    decision = decide(
        GateConfig(max_episodes=400),
        0.95,
        lambda n: ({"return": np.resize(gains, n)}, {"return": np.zeros(n)}),
    )
    assert decision.looks > 1
