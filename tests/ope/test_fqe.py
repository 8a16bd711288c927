from copy import copy
from functools import partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from toys import DATA, QUARTER, ROOT, Endless, PaysAction, Scripted, fixed, log_of, oracle_target, reference

import rleval
from rleval.datasets.steps import Steps
from rleval.ope import estimators
from rleval.ope.backtest import scores
from rleval.ope.models.dynamics import Dynamics
from rleval.ope.weights.doubly_robust import doubly_robust, weighted_doubly_robust
from rleval.ope.weights.trust import tail_shape

COIN, ONE = fixed([0.5, 0.5]), fixed([0.0, 1.0])
BANDIT = ROOT.parent / "shared/public/open_bandit/bts_men.csv"


def table(**columns):
    return pd.DataFrame({"obs_0": 0.0} | columns)


def fqe(*arguments, **options):
    return rleval.estimate(*arguments, estimators=["fqe"], **options).loc["fqe"]


def holds(row, truth):
    return row["trusted"] and row["low"] <= truth <= row["high"]


class Drift(gymnasium.Env):
    """x' = 0.9 x + a / 10 + noise, from near 0. It pays 1 + x', so each action is worth a geometric sum."""

    observation_space, action_space = Box(-9, 9, (1,)), Box(-3, 3, (1,))

    def __init__(self, noise, uneven):
        self.noise, self.uneven = noise, uneven

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.3, 0.3)
        return np.array([self.x], np.float32), {}

    def step(self, action):
        spread = self.noise * (0.2 if self.uneven and self.x < 0 else 1)
        self.x = 0.9 * self.x + action[0] / 10 + spread * self.np_random.normal()
        return np.array([self.x], np.float32), 1 + self.x, False, False, {}

    @staticmethod
    def value(push, gamma=0.9, steps=20):
        return sum(gamma**t * (1 + push * (1 - 0.9 ** (t + 1))) for t in range(steps))


def drift_log(noise, uneven=True):
    return rleval.collect(
        fixed(([0.0], [1.0]), "gaussian"), partial(Drift, noise, uneven), duration=200, max_episode_steps=20
    )


class Walk(gymnasium.Env):
    """Action 1 moves on with chance 0.8. Each step costs 1, and the third move ends the episode."""

    observation_space, action_space = Discrete(4), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = 0
        return 0, {}

    def step(self, action):
        self.place += int(action == 1 and self.np_random.random() < 0.8)
        return self.place, -1.0, self.place == 3, False, {"idle": action == 0}


def test_dr_with_no_model_is_the_per_decision_estimate():
    steps = estimators.WeightedSteps.of_ratios(
        Steps(np.array([2])), np.log([2, 0.5]), np.array([1.0, 4.0]), 0.5
    )
    assert doubly_robust(steps, np.zeros(1))(np.ones((1, 1))) == pytest.approx(4.0)


steps = st.tuples(st.floats(0.3, 3), st.integers(-5, 5))
episodes = st.lists(steps, min_size=1, max_size=4).map(lambda rows: tuple(zip(*rows, strict=True)))


@given(st.lists(episodes, min_size=1, max_size=5), st.sampled_from([0, 0.5, 1]))
def test_dr_and_wdr_with_q_of_zero_are_pdis_and_wpdis(log, gamma):
    ratios, rewards = (np.concatenate(part).astype(float) for part in zip(*log, strict=True))
    weighted = estimators.WeightedSteps.of_ratios(
        Steps(np.array([len(each[0]) for each in log])), np.log(ratios), rewards, gamma
    )
    found = [
        each(weighted, np.zeros(len(log)))(np.ones((1, len(log))))[0]
        for each in (doubly_robust, weighted_doubly_robust)
    ]
    expected = rleval.estimate(QUARTER, log_of(*log), gamma=gamma, estimators=["pdis", "wpdis"])["value"]
    assert found == pytest.approx(list(expected), abs=1e-9)


@settings(max_examples=20)
@given(st.lists(steps, min_size=1, max_size=8))
def test_on_one_step_episodes_the_per_decision_and_trajectory_forms_agree(rows):
    found = rleval.estimate(QUARTER, log_of(*(([ratio], [reward]) for ratio, reward in rows)))["value"]
    assert list(found[["pdis", "wpdis"]]) == pytest.approx(list(found[["is", "wis"]]), abs=1e-9)


@settings(max_examples=15)
@given(st.lists(episodes, min_size=2, max_size=30), st.randoms(), st.booleans())
def test_the_order_of_episodes_never_matters(log, random, bandit):
    before = rleval.estimate(QUARTER, log_of(*log), bandit=bandit)
    random.shuffle(log)
    pd.testing.assert_frame_equal(rleval.estimate(QUARTER, log_of(*log), bandit=bandit), before)


