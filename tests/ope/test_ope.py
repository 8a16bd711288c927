from functools import partial

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import DATA, QUARTER, Endless, PaysAction, Scripted, fixed, log_of, oracle_target, reference

import rleval

COIN = fixed([0.5, 0.5])
weighted = partial(rleval.estimate, estimators=["is", "wis", "pdis", "wpdis"])
TARGET = rleval.load_policy(oracle_target, output="probs")


@pytest.fixture(scope="module")
def oracle():
    return rleval.read_dataset(DATA / "oracle")


def table(**columns):
    return rleval.read_dataset(pd.DataFrame({"obs_0": 0.0} | columns))


def values(*arguments, **options):
    return weighted(*arguments, **options)["value"].to_dict()


def test_the_oracle(oracle):
    exact, found = reference("oracle/oracle.json")["float64"], weighted(TARGET, oracle)
    names = ("trajectory_is", "trajectory_wis", "per_decision_is", "per_decision_wis")
    assert list(found["value"]) == pytest.approx([exact[name] for name in names], rel=1e-12)
    assert list(found["ess"]) == pytest.approx([exact["effective_sample_size"]] * 4)
    assert found[["episodes", "steps", "horizon"]].drop_duplicates().to_numpy().tolist() == [[156, 5284, 100]]
    truth = reference("oracle/oracle.json")["target_true_value"]["mean"]
    assert (found["trusted"] & (found["low"] < truth) & (truth < found["high"])).all()
    assert list(found.index[found["recommended"]]) == ["wpdis"]


def test_the_interval_is_scipys_percentile_bootstrap(oracle):
    weights = np.array(reference("oracle/oracle.json")["trajectory_weights"])
    returns = (1 - 0.99 ** oracle.episodes["length"].to_numpy()) / 0.01
    expected = stats.bootstrap(
        (weights, returns),
        lambda w, g: w @ g / w.sum(),
        paired=True,
        method="percentile",
        rng=0,
        vectorized=False,
    )
    found = weighted(TARGET, oracle).loc["wis"]
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval, rel=0.02)


@pytest.mark.parametrize("behaviour", [{"action_prob": [0.25]}, {"action_logp": [-1.386294]}])
def test_the_behaviour_as_a_probability_or_a_logarithm(behaviour):
    assert values(COIN, table(action=0, reward=1, **behaviour))["is"] == pytest.approx(2.0)


def test_a_negative_probability_is_refused_with_its_row():
    with pytest.raises(rleval.InputError, match=r"row 1: action_prob is -1\.386"):
        table(action=0, reward=1, action_prob=[0.25, -1.386294])


@pytest.mark.parametrize("seed", range(3))
def test_the_targets_probability_is_that_of_the_logged_action(seed):
    assert values(fixed([0.9, 0.1]), table(action=[1], reward=10, action_prob=0.5), seed=seed)[
        "is"
    ] == pytest.approx(2)


def test_an_ended_episode_keeps_its_weight_in_the_normaliser():
    found = values(QUARTER, log_of(([2], [1]), ([0.5, 2], [0, 4])), gamma=1)
    assert found == pytest.approx({"is": 3, "pdis": 3, "wis": 2, "wpdis": 2 / 2.5 + 4 / 3})


def test_weights_beyond_a_float():
    log = log_of(([2] * 1100, [0] * 1099 + [3]), ([1] * 1100, [0] * 1099 + [7]))
    found = weighted(QUARTER, log, gamma=1)
    assert found.loc[["wis", "wpdis"], ["value", "ess"]].to_numpy() == pytest.approx(np.array([[3, 1]] * 2))
    assert not found["trusted"].any()
    assert np.isnan(found.loc["is", "value"])
    assert "overflowed" in found.loc["is", "reason"]


def test_no_overlap_is_undefined_and_not_zero():
    found = weighted(fixed([1.0, 0.0]), table(action=[1, 1], reward=1, action_prob=0.5))
    assert found[["value", "low", "high"]].isna().all(axis=None)
    assert found["reason"].str.contains("no overlap").all()
    assert not (found["trusted"] | found["recommended"]).any()


