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
