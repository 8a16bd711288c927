import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import DATA, BySeed, Line, PaysAction, ProcessId, Scripted, fixed

import rleval
from rleval.metrics.summary import summarise

COIN = fixed([0.5, 0.5])


def test_pools_episodes_rather_than_worker_means():
    result = rleval.evaluate(COIN, lambda: BySeed([[0], [8]]), seeds=[0, 2, 4, 1], workers=2, block_size=3)
    assert result.summary.loc["return", ["mean", "min", "max", "n"]].tolist() == [2, 0, 8, 4]


def test_each_evaluation_starts_anew():
    seen = []

    class Hook:
        def __init__(self):
            self.ended = 0

        def on_episode_end(self, episode):
            self.ended += 1

        def on_result(self, result):
            seen.append((self.ended, len(result.episodes)))

    for reward in (0, 10):
        result = rleval.evaluate(
            COIN, {"id": Line, "kwargs": {"length": 1, "reward": reward}}, duration=2, hooks=[Hook]
        )
    assert result.summary.loc["return", ["mean", "min", "max", "n"]].tolist() == [10, 10, 10, 2]
    assert seen == [(2, 2), (2, 2)]


def test_keys_that_come_and_go_give_the_same_live_and_stored(tmp_path):
    infos = [{"cost": 1}, {}, {"cost": 3, "success": True, "nested": {"k": 2}}]
    metrics = [
        {"name": f"cost_{how}", "of": "info.cost", "reduce": how}
        for how in ("sum", "mean", "min", "max", "last")
    ]
    metrics += [{"name": "k", "of": "info.nested.k"}, {"name": "cheap", "of": "info.cost", "at_most": 3.5}]
    live = rleval.evaluate(COIN, lambda: Scripted(infos=infos), duration=2, metrics=metrics)
    stored = rleval.measure(live.dataset.save(tmp_path / "d"), metrics=metrics)
    assert live.summary["mean"].iloc[3:].tolist() == [4, 2, 1, 3, 3, 2, 0]
    pd.testing.assert_frame_equal(live.summary, stored.summary)
    pd.testing.assert_frame_equal(live.episodes, stored.episodes)
    assert stored.dataset[0].infos == infos


