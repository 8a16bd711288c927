import json
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from method_scores import compared, judged, table
from scipy import stats

import rleval
from rleval.verdict.methods.judging import Judgement
from rleval.verdict.methods.settings import MethodSettings

NEW = np.array([[0.1, 0.9, 1.6], [0.4, 0.7, 2.5], [0.0, 1.2, 0.8], [0.3, 0.7, 1.1], [0.2, 1.4, 9]])
OLD = np.array([[0.2, 0.5, 1.0], [0.1, 0.7, 0.6], [0.5, 0.3, 1.3]])
WOBBLE = np.array([-0.2, -0.1, 0, 0.1, 0.2])
STATISTICS = ["iqm", "mean", "median", "optimality_gap"]


def ends(verdict):
    return verdict.difference, verdict.low, verdict.high


def test_the_figures_are_those_that_rliable_1_2_gave():
    verdict = compared(NEW, OLD)
    assert list(verdict.aggregates.index) == [(name, each) for name in ("new", "old") for each in STATISTICS]
    rliable = [0.8333333333, 1.3933333333, 0.98, 0.3266666667, 0.52, 0.5777777778, 0.5, 0.4555555556]
    assert list(verdict.aggregates["value"]) == pytest.approx(rliable)
    assert verdict.difference == pytest.approx(rliable[0] - rliable[4])
    assert verdict.probability_of_improvement == pytest.approx(0.7111111111)
    assert list(verdict.profiles.loc["new", "value"][[0, 0.7, 1.3]]) == pytest.approx(
        [14 / 15, 8 / 15, 4 / 15]
    )


def test_the_mean_on_one_task_has_welchs_interval():
    new, old = [7.0, 9.5, 8.1, 12.0], [5.0, 5.6, 5.3, 6.4]
    welch = stats.ttest_ind(new, old, equal_var=False).confidence_interval(0.9)
    assert ends(compared(new, old, statistic="mean", confidence=0.9))[1:] == pytest.approx(tuple(welch))


def test_three_runs_that_agree_do_not_beat_ten_of_which_some_fail():
    new, old = 1 + WOBBLE[1:4] / 10, [0, 0, 0, 0, 1, 1, 1, 1, 1, 1]
    assert stats.ttest_ind(new, old, equal_var=False).pvalue < 0.05
    verdict = compared(new, old, statistic="mean")
    assert ends(verdict)[1:] == pytest.approx(tuple(stats.ttest_ind(new, old).confidence_interval()))
    assert verdict.outcome == "inconclusive"


def test_four_successes_in_five_against_one_are_no_verdict_although_the_iqm_trims_the_rest():
    verdict = compared([1, 1, 1, 1, 0], [0, 0, 0, 0, 1])
    assert (verdict.difference, verdict.outcome) == (1, "inconclusive")


def test_failed_runs_that_the_iqm_trims_still_count_as_doubt():
    """With one failure in five, the true rate may well be above the quarter that is trimmed."""
    new, old = [500, 500, 500, 500, 10], [500] * 5
    verdict, welch = compared(new, old), stats.t.ppf(0.975, 4) * stats.sem(new)
    assert (verdict.outcome, ends(verdict)) == ("inconclusive", pytest.approx((0, -welch, welch)))


def test_a_hundred_episodes_a_run_count_as_one_run():
    runs = table(new=NEW, old=OLD)
    episodes = runs.loc[runs.index.repeat(100)]
    episodes = episodes.assign(score=episodes["score"] + np.resize([-1, 1], len(episodes)))
    assert ends(judged(episodes)) == pytest.approx(ends(judged(runs)))
    assert (judged(episodes).n, set(judged(episodes).runs["episodes"])) == (3, {100})


def test_a_run_weighs_the_same_however_many_episodes_it_has():
    scores = table(new=[0, 3, 6], old=[0, 1, 2])
    assert judged(pd.concat([scores, *[scores.iloc[[2]]] * 9])).candidate == 3


def test_copies_of_a_task_with_the_same_seeds_add_no_certainty():
    once = compared(WOBBLE + 0.1, WOBBLE, statistic="mean")
    copies = table(new=np.tile(WOBBLE[:, None] + 0.1, 26), old=np.tile(WOBBLE[:, None], 26))
    assert ends(judged(copies, statistic="mean")) == pytest.approx(ends(once))
    unrelated = judged(copies, statistic="mean", shared_seeds=False)
    assert unrelated.high - 0.1 == pytest.approx(stats.t.ppf(0.975, 2 * 26 * 4) * 0.1 / math.sqrt(26))
    renamed = copies.assign(run=copies["task"] + "-" + copies["run"].astype(str))
    assert ends(judged(renamed, statistic="mean")) == pytest.approx(ends(unrelated))


