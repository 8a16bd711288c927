import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import rleval
from rleval.config.statistics import Statistic
from rleval.metrics.statistics import interval, value_of

ALL = ["mean", "median", "iqm", {"quantile": 0.25}, {"cvar": 0.25}]
scores = st.lists(st.integers(-99, 99), min_size=1, max_size=40).map(lambda each: np.array(each, float))
pairs = st.lists(st.tuples(st.integers(-99, 99), st.integers(-99, 99)), min_size=24, max_size=40).map(
    lambda drawn: np.array(drawn, float).T
)


def test_the_values_by_hand():
    values = np.array([7, 1, 100, 3, 2, 6, 4, 5], float)
    assert [value_of(Statistic.of(each), values, "max") for each in ALL] == [16, 4.5, 4.5, 2.75, 1.5]
    assert value_of(Statistic("cvar", 0.25), values, "min") == 53.5
    assert value_of(Statistic("quantile", 0.25), values, "min") == 2.75
    assert value_of(Statistic("cvar", 0.3), values, "max") == pytest.approx((1 + 2 + 0.4 * 3) / 2.4)


@given(scores)
def test_the_iqm_is_scipys_and_the_cvar_of_all_is_the_mean(values):
    assert value_of(Statistic("iqm"), values, "max") == pytest.approx(stats.trim_mean(values, 0.25))
    assert value_of(Statistic("cvar", 1), values, "min") == pytest.approx(values.mean(), abs=1e-9)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_a_quantiles_interval_is_scipys(share):
    values = np.random.default_rng(0).normal(size=150)
    found = interval(Statistic("quantile", share), values, "max", 0.9)
    assert found[1:] == tuple(stats.quantile_test(values, p=share).confidence_interval(0.9))


@given(pairs, st.sampled_from(ALL), st.booleans())
def test_swapping_the_sides_turns_the_interval(both, statistic, paired):
    one, other = (rleval.compare(*each, statistic=statistic, paired=paired) for each in (both, both[::-1]))
    assert (one.low, one.difference, one.high) == pytest.approx(
        (-other.high, -other.difference, -other.low), abs=1e-6
    )
    assert one.low <= one.difference <= one.high


@given(pairs, st.sampled_from(["median", "iqm", {"cvar": 0.25}]))
def test_minimising_is_maximising_the_negative(both, statistic):
    lower = rleval.compare(*both, statistic=statistic, direction="min")
    higher = rleval.compare(*-both, statistic=statistic)
    assert lower.difference == pytest.approx(higher.difference, abs=1e-9)


@pytest.mark.parametrize("statistic", ALL[1:])
@pytest.mark.parametrize("shape", [lambda luck: -np.exp(-luck), lambda luck: np.round(luck + 0.45)])
def test_equal_policies_are_seldom_told_apart_and_pairing_narrows_the_interval(statistic, shape):
    lucks = np.random.default_rng(0).standard_normal((150, 3, 200))
    nights = [[shape(0.95 * common + 0.3 * each) for each in own] for common, *own in lucks]
    paired = [rleval.compare(*each, statistic=statistic) for each in nights]
    apart = [rleval.compare(*each, statistic=statistic, paired=False) for each in nights[:20]]
    assert sum(not each.low <= 0 <= each.high for each in paired) <= stats.binom.ppf(0.99, 150, 0.05)
    assert sum(each.high - each.low for each in paired[:20]) <= sum(each.high - each.low for each in apart)


def test_too_few_episodes_in_the_tail_give_no_verdict():
    verdict = rleval.compare(np.arange(99) * 2.0 + 50, np.arange(99), statistic={"cvar": 0.05})
    assert (verdict.outcome, "needs 100" in verdict.reason) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("stated", "words"),
    [
        ("meadian", "Did you mean 'median'"),
        ("cvar", r"as in \{cvar: 0.05\}"),
        ({"cvar": 5}, "between 0 and 1"),
        ({"quantile": 1}, "between 0 and 1"),
        ({"CVaR": 0.05}, "Did you mean 'cvar'"),
        ({"cvar": 0.1, "quantile": 0.1}, "is not allowed"),
        ([], "is not allowed"),
    ],
)
def test_a_wrong_statistic_is_refused(stated, words):
    with pytest.raises(rleval.ConfigError, match=f"statistic: .*{words}"):
        rleval.compare([1, 2], [1, 2], statistic=stated)


def test_the_summary_has_each_statistic_with_its_interval():
    log = pd.DataFrame({"episode": range(100), "action": 0, "reward": range(100)})
    row = rleval.measure(log, statistics=["median", "mean", {"cvar": 0.1}]).summary.loc["return"]
    assert row[["median", "cvar_0.1", "upper_cvar_0.1"]].tolist() == [49.5, 4.5, 94.5]
    assert row[["median_low", "median_high"]].tolist() == [39, 60]  # The 40th and 61st of 100.
    assert row["cvar_0.1_low"] < 4.5 < row["cvar_0.1_high"]