@pytest.mark.slow
def test_nor_does_it_matter_to_a_model_on_features():
    log, policy = drift_log(0.1)[:60], fixed(([0.3], [1.0]), "gaussian")
    pd.testing.assert_frame_equal(rleval.estimate(policy, log[::-1]), rleval.estimate(policy, log))


def test_without_probabilities_fqe_works_and_a_fitted_behaviour_serves_the_rest():
    log = table(action=[0, 0, 0, 1], reward=[0, 0, 0, 1])
    found = rleval.estimate(ONE, log)
    assert found.loc["fqe", "value"] == pytest.approx(1)
    assert found.drop("fqe")["reason"].str.contains("action_prob").all()
    fitted = rleval.estimate(ONE, log, behaviour="fit").loc["is"]
    assert (fitted["value"], fitted["behaviour"]) == (pytest.approx(1), "estimated")
    assert "estimated" in fitted["reason"]


@pytest.mark.parametrize(("flag", "value"), [("terminated", 1.0), ("truncated", 1.75)])
def test_termination_and_truncation_are_told_apart(flag, value):
    log = table(action=[0, 0], reward=1, **{flag: True})
    assert fqe(fixed([1.0, 0.0]), log, gamma=0.5, horizon=3)["value"] == pytest.approx(value)


def test_a_bare_done_counts_as_termination_unless_a_time_limit_is_given():
    log = table(action=0, reward=1, done=[False, True] * 40)
    with pytest.warns(rleval.RlevalWarning, match="only `done`"):
        assert fqe(fixed([1.0, 0.0]), log, gamma=1, horizon=3)["value"] == pytest.approx(1.75)
    limited = {"id": Endless, "max_episode_steps": 2}
    assert fqe(fixed([1.0, 0.0]), log, gamma=1, horizon=3, env=limited)["value"] == pytest.approx(3)


def test_a_target_that_takes_no_logged_action_has_no_estimate_at_all():
    found = rleval.estimate(ONE, table(action=[0] * 50, reward=1, action_prob=1.0))
    assert found["value"].isna().all()
    assert found["reason"].str.contains("no overlap").all()


def test_an_action_that_the_log_lacks_is_measured_and_not_trusted():
    found = fqe(fixed([0.7, 0.3]), table(action=[0] * 100, reward=1))
    assert (found["unsupported"], found["trusted"]) == (pytest.approx(0.3), False)
    assert "the log lacks" in found["reason"]


def test_a_table_finds_the_value_of_a_walk_and_of_any_quantity_in_it():
    """Three moves at 0.8 x 0.9 a step take 3 / 0.72 steps, a tenth of them idle. A coin takes 3 / 0.4."""
    log = rleval.collect(COIN, Walk, duration=500, max_episode_steps=100)
    found = rleval.estimate(fixed([0.1, 0.9]), log, gamma=1)
    assert holds(found.loc["fqe"], -3 / 0.72)
    assert holds(found.loc["wdr"], -3 / 0.72)
    assert found.loc["fqe", "model"] == "table"
    assert found.loc["fqe", "difference_low"] < 3 / 0.4 - 3 / 0.72 < found.loc["fqe", "difference_high"]
    assert found["recommended"].sum() == 1
    assert holds(fqe(fixed([0.1, 0.9]), log, gamma=1, of="info.idle"), 0.3 / 0.72)


def test_the_interval_of_a_table_is_that_of_a_mean():
    rewards = np.random.default_rng(0).normal(5, 1, 2000)
    widths = [
        np.ptp(fqe(ONE, table(action=1, reward=part))[["low", "high"]]) for part in np.split(rewards, 10)
    ]
    assert np.mean(widths) == pytest.approx(2 * 1.96 / np.sqrt(200), rel=0.15)


@pytest.mark.parametrize(
    ("noise", "uneven", "model"), [(0, False, "dynamics"), (0.1, False, "dynamics"), (0.1, True, "linear")]
)
def test_the_model_is_chosen_by_the_log_and_values_a_deterministic_continuous_target(noise, uneven, model):
    found = rleval.estimate(fixed([0.4], "actions"), drift_log(noise, uneven), gamma=0.9)
    assert found.loc["fqe", ["model", "recommended"]].tolist() == [model, True]
    assert holds(found.loc["fqe"], Drift.value(0.4))
    assert found.drop("fqe")["reason"].str.contains("no overlap").all()