def test_more_runs_of_the_same_method_do_not_win_by_being_trimmed_otherwise():
    levels, rng = np.array([1, 2, 5, 20, 100]), np.random.default_rng(0)
    verdict = compared(*(levels + rng.normal(0, 0.01, (runs, 5)) for runs in (3, 10)))
    assert verdict.difference == pytest.approx(27 / 3 - (8 * 2 + 10 * 5 + 8 * 20) / 26, abs=0.02)
    assert verdict.outcome == "inconclusive"
    assert "unequal numbers of runs" in verdict.reason


@pytest.mark.parametrize(
    ("shift", "options", "outcome"),
    [
        (1, {}, "better"),
        (-1, {}, "regressed"),
        (-1, {"direction": "min"}, "better"),
        (0.01, {}, "inconclusive"),
        (-0.1, {"margin": 1}, "no_worse"),
        (-0.1, {"margin": "10%"}, "no_worse"),
        (-2, {"margin": "10%"}, "regressed"),
        (1, {"statistic": "optimality_gap", "normalize": {"t0": (0, 20)}}, "better"),
        (1, {"statistic": "optimality_gap", "normalize": {"t0": (0, 20)}, "direction": "min"}, "regressed"),
    ],
)
def test_the_outcome_follows_direction_and_margin(shift, options, outcome):
    verdict = compared(10 + WOBBLE + shift, 10 + WOBBLE, **options)
    assert verdict.outcome == outcome
    assert (verdict.probability_of_improvement > 0.5) == (verdict.difference > 0)
    assert (verdict.more_runs == 0) == (outcome != "inconclusive")


def test_with_one_run_nothing_follows_however_many_tasks_and_episodes():
    scores = table(new=[np.arange(26) + 100], old=[np.arange(26)])
    verdict = judged(pd.concat([scores, scores.assign(score=scores["score"] + 1)]), margin=1000)
    assert (verdict.outcome, verdict.difference, verdict.n, verdict.more_runs) == (
        "inconclusive",
        100,
        1,
        None,
    )
    assert "nothing follows about the method" in verdict.reason
    assert np.isnan([verdict.low, verdict.high, verdict.probability_low, *verdict.aggregates["low"]]).all()
    assert verdict.regressed_tasks == verdict.suspected_tasks == []


def test_two_runs_are_too_few():
    verdict = compared([1, 1], [0, 0])
    assert (verdict.outcome, verdict.more_runs, math.isnan(verdict.low)) == ("inconclusive", 1, True)


def test_the_runs_that_would_settle_it_are_those_of_a_t_test():
    """Cohen's tables give 64 a group for half a standard deviation and a power of 80%."""
    assert compared(WOBBLE + WOBBLE.std(ddof=1) / 2, WOBBLE, statistic="mean").more_runs == 64 - 5
    even = compared(WOBBLE, WOBBLE)
    assert (even.more_runs, "margin" in even.reason) == (None, True)


def test_tasks_that_regressed_are_named_after_a_correction_for_their_number():
    old = np.tile(WOBBLE[:, None], 10)
    verdict = compared(old + np.array([-2, -0.3, *[3] * 8]), old)
    assert compared(WOBBLE - 0.3, WOBBLE, statistic="mean").outcome == "regressed"
    assert (verdict.outcome, verdict.regressed_tasks) == ("better", ["t0"])
    assert verdict.task_verdicts.loc["t1", "high"] == pytest.approx(
        -0.3 + 0.1 * stats.t.ppf(1 - 0.025 / 10, 8)
    )


def test_with_three_runs_a_task_among_many_is_only_suspected():
    old = np.tile(WOBBLE[1:4, None], 10)
    verdict = compared(old - 5 * (np.arange(10) == 7), old)
    assert (verdict.regressed_tasks, verdict.suspected_tasks) == ([], ["t7"])


def test_winning_every_pair_of_few_runs_is_not_certain():
    verdict = compared([4, 5, 6], [1, 2, 3])
    assert (verdict.probability_of_improvement, verdict.probability_high) == (1, 1)
    assert verdict.probability_low == pytest.approx(stats.binomtest(3, 3).proportion_ci().low)