@pytest.mark.parametrize("mode", ["greedy", "sample"])
@pytest.mark.parametrize(
    ("policy", "env"),
    [
        (fixed([0.3, 0.7]), "CartPole-v1"),
        (fixed([0.3, 0.9], "q_values", temperature=0.4), "CartPole-v1"),
        (fixed(([1.5], [2.0]), "gaussian"), "Pendulum-v1"),
        (fixed(([6.0], [3.0]), "squashed_gaussian"), "Pendulum-v1"),
        (fixed([0.3], "actions"), "Pendulum-v1"),
        (DATA / "sb3/sac_pendulum", "Pendulum-v1"),
    ],
)
def test_any_policy_on_its_own_log_gives_the_logs_mean(policy, env, mode, tmp_path):
    played = rleval.evaluate(policy, env, duration=30, mode=mode, max_episode_steps=25)
    found = weighted(policy, played.dataset.save(tmp_path / "d"), mode=mode)
    assert list(found["value"]) == pytest.approx(
        [played.summary.loc["discounted_return", "mean"]] * 4, rel=1e-4
    )
    assert list(found["ess"]) == pytest.approx([30] * 4)


def test_the_mode_decides_the_value_and_a_greedy_collector_logs_certainty():
    policy, log = fixed([0.6, 0.4]), table(action=[0, 1], reward=[0, 1], action_prob=0.5)
    assert (
        values(policy, log, mode="greedy")["is"],
        values(policy, log, mode="sample")["is"],
    ) == pytest.approx((0, 0.4))
    assert rleval.collect(policy, Scripted, duration=1, mode="greedy")[0].action_logp.tolist() == [0, 0, 0]


def test_a_log_that_lacks_the_targets_actions_is_not_trusted():
    log = rleval.collect(fixed([0.6, 0.4]), lambda: PaysAction([0]), duration=200, mode="greedy")
    found = weighted(COIN, log)
    assert found["reason"].str.contains("weights average 0.5").all()
    assert weighted(fixed([0.96, 0.04]), log)["reason"].str.contains("probability 1 where").all()


def test_without_probabilities_the_missing_column_is_named():
    found = weighted(COIN, table(action=[0, 0, 0, 1], reward=[0, 0, 0, 1]))
    assert found["value"].isna().all()
    assert found["reason"].str.contains("action_prob").all()


def test_certainty_for_two_actions_in_one_state_cannot_be_right():
    with pytest.warns(rleval.RlevalWarning, match="cannot be right"):
        found = weighted(COIN, table(action=[0, 1] * 50, reward=1, action_prob=1.0))
    assert found["reason"].str.contains("cannot be right").all()


def test_a_density_above_one_is_accepted_and_its_conflict_reported():
    with pytest.warns(rleval.RlevalWarning, match="action_prob and action_logp conflict"):
        found = values(
            fixed(([0.0], [1.0]), "gaussian"), table(action=[0.3], reward=1, action_prob=2.0, action_logp=0.0)
        )
    assert found["is"] == pytest.approx(stats.norm.pdf(0.3) / 2)


@pytest.mark.parametrize("behaviour", [fixed(([0.0], [1.0]), "gaussian"), fixed([0.2], "actions")])
def test_continuous_estimates_find_the_mean_of_a_clipped_gaussian(behaviour):
    """For clip(X, -1, 1) with X ~ N(0.1, 0.3), the mean is 0.1 to three decimals."""
    log = rleval.collect(
        behaviour, lambda: PaysAction([0], action_space=Box(-1, 1, (1,))), duration=3000, epsilon=0.5
    )
    found = weighted(fixed(([0.1], [0.3]), "gaussian"), log, confidence=0.99)
    assert (found["trusted"] & (found["low"] < 0.1) & (found["high"] > 0.1) & (found["high"] < 0.15)).all()
    assert weighted(fixed([0.5], "actions"), log)["reason"].str.contains("no overlap").all()


