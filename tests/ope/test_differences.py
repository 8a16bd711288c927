import re
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from toys import DATA, fixed

import rleval
from rleval.config import GateConfig
from rleval.ope.intervals import Uncertain
from rleval.ope.weights.advice import better_log
from rleval.results import CheckpointResult
from rleval.verdict.offline import compare_on_log
from rleval.verdict.selection import candidate_of


class Sensitive(gymnasium.Env):
    """x' = 0.9 x + a / 10. It pays x', so a steady push of p is worth p times a geometric sum."""

    observation_space, action_space = Box(-9, 9, (1,)), Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-2, 2)
        return np.array([self.x], np.float32), {}

    def step(self, action):
        self.x = 0.9 * self.x + action[0] / 10
        return np.array([self.x], np.float32), self.x, False, False, {}


def pushing(push, spread=1e-3):
    return fixed(([push], [spread]), "gaussian")


@pytest.fixture(scope="module")
def log():
    """So few starts that they leave a value near 0 unsure. Both policies have the same ones."""
    return rleval.collect(pushing(0.0, 1.0), Sensitive, duration=35, max_episode_steps=60)


def test_errors_of_one_model_cancel_as_far_as_its_refits_agree():
    def estimate(*shared, own=0.0):
        return Uncertain(0.0, np.zeros(9), float(np.linalg.norm([*shared, own])), shared=np.array(shared))

    assert (estimate(3, 4) - estimate(3, 4)).allowance == pytest.approx(0, abs=1e-6)
    assert (estimate(3, 0) - estimate(0, 4)).allowance == pytest.approx(5)
    assert (estimate(3, 4, own=1) - estimate(3, 2, own=2)).allowance == pytest.approx(3)
    assert (estimate(3, 0) - Uncertain(0.0, np.zeros(9), 4.0)).allowance == pytest.approx(5)


def test_a_difference_is_sure_where_neither_value_is(log):
    row = rleval.estimate(pushing(0.15), log, baseline=pushing(0.0), mode="greedy").loc["fqe"]
    truth = 0.15 * sum(0.99**t * (1 - 0.9 ** (t + 1)) for t in range(60))
    assert (row["trusted"], row["comparable"]) == (False, True)
    assert re.search(r"at least \d+ episodes", row["reason"])
    assert 0 < row["difference_low"] <= truth <= row["difference_high"]
    assert row["difference_high"] - row["difference_low"] < (row["high"] - row["low"]) / 2


def test_a_baseline_that_the_log_does_not_cover_is_not_comparable(log):
    assert not rleval.estimate(pushing(0.0), log, baseline=pushing(3.0), mode="greedy")["comparable"].any()
    with pytest.raises(rleval.InputError, match="does not go with `by`"):
        rleval.estimate(pushing(0.0), log, baseline=pushing(0.1), by="info.country")


@pytest.mark.parametrize(("push", "outcome"), [(0.15, "better"), (-0.15, "regressed")])
def test_the_gate_on_a_log_goes_by_the_difference(log, push, outcome):
    ope = {"dataset": str(DATA / "oracle"), "mode": "greedy"}
    config = rleval.Config.parse(
        {"name": "n", "policies": [str(DATA / "sb3/ppo_cartpole")], "gate": {}, "ope": ope}
    )
    policies = {"candidate": pushing(push), "champion": pushing(0.0)}
    assert compare_on_log(config, config.gate, policies, log, "new", 1).outcome == outcome


def test_the_advice_for_weights_follows_from_the_divergence():
    """Ratios of 1.5 and 0.5 have a divergence of 1/4, so 10 steps cost a factor of 9.3 and 5 steps of 3.05.

    With the target choosing 40% of the actions it is 0.094, a factor of 2.4. With 30% it is 0.125, and 3.3.
    """
    assert better_log(np.log([1.5, 0.5] * 475), episodes=95, ess=12) == (
        "Weights would need about 280 episodes, or a log of this size in which the target chooses 40% of the "
        "actions, or a horizon of about 5."
    )


def test_no_number_of_episodes_makes_up_for_actions_that_the_logger_never_takes():
    """Only the steps that the target chose would count, and 30 of 1,000 is 3%."""
    assert better_log(np.full(1000, -np.inf), episodes=1000, ess=0) == (
        "Weights would need a log of this size in which the target chooses 5% of the actions."
    )


def test_a_log_of_the_advised_size_is_enough():
    coin, target = fixed([0.5, 0.5]), fixed([0.3, 0.7])

    def wis(episodes):
        log = rleval.collect(coin, "CartPole-v1", duration=episodes, max_episode_steps=8)
        return rleval.estimate(target, log, estimators=["wis"]).loc["wis"]

    advised = int(re.search(r"about (\d+) episodes", wis(40)["reason"])[1])
    assert wis(advised)["ess"] == pytest.approx(30, rel=0.4)


def test_a_wide_estimate_makes_a_candidate_only_against_a_champion_and_where_none_is_trusted():
    def result(name, value, *, trusted):
        row = {"of": "reward", "value": value, "recommended": trusted, "comparable": True}
        return CheckpointResult(name, None, name, ope={"fqe": row})

    wide, sure = result("wide", 9.0, trusted=False), result("sure", 5.0, trusted=True)
    choose = partial(candidate_of, gate=GateConfig(), online=False)
    assert choose([wide], has_champion=True) == "wide"
    assert choose([wide], has_champion=False) is None
    assert choose([wide, sure], has_champion=True) == "sure"