def test_normalising_keeps_a_task_with_large_scores_from_deciding():
    new, old = np.c_[WOBBLE + 3, WOBBLE + 900], np.c_[WOBBLE + 1, WOBBLE + 1000]
    assert compared(new, old).outcome == "regressed"
    verdict = compared(new, old, statistic="mean", normalize={"t0": [1, 5], "t1": [0, 1000]})
    assert (verdict.outcome, verdict.difference) == ("better", pytest.approx((0.5 - 0.1) / 2))
    assert verdict.by_task.loc[("new", "t1"), "value"] == pytest.approx(900)


def over_steps(new, old):
    return pd.concat(
        table(new=np.array(new) * step, old=np.array(old) * step).assign(step=step) for step in (4, 1, 2)
    )


def test_the_last_step_is_judged_and_all_give_a_curve():
    verdict = judged(over_steps([4, 5, 6], [1, 2, 3]))
    assert ends(verdict) == pytest.approx(ends(compared([16, 20, 24], [4, 8, 12])))
    curve = verdict.curves.loc["new"]
    assert curve["value"].to_dict() == {1: 5, 2: 10, 4: 20}
    assert curve.loc[1, "high"] == pytest.approx(5 + stats.t.ppf(0.975, 2) / math.sqrt(3))


def test_a_run_that_ends_early_is_named_and_stays_in_the_curve():
    scores = over_steps([4, 5, 6], [1, 2, 3]).query("not (method == 'new' and run == 2 and step == 4)")
    with pytest.warns(rleval.RlevalWarning, match="end sooner than others: new/t0/2"):
        verdict = judged(scores)
    assert verdict.curves.loc[("new", 4), "value"] == verdict.candidate == (16 + 20 + 12) / 3


def test_a_column_of_steps_under_another_name_is_not_averaged_in_silence():
    scores = over_steps([4, 5, 6], [1, 2, 3]).rename(columns={"step": "global_step"})
    with pytest.warns(rleval.RlevalWarning, match="'global_step' changes within a run"):
        judged(scores)
    assert judged(scores, columns={"step": "global_step"}).candidate == 20


def test_missing_runs_are_named_and_their_task_keeps_its_weight():
    scores = table(new=np.tile([0, 10, 20], (4, 1)), old=np.tile([0, 10, 20], (4, 1)))
    scores.loc[0, "score"] = np.nan
    with pytest.warns(rleval.RlevalWarning, match="new/t0/"):
        verdict = judged(scores.drop(index=3))
    assert verdict.missing.to_numpy().tolist() == [
        ["new", "t0", "0", "no score"],
        ["new", "t0", "1", "no row"],
    ]
    assert list(verdict.aggregates.loc["new", "value"][:3]) == pytest.approx([10, 10, 10])


def test_a_method_does_not_win_by_runs_that_diverged():
    with pytest.warns(rleval.RlevalWarning, match="no score"):
        lucky = compared([2.2, 2.3, 2.4, np.nan, np.nan], [0, 1, 1.1, 1.2, 1.3], statistic="mean")
    assert (lucky.low > 0, lucky.outcome, "were the worst" in lucky.reason) == (True, "inconclusive", True)
    with pytest.warns(rleval.RlevalWarning, match="no score"):
        assert compared(WOBBLE + 2, [*WOBBLE, np.nan]).outcome == "better"


@pytest.mark.parametrize(("lacking", "outcome"), [(["new"], "inconclusive"), (["new", "old"], "better")])
def test_nor_by_runs_that_left_no_row_unless_neither_method_has_them(lacking, outcome):
    old = np.tile(WOBBLE[:, None], 3)
    old[0, 2] = -3
    scores = table(new=np.tile(WOBBLE[:, None], 3) + 1, old=old)
    scores = scores[~(scores["method"].isin(lacking) & (scores["task"] == "t2") & (scores["run"] > 2))]
    with pytest.warns(rleval.RlevalWarning, match="no row"):
        verdict = judged(scores, statistic="mean", shared_seeds=False, confidence=0.9)
    assert (verdict.low > 0, verdict.outcome) == (True, outcome)


def test_a_task_of_one_method_is_named_and_counts_for_neither():
    with pytest.warns(rleval.RlevalWarning, match="old has no score on t2"):
        verdict = compared(NEW, OLD[:, :2])
    assert (verdict.tasks, ends(verdict)) == (["t0", "t1"], ends(compared(NEW[:, :2], OLD[:, :2])))
    assert verdict.by_task.loc[("new", "t2"), "value"] == pytest.approx(3)


def test_a_method_that_is_spelt_in_two_ways_does_not_lose_runs_in_silence():
    with pytest.warns(rleval.RlevalWarning, match="read alike: New, new"):
        judged(table(new=WOBBLE, New=[-9], old=WOBBLE))