def test_a_target_far_from_a_noisy_log_is_not_trusted():
    found = fqe(fixed([2.5], "actions"), drift_log(0.1), gamma=0.9)
    assert not found["trusted"]
    assert "too unlike the behaviour" in found["reason"]


def test_a_model_that_does_not_suit_the_log_is_refused():
    with pytest.raises(rleval.InputError, match="that is not plain noise"):
        fqe(fixed([0.4], "actions"), drift_log(0.1), model="dynamics")


def test_the_oracle_target_without_the_logs_probabilities():
    log, target = rleval.read_dataset(DATA / "oracle"), rleval.load_policy(oracle_target, output="probs")
    found = rleval.estimate(target, log, behaviour="fit")
    truth = reference("oracle/oracle.json")["target_true_value"]["mean"]
    assert list(found.loc[["wpdis", "fqe", "wdr"], "value"]) == pytest.approx([truth] * 3, rel=0.1)
    assert holds(found[found["recommended"]].iloc[0], truth)


def test_a_reward_that_depends_on_a_hidden_clock_is_not_left_to_a_model():
    class Blind(Scripted):
        def observe(self):
            return np.zeros(1, np.float32)

    found = rleval.estimate(COIN, rleval.collect(COIN, lambda: Blind([0, 0, 0, 8])), gamma=0.5)
    assert not found.loc["fqe", "trusted"]
    assert list(found.loc[found["recommended"], "value"]) == pytest.approx([1.0])


def test_a_network_reads_images():
    """The bright square is on the left or the right, and the action for that side pays 1."""
    generator = np.random.default_rng(0)

    def episode():
        image, side, action = generator.integers(0, 60, (16, 16, 1), np.uint8), *generator.integers(2, size=2)
        row, column = generator.integers(12), 8 * side + generator.integers(4)
        image[row : row + 4, column : column + 4] = 255
        return rleval.Episode(
            observations=[image] * 2, actions=[action], rewards=[side == action], terminated=True
        )

    def looks(images):
        right = (images[:, :, 8:] == 255).any(axis=(1, 2, 3))
        return np.where(right[:, None], [0.2, 0.8], [0.8, 0.2])

    found = fqe(rleval.load_policy(looks, output="probs"), rleval.Dataset(episode() for _ in range(600)))
    assert (found["model"], found["value"], found["trusted"]) == (
        "network",
        pytest.approx(0.8, abs=0.02),
        True,
    )


def test_actions_of_several_parts():
    env = partial(PaysAction, [0, 0], action_space=MultiDiscrete([9, 9]))
    log = rleval.collect(fixed([1 / 9] * 18), env, duration=600)
    target = fixed([0.5, 0, 0, 0, 0, 0, 0.5, 0, 0] + [0.1] * 8 + [0.2])
    assert fqe(target, log, gamma=1)["value"] == pytest.approx(2 * (3 + 4.4), rel=0.02)


def test_clipped_actions_in_a_foreign_log_need_a_fitted_behaviour():
    draws = np.random.default_rng(0).normal(0, 1, 3000)
    actions, target = draws.clip(-1, 1), fixed(([0.5], [1.0]), "gaussian")
    with pytest.warns(rleval.RlevalWarning, match="lie on a bound"):
        log = rleval.read_dataset(table(action=actions, reward=actions, action_prob=stats.norm.pdf(draws)))
    env = partial(PaysAction, [0], action_space=Box(-1, 1, (1,)))
    truth = stats.norm.expect(lambda x: np.clip(x, -1, 1), loc=0.5)
    with pytest.warns(rleval.RlevalWarning, match="lie on a bound"):
        logged = rleval.estimate(target, log, env=env)
    assert "lie on a bound" in logged.loc["wis", "reason"]
    assert holds(logged.loc["fqe"], truth)
    assert holds(rleval.estimate(target, log, env=env, behaviour="fit").loc["wis"], truth)


def test_several_behaviour_policies_in_one_log():
    env = partial(PaysAction, [0, 0, 0])
    parts = [
        rleval.collect(fixed([1 - p, p]), env, duration=400, seed=seed) for seed, p in enumerate((0.2, 0.8))
    ]
    log = parts[0].changed(episodes=[*parts[0], *parts[1]])
    found = rleval.estimate(fixed([0.4, 0.6]), log, gamma=1)
    assert all(holds(found.loc[name], 1.8) for name in ("wpdis", "fqe", "wdr"))
    assert "several behaviour policies" in rleval.estimate(COIN, log, behaviour="fit").loc["wis", "reason"]


@pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")
def test_certainty_logged_for_random_actions_is_caught_and_costs_only_the_weights():
    found = rleval.estimate(COIN, DATA / "rllib_json/cartpole_dqn")
    assert found.drop("fqe")["reason"].str.contains("cannot be right").all()
    assert found.loc["fqe", "value"] == pytest.approx(found.loc["fqe", "behaviour_value"], rel=0.25)


def test_an_episode_metric_is_estimated_by_trajectory_weights():
    """Two steps that each pay 1 with chance 0.7 both pay in 49% of episodes."""
    log = rleval.collect(COIN, partial(PaysAction, [0, 0]), duration=800)
    metric = {"name": "both", "of": "reward", "at_least": 2}
    found = rleval.estimate(fixed([0.3, 0.7]), log, of=metric)
    assert holds(found.loc["wis"], 0.49)
    assert found.loc["is", "value"] == pytest.approx((log.episodes["return"] == 2).mean() * 1.4**2)
    assert found.loc["fqe", "reason"].startswith("both is a metric of whole episodes")
    pd.testing.assert_frame_equal(rleval.estimate(fixed([0.3, 0.7]), log, of="both", metrics=[metric]), found)
    never = rleval.estimate(COIN, log, of=metric, horizon=1).loc["wis"]
    assert (never["value"], never["high"]) == pytest.approx((0, 3 / 800))
    with pytest.raises(rleval.RlevalError, match="Did you mean 'both'"):
        rleval.estimate(COIN, log, of="bth", metrics=[metric])


@pytest.mark.parametrize("shape", [0.2, 0.9])
def test_the_tail_of_pareto_weights(shape):
    assert tail_shape(stats.genpareto.rvs(shape, size=200_000, random_state=0)) == pytest.approx(
        shape, abs=0.1
    )


def test_the_scores_of_a_backtest():
    found = scores(np.array([11.0, 44.0, 36.0]), np.array([10.0, 20.0, 40.0]), sign=1)
    assert found == pytest.approx(
        {"error": 1.4 / 3, "absolute_error": 29 / 3, "rank_correlation": 0.5, "regret": 0.5}
    )


@pytest.mark.skipif(not BANDIT.exists(), reason="needs the Open Bandit sample")
def test_a_real_bandit_log_with_categorical_contexts():
    context = [f"user_feature_{number}" for number in range(4)]
    columns = {"action": "item_id", "reward": "click", "action_prob": "propensity_score", "obs": context}
    found = rleval.estimate(fixed([1 / 34] * 34), rleval.read_dataset(BANDIT, columns=columns))
    assert list(found.loc[["is", "wis"], "value"]) == pytest.approx([0.00300863, 0.00318942], abs=1e-8)
    assert found.loc["is", "ess"] == pytest.approx(655.71, abs=0.01)
    assert (found["low"] < 0.0046).all()
    assert (found["high"] > 0.0046).all()


def test_a_log_whose_observations_go_to_disk_gives_the_same_estimates(monkeypatch):
    log, policy = drift_log(0.0)[:60], fixed(([0.3], [1.0]), "gaussian")
    expected = rleval.estimate(policy, log, estimators=["wis", "fqe"], seed=1)
    monkeypatch.setattr("rleval.ope.logs.states._BYTES_IN_MEMORY", 0)
    rleval.estimate(policy, log[:2], estimators=["fqe"])  # So that the model is fitted anew.
    pd.testing.assert_frame_equal(rleval.estimate(policy, log, estimators=["wis", "fqe"], seed=1), expected)


@pytest.mark.slow
def test_shards_on_workers_give_the_same_bits():
    log = rleval.collect(
        COIN, {"id": "CartPole-v1", "vectorized": "native"}, duration=140_000, unit="timesteps"
    )
    policy = rleval.load_policy(lambda batch: batch[:, [2, 2]] * [0, 1], output="logits")
    one, two = (rleval.estimate(policy, log, estimators=["wis"], workers=count) for count in (1, 2))
    pd.testing.assert_frame_equal(one, two, check_exact=True)


def trusted_rows_hold(found, truth):
    rows = found[found["trusted"]]
    return ((rows["low"] <= truth) & (truth <= rows["high"])).all()


def test_where_the_env_itself_truncates_the_model_stops_too():
    """Three moves at 0.4 a step take 7.5 steps."""

    class Truncates(Walk):
        def step(self, action):
            place, reward, has_arrived, _, info = super().step(action)
            return place, reward, False, has_arrived, info

    found = rleval.estimate(
        COIN, rleval.collect(COIN, Truncates, duration=300, max_episode_steps=99), gamma=1
    )
    assert found["trusted"].all()
    assert trusted_rows_hold(found, -7.5)