def test_the_amount_of_data_is_the_users_and_is_stated(oracle):
    some = weighted(TARGET, oracle, duration=40, seed=1)
    assert set(some["episodes"]) == {40}
    pd.testing.assert_frame_equal(some, weighted(TARGET, oracle, duration=40, seed=1))
    assert some.loc["is", "value"] != weighted(TARGET, oracle, duration=40, seed=2).loc["is", "value"]
    assert 1000 <= weighted(TARGET, oracle, duration=1000, unit="timesteps").loc["is", "steps"] < 1100
    with pytest.warns(rleval.RlevalWarning, match="asks for 999 episodes, but the dataset has 156"):
        assert set(weighted(TARGET, oracle, duration=999)["episodes"]) == {156}


@pytest.mark.parametrize("batch_size", [7, 10**6])
def test_the_batch_size_changes_nothing_but_rounding(oracle, batch_size):
    pd.testing.assert_frame_equal(
        weighted(TARGET, oracle, batch_size=batch_size), weighted(TARGET, oracle), rtol=1e-12
    )


def test_as_a_bandit_each_step_is_an_episode():
    found = weighted(QUARTER, log_of(([2], [1]), ([0.5, 2], [0, 4])), bandit=True, gamma=0.5)
    assert list(found["value"]) == pytest.approx([10 / 3, 10 / 4.5] * 2)
    assert found.loc["is", ["episodes", "horizon"]].tolist() == [3, 1]


def test_the_horizon():
    log = rleval.collect(COIN, Endless, duration=40, max_episode_steps=5)

    def wis(**options):
        return weighted(COIN, log, gamma=1, **options).loc["wis", ["value", "horizon", "trusted"]].tolist()

    assert wis() == [5, 5, True]
    assert wis(horizon=3) == wis(env={"id": Endless, "max_episode_steps": 3}) == [3, 3, True]
    assert wis(horizon=9) == [5, 9, False]
    with pytest.warns(rleval.RlevalWarning, match="cut at 5 steps, but the env's limit is 9"):
        assert wis(env={"id": Endless, "max_episode_steps": 9}) == [5, 5, True]


def test_an_info_key_can_be_estimated_in_place_of_the_reward():
    log = rleval.collect(COIN, lambda: Scripted(infos=[{"cost": 1}, {}, {"cost": 4}]), duration=2)
    assert values(COIN, log, of="info.cost", gamma=0.5)["wis"] == 2
    with pytest.raises(rleval.InputError, match="The keys are: cost"):
        values(COIN, log, of="info.price")


steps = st.tuples(st.floats(0.3, 3), st.integers(-5, 5))
logs = st.lists(
    st.lists(steps, min_size=1, max_size=5).map(lambda rows: tuple(zip(*rows, strict=True))),
    min_size=1,
    max_size=5,
)


@given(logs, st.sampled_from([0, 0.5, 1]), st.randoms())
def test_the_estimators_are_their_formulas_in_any_order_of_episodes(episodes, gamma, random):
    ratios, rewards = np.ones((len(episodes), 5)), np.zeros((len(episodes), 5))
    for row, (own_ratios, own_rewards) in enumerate(episodes):
        ratios[row, : len(own_ratios)], rewards[row, : len(own_rewards)] = own_ratios, own_rewards
    weights, rewards = ratios.cumprod(axis=1), rewards * gamma ** np.arange(5)
    expected = {
        "is": np.mean(weights[:, -1] * rewards.sum(axis=1)),
        "wis": np.average(rewards.sum(axis=1), weights=weights[:, -1]),
        "pdis": (weights * rewards).sum(axis=1).mean(),
        "wpdis": np.average(rewards, weights=weights, axis=0).sum(),
    }
    random.shuffle(episodes)
    assert values(QUARTER, log_of(*episodes), gamma=gamma) == pytest.approx(expected, abs=1e-9)