@pytest.mark.parametrize(("default", "expected"), [(None, [2 / 3, 3, 1]), (0, [2 / 4, 4, 0])])
def test_an_absent_final_key_is_missing_unless_it_has_a_default(default, expected):
    finals = [{"is_success": True}, {"is_success": False}, {"is_success": np.True_}, {}]
    result = rleval.evaluate(
        COIN,
        lambda: BySeed([[0, 0]] * 4, [[{"is_success": False}, final] for final in finals]),
        seeds=range(4),
        metrics=[{"name": "success", "of": "info.is_success", "reduce": "last", "default": default}],
    )
    assert result.summary.loc["success", ["mean", "n", "missing"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("default", [None, 0])
def test_a_key_that_no_episode_has_lists_those_there_are(default):
    with pytest.warns(rleval.RlevalWarning, match="Did you mean 'cost'. The keys are: a.b, cost"):
        result = rleval.evaluate(
            COIN,
            lambda: Scripted([1], [{"cost": 1, "a": {"b": 2}}]),
            duration=2,
            metrics=[{"name": "c", "of": "info.costs", "default": default}],
        )
    assert result.summary.loc["c", "missing"] == (2 if default is None else 0)
    assert np.isnan(result.summary.loc["c", "mean"]) == (default is None)


def test_a_log_without_last_infos_says_so():
    with pytest.warns(rleval.RlevalWarning, match="lacks the info of each episode's last step"):
        result = rleval.measure(
            DATA / "rllib_json/cartpole_infos", metrics=[{"name": "t", "of": "info.t", "reduce": "last"}]
        )
    assert result.summary.loc["t", "n"] == 0


def test_an_info_that_is_no_number_is_an_error():
    with pytest.raises(rleval.RlevalError, match=r"'c' fails on episode 0.*info\.cost is '3', not a number"):
        rleval.evaluate(
            COIN, lambda: Scripted([1], [{"cost": "3"}]), metrics=[{"name": "c", "of": "info.cost"}]
        )


@pytest.mark.slow
def test_functions_and_hooks_see_their_own_episode_and_on_result_sees_all(tmp_path):
    seen = []

    class Hook:
        def on_episode_start(self, episode):
            assert not episode.user_data
            episode.user_data["rewards"] = []

        def on_episode_step(self, episode):
            episode.user_data["rewards"].append(episode.reward * episode.observation[0])

        def on_episode_end(self, episode):
            episode.metrics["weighted"] = sum(episode.user_data["rewards"])

        def on_result(self, result):
            seen.append(result.episodes["weighted"].tolist())
            return {"largest": result.episodes["weighted"].max()}

    second = {"name": "second", "function": lambda episode: episode.rewards[1] if len(episode) > 1 else None}
    result = rleval.evaluate(
        COIN,
        lambda: BySeed([[5], [1, 2, 3]]),
        seeds=range(6),
        hooks=[Hook],
        metrics=[second],
        workers=2,
        block_size=2,
    )
    assert seen == [[5, 14] * 3]
    assert result.custom == {"largest": 14}
    assert result.summary.loc["second", ["mean", "n", "missing"]].tolist() == [2, 3, 3]
    assert rleval.measure(result.dataset.save(tmp_path / "d")).summary.loc["weighted", "mean"] == 9.5


def test_the_evaluation_function_sees_its_config_and_plays_on_the_same_workers():
    def function(context):
        longer = [context.evaluate(duration=2, env={"kwargs": {"length": 7}}) for _ in range(3)]
        processes = {pid for each in (context.result, *longer) for pid in each.episodes["pid"]}
        return {
            "length": context.config.env.kwargs["length"],
            "long": {"return": longer[0].summary.loc["return", "mean"], "n": len(longer[0].episodes)},
            "few_processes": len(processes) <= 2,
        }

    env = {"id": Line, "kwargs": {"length": 3, "reward": 2}}
    result = rleval.evaluate(COIN, env, seeds=range(5), function=function, workers=2, hooks=[ProcessId])
    assert result.custom == {"length": 3, "long.return": 14, "long.n": 2, "few_processes": 1}


def test_an_infinite_value_is_flagged():
    with pytest.warns(rleval.RlevalWarning, match="'x' is infinite in 2 episodes"):
        rleval.evaluate(
            COIN, Scripted, duration=2, metrics=[{"name": "x", "function": lambda episode: np.inf}]
        )


@given(st.lists(st.integers(2, 1000), min_size=2, max_size=30, unique=True), st.sampled_from([0.8, 0.95]))
def test_the_interval_of_a_mean_is_students(values, confidence):
    summary = summarise(np.array([*values, np.nan]), confidence)
    assert (summary.low, summary.high) == pytest.approx(
        stats.ttest_1samp(values, 0).confidence_interval(confidence)
    )
    assert (summary.std, summary.n, summary.missing) == pytest.approx((stats.tstd(values), len(values), 1))


@given(st.integers(0, 30), st.integers(0, 30))
def test_the_interval_of_a_share_is_wilsons(successes, failures):
    successes += successes + failures == 0
    summary = summarise(np.repeat([1.0, 0.0], [successes, failures]), 0.95)
    expected = stats.binomtest(successes, successes + failures).proportion_ci(0.95, "wilson")
    assert (summary.low, summary.high) == pytest.approx(expected)


def test_one_episode_has_no_spread():
    summary = summarise(np.array([7.0]), 0.95)
    assert summary.mean == 7
    assert np.isnan([summary.std, summary.low, summary.high]).all()


def test_a_float32_value_reaches_its_own_threshold():
    metrics = [{"name": "hit", "of": "reward", "at_least": 0.7, "at_most": 0.7}]
    assert (
        rleval.evaluate(COIN, lambda: Scripted([np.float32(0.7)]), metrics=metrics, duration=1).summary.loc[
            "hit", "mean"
        ]
        == 1
    )


def test_a_nan_in_an_info_is_not_passed_over():
    env = {"id": Scripted, "kwargs": {"infos": [{"c": 1}, {"c": np.nan}, {"c": 1}]}}
    with pytest.warns(rleval.RlevalWarning, match="no value in any episode"):
        result = rleval.evaluate(COIN, env, metrics=[{"name": "c", "of": "info.c"}], duration=2)
    assert result.summary.loc["c", "n"] == 0


def test_a_hook_cannot_change_what_is_stored_and_is_told_when_its_state_is_lost():
    class Meddler:
        steps = 0

        def on_episode_step(self, episode):
            self.steps += episode.info.pop("c")
            episode.observation *= 0

        def on_result(self, result): ...

    with pytest.warns(rleval.RlevalWarning, match="changed its own attributes"):
        result = rleval.evaluate(
            COIN, lambda: Scripted([1], [{"c": 1}]), hooks=[Meddler], workers=2, duration=2
        )
    assert (result.dataset[0].infos, result.dataset[0].observations.tolist()) == ([{"c": 1}], [[0], [1]])


def test_a_nan_reward_in_an_episode_of_your_own_is_not_passed_over():
    episode = rleval.Episode(observations=np.zeros(3), actions=[0, 0], rewards=[1, np.nan], terminated=True)
    result = rleval.measure(rleval.Dataset([episode]), metrics=[{"name": "total", "of": "reward"}])
    assert result.summary.loc["total", ["n", "missing"]].tolist() == [0, 1]


def test_success_is_reported_unasked_and_gives_way_to_a_metric_of_that_name():
    def env():
        finals = [{"is_success": True}, {"is_success": np.False_}, {"is_success": np.float32(1)}, {}]
        return BySeed([[0, 0]] * 4, [[{"is_success": True}, final] for final in finals])

    row = rleval.evaluate(COIN, env, seeds=range(4)).summary.loc["success"]
    assert row[["mean", "n", "missing"]].tolist() == [2 / 3, 3, 1]
    own = rleval.evaluate(COIN, env, seeds=range(4), metrics=[{"name": "success", "of": "reward"}])
    assert own.summary.loc["success", "mean"] == 0
    with pytest.warns(rleval.RlevalWarning, match="`success` is 1 only because"):
        rleval.evaluate(COIN, env, seeds=[0, 3])
    worded = rleval.evaluate(COIN, lambda: Scripted([0], [{"is_success": "maybe"}]), duration=1)
    assert "success" not in worded.summary.index


def test_epsilon_explores_as_a_dqn_does_and_the_figure_says_so():
    result = rleval.evaluate(fixed([0, 0.02], "q_values"), lambda: PaysAction([0] * 40), epsilon=0.05)
    assert result.summary.loc["return", "mean"] / 40 == pytest.approx(0.95 + 0.05 / 2, abs=0.008)
    assert "mode greedy, epsilon 0.05" in repr(result)