def test_a_third_method_is_shown_and_changes_no_verdict():
    with pytest.warns(rleval.RlevalWarning, match="few has no score on t2, so it has no aggregates"):
        verdict = judged(table(new=NEW, old=OLD, more=NEW + 1, few=NEW[:, :2]))
    assert ends(verdict) == ends(compared(NEW, OLD))
    assert list(verdict.aggregates.index.unique("method")) == ["more", "new", "old"]


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        (lambda t: t.rename(columns={"run": "seed"}), {}, "no column 'run'"),
        (lambda t: t.assign(Score=1), {}, "2 columns named 'score'"),
        (lambda t: t.iloc[:0], {}, "no rows"),
        (lambda t: t.to_numpy(), {}, "Expected a DataFrame"),
        (lambda t: t.replace({"method": {"new": "newer"}}), {}, "no method 'new'. Did you mean 'newer'"),
        (lambda t: t.replace({"score": {9: np.inf}}), {}, "Row 14 .* inf is not a finite number"),
        (lambda t: t.assign(score="high"), {}, "'high' is not a finite number"),
        (lambda t: t.assign(run=t["run"].where(t.index != 4)), {}, "Row 4 of the scores has no 'run'"),
        (lambda t: t.assign(task=t["method"]), {}, "no task in common"),
        (lambda t: t, {"normalize": {"t0": (0, 1)}}, r"no \[low, high\] for t1, t2"),
        (lambda t: t, {"normalize": {"t0": (1, 1)}}, "1 must be below 1"),
        (lambda t: t, {"statistic": "iqn"}, "Did you mean 'iqm'"),
        (lambda t: t, {"margin": -1}, "margin"),
        (lambda t: t, {"marign": 1}, "Did you mean 'margin'"),
    ],
)
def test_bad_input_is_refused_by_name(change, options, words):
    with pytest.raises(rleval.InputError, match=words):
        judged(change(table(new=NEW, old=OLD)), **options)


def test_a_verdict_can_be_stored():
    verdict = judged(over_steps(NEW, OLD).set_index(["method", "task"]))
    stored = json.loads(json.dumps(pickle.loads(pickle.dumps(verdict)).to_json(), allow_nan=False))
    assert (stored["low"], len(stored["runs"]), len(stored["curves"])) == (verdict.low, 24, 6)


@settings(max_examples=25)
@given(
    st.integers(0, 999),
    st.integers(1, 6),
    st.integers(2, 6),
    st.integers(2, 6),
    st.sampled_from(STATISTICS[:3]),
)
def test_order_units_and_sides_do_not_matter(seed, tasks, runs, other_runs, statistic):
    rng = np.random.default_rng(seed)
    new, old = (rng.lognormal(size=(each, tasks)) for each in (runs, other_runs))
    gain, low, high = ends(verdict := compared(new, old, statistic=statistic))
    assert low < gain < high
    assert verdict.aggregates.loc[("new", "iqm"), "value"] == pytest.approx(
        stats.trim_mean(new.ravel(), 0.25)
    )
    shuffled = table(new=5 * old + 1e4, old=5 * new + 1e4).sample(frac=1, random_state=seed)
    assert ends(judged(shuffled, statistic=statistic)) == pytest.approx((-5 * gain, -5 * high, -5 * low))


def share_of_verdicts(draw, runs, tasks, shift=0.0):
    rng, levels = np.random.default_rng(0), np.linspace(0, 5, tasks)
    pairs = ((levels + draw(rng, (runs, tasks)) + each for each in (shift, 0)) for _ in range(1000))
    return np.mean(
        [Judgement.of(*pair, MethodSettings()).outcome in ("better", "regressed") for pair in pairs]
    )


def normal(rng, shape):
    return rng.normal(size=shape)


def half_fail(rng, shape):
    return 0.1 * rng.normal(size=shape) - 4 * (rng.random(shape) < 0.5)


def shared(rng, shape):
    return 0.6 * rng.normal(size=shape) + 0.8 * rng.normal(size=(shape[0], 1))


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [1, 5, 26])
@pytest.mark.parametrize("runs", [3, 5, 10])
def test_equal_methods_get_at_most_7_percent_false_verdicts(runs, tasks):
    assert max(share_of_verdicts(draw, runs, tasks) for draw in (normal, half_fail, shared)) <= 0.07


@pytest.mark.slow
def test_five_runs_on_26_tasks_find_a_gain_of_one_standard_deviation():
    assert share_of_verdicts(normal, 5, 26, shift=1) > 0.95