def test_a_log_that_is_resampled_in_blocks_has_the_values_and_intervals_of_its_episodes():
    generator = np.random.default_rng(0)
    lengths = generator.integers(1, 6, 2500)
    is_played = np.arange(5) < lengths[:, None]
    ratios = np.where(is_played, generator.choice([0.5, 1.5], is_played.shape), 1)
    rewards = is_played * generator.normal(10, 3, is_played.shape)
    weights = ratios.cumprod(axis=1)

    def formulas(rows):
        w, r = weights[rows], rewards[rows]
        whole = w[:, -1] @ r.sum(axis=1)
        return [
            whole / len(w),
            whole / w[:, -1].sum(),
            (w * r).sum() / len(w),
            ((w * r).sum(0) / w.sum(0)).sum(),
        ]

    log = log_of(*((ratios[row, :steps], rewards[row, :steps]) for row, steps in enumerate(lengths)))
    found = weighted(QUARTER, log, gamma=1)
    errors = np.std([formulas(generator.integers(2500, size=2500)) for _ in range(2000)], axis=0)
    assert list(found["value"]) == pytest.approx(formulas(np.arange(2500)), rel=1e-12)
    assert list(found["high"] - found["low"]) == pytest.approx(2 * 1.96 * errors, rel=0.1)


def test_a_short_episode_keeps_its_say_beside_a_weight_beyond_a_float():
    log = log_of(([2], [0]), ([2] * 1100, [1, 3] + [0] * 1098))
    assert values(QUARTER, log, gamma=1)["wpdis"] == pytest.approx(1 * 2 / (2 + 2) + 3 * 4 / (4 + 2))


def test_episodes_that_a_time_limit_ended_without_a_flag_are_not_lost():
    """Half end after one step, and half reach the limit of two with no flag."""
    rows = {"episode": np.repeat(range(80), [1, 2] * 40), "terminated": [1, 0, 0] * 40}
    log = table(**rows, action=[0, 1] * 60, reward=1, action_prob=0.5)
    assert weighted(COIN, log)["reason"].str.contains("40 of 80 episodes are unfinished").all()
    found = weighted(COIN, log, gamma=1, env={"id": Endless, "max_episode_steps": 2})
    assert found.loc["wis", ["value", "trusted"]].tolist() == [1.5, True]
    with pytest.warns(rleval.RlevalWarning, match="unfinished"):
        rleval.measure(log)


def test_a_log_from_another_env_is_not_trusted():
    log = rleval.collect(COIN, {"id": "toys:Scripted", "kwargs": {"rewards": [1]}})
    with pytest.warns(rleval.RlevalWarning, match="differs in `kwargs`"):
        found = weighted(COIN, log, env={"id": "toys:Scripted", "kwargs": {"rewards": [5]}})
    assert not found["trusted"].any()


def test_a_tables_columns_fill_a_dict_space_by_name_and_its_mask_applies():
    class Masked(Scripted):
        observation_space = Dict({"speed": Box(0, 9, (1,)), "action_mask": MultiBinary(2)})

    rows = {"obs_speed": [7], "obs_action_mask_0": 0, "obs_action_mask_1": 1}
    log = pd.DataFrame(rows | {"action": 1, "reward": 1, "action_prob": 1.0})
    policy = rleval.load_policy(lambda batch: batch["speed"] * [0.1, 0.3 / 7], output="probs")
    assert values(policy, log, env=Masked)["is"] == 1


@pytest.mark.parametrize(("bandit", "value"), [(False, 1.0), (True, 2 / 3)])
def test_each_step_of_a_foreign_log_gets_the_mask_of_its_own_observation(bandit, value):
    def only(action, steps):
        return rleval.Episode(
            observations={"action_mask": np.eye(2, dtype=np.int8)[[action] * (steps + 1)]},
            actions=[action] * steps,
            rewards=[action] * steps,
            action_logp=np.zeros(steps),
            terminated=True,
        )

    coin = rleval.load_policy(lambda batch: np.full(batch["action_mask"].shape, 0.5), output="probs")
    log = rleval.Dataset([only(0, steps=1), only(1, steps=2)] * 5)
    assert values(coin, log, gamma=1, bandit=bandit)["is"] == pytest.approx(value)