def test_a_target_that_runs_past_the_logs_states_is_not_trusted():
    """The log stays below 0.5, and the target ends up near 0.9. Anything could lie there."""
    log = rleval.collect(fixed(([0.0], [0.6]), "gaussian"), partial(Drift, 0, False), max_episode_steps=20)
    found = fqe(fixed([1.0], "actions"), log)
    assert (found["model"], found["trusted"]) == ("dynamics", False)


def test_where_the_log_is_thin_the_interval_takes_in_what_rival_models_say(monkeypatch):
    """The rival pays 0.1 more for each of 20 steps, and the allowance is twice that gap."""

    def rivals(model):
        def step(*arguments):
            found = model.step(*arguments)
            return found._replace(rewards=found.rewards + 0.1)

        (rival := copy(model)).step = step
        return [rival]

    monkeypatch.setattr(Dynamics, "rivals", property(rivals))
    log = rleval.collect(fixed(([0.0], [0.6]), "gaussian"), partial(Drift, 0, False), max_episode_steps=20)
    inside, edge = (fqe(fixed([push], "actions"), log, gamma=1) for push in (0.0, 0.44))
    assert inside["unsupported"] == 0 < edge["unsupported"]
    assert inside["high"] - inside["value"] < 1
    assert edge["high"] - edge["value"] == pytest.approx(2 * 0.1 * 20, rel=0.05)


def test_a_goal_that_pays_less_the_later_it_is_reached_is_not_left_to_a_model():
    class Late(Walk):
        def reset(self, **options):
            self.time = 0
            return super().reset(**options)

        def step(self, action):
            place, _, has_arrived, _, info = super().step(action)
            self.time += 1
            return place, has_arrived * (1 - self.time / 60), has_arrived, False, info

    log = rleval.collect(fixed([0.85, 0.15]), Late, duration=300, max_episode_steps=60)
    assert "depends on the time" in fqe(ONE, log)["reason"]


@pytest.mark.parametrize("payout", [1, 9.99])
def test_an_arm_that_happened_never_to_pay_keeps_an_interval(payout):
    arms = np.arange(1000) % 20
    log = table(action=arms, reward=payout * ((np.arange(1000) < 20) & (arms > 0)), action_prob=0.05)
    found = rleval.estimate(fixed([1.0] + [0.0] * 19), log)
    assert (found["high"] > 0.02 * payout).all()


def test_a_context_in_which_the_targets_action_is_missing_costs_all_trust():
    context, action = np.arange(400) % 4, np.arange(400) // 4 % 8 == 0
    action &= context > 0
    log = pd.DataFrame({"obs_0": context, "action": action.astype(int), "reward": 10.0 * action + context})
    found = rleval.estimate(ONE, log.assign(action_prob=np.where(action, 1 / 8, 7 / 8)))
    assert not found["trusted"].any()


def test_there_is_no_difference_from_episodes_that_stop_short_of_the_horizon():
    found = fqe(COIN, rleval.collect(COIN, Endless, max_episode_steps=4), horizon=8, gamma=1)
    assert found["value"] == pytest.approx(8)
    assert np.isnan(found["difference"])


def test_blocks_leave_the_interval_of_a_model_as_wide_as_that_of_a_mean():
    widths = []
    for seed in range(10):
        rewards = np.random.default_rng(seed).normal(5, 1, 4500)
        log = rleval.read_dataset(pd.DataFrame({"obs_0": 0.0, "action": 0, "reward": rewards}))
        row = rleval.estimate(fixed([1.0]), log, estimators=["fqe"]).loc["fqe"]
        widths.append(row["high"] - row["low"])
    # Twenty refits have Student's t with 19 degrees of freedom.
    assert np.mean(widths) == pytest.approx(2 * 2.093 / np.sqrt(4500), rel=0.15)


@pytest.mark.slow
def test_dr_has_no_bias_where_q_meets_the_bounds_of_the_rewards():
    def leaning(gain):
        return rleval.load_policy(lambda seen: np.outer(seen[:, 2:] @ [4, 0.75], [0, gain]), output="logits")

    log = rleval.collect(leaning(1.0), {"id": "CartPole-v1", "vectorized": "native"}, duration=3000)
    found = rleval.estimate(leaning(1.1), log, estimators=["dr", "wdr"], model="linear")
    # A million episodes in a plain loop over Gymnasium's vector env gave 47.20, give or take 0.02.
    assert list(found["value"]) == pytest.approx([47.20, 47.20], abs=0.5)
