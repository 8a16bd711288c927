import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from test_fqe import Drift, drift_log, fqe, holds
from toys import fixed

import rleval
from rleval.ope.findings import Fit
from rleval.ope.models.neural.layers import Dense, Soap
from rleval.ope.models.trust import exploitation_doubts
from rleval.runtime import progress


class Ledge(gymnasium.Env):
    """A cart moves by a tenth of its push. A wall at -1 stops it, and past 1 it falls, which costs 5.

    Each other step pays its place, less 1 while it touches the wall.
    """

    observation_space, action_space = Box(-2, 2, (2,)), Box(-2, 2, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-0.9, 0.9)
        return np.array([self.x, 0], np.float32), {}

    def step(self, action):
        self.x = max(self.x + action[0] / 10, -1)
        touches, falls = self.x == -1, self.x > 1
        return (
            np.array([self.x, touches], np.float32),
            -5.0 if falls else self.x - touches,
            bool(falls),
            False,
            {},
        )

    @staticmethod
    def value(push, gamma=0.95, steps=30):
        """Of a steady push, by the midpoint rule over the starts."""
        path = np.linspace(-0.9, 0.9, 4001)[1::2, None] + push / 10 * np.arange(1, steps + 1)
        rewards = np.where(path > 1, -5.0 * (path - push / 10 <= 1), np.where(path <= -1, -2, path))
        return (rewards @ gamma ** np.arange(steps)).mean()


def pushing(push, spread=1e-3):
    return fixed(([push], [spread]), "gaussian")


@pytest.fixture(scope="module")
def ledge_log():
    return rleval.collect(pushing(0.0, 1.0), Ledge, duration=300, max_episode_steps=30)


@pytest.mark.slow
@pytest.mark.parametrize("push", [-0.6, 0.6])
def test_the_ensemble_follows_a_policy_into_a_wall_and_over_a_ledge(ledge_log, push):
    row = fqe(pushing(push), ledge_log, gamma=0.95, mode="greedy", model="ensemble")
    assert row["model"] == "ensemble"
    assert row["value"] == pytest.approx(Ledge.value(push), abs=1.0)
    assert holds(row, Ledge.value(push))


@pytest.mark.slow
def test_the_ensemble_is_chosen_for_noise_that_depends_on_the_state_and_knows_where_its_log_ends():
    log = rleval.collect(pushing(0.0, 0.5), lambda: Drift(0.05, True), duration=500, max_episode_steps=20)
    units = set()
    with progress.listening(lambda stage, done, total, unit: units.add((stage, unit))):
        near = fqe(pushing(0.2), log, gamma=0.9, mode="greedy")
    assert near["model"] == "ensemble"
    assert holds(near, Drift.value(0.2))
    assert {("(model)", "updates"), ("(rollouts)", "timesteps")} <= units
    far = fqe(pushing(3.0), log, gamma=0.9, mode="greedy")
    assert not far["trusted"]
    assert "that the log lacks" in far["reason"]


@pytest.mark.slow
def test_the_ensemble_is_the_same_each_time_and_leaves_the_global_generator_alone():
    state = torch.get_rng_state()
    logs = [rleval.collect(pushing(0.0, 1.0), Ledge, duration=45, max_episode_steps=30) for _ in range(2)]
    first, second = (fqe(pushing(0.1), log, model="ensemble") for log in logs)
    assert first.equals(second)
    assert torch.equal(state, torch.get_rng_state())


def test_neural_fqe_finds_the_value_of_a_steady_push():
    row = fqe(pushing(0.3), drift_log(0.05), gamma=0.9, mode="greedy", model="deep")
    assert row["model"] == "deep"
    assert row["value"] == pytest.approx(Drift.value(0.3), rel=0.03)
    assert row["low"] <= Drift.value(0.3) <= row["high"]


@pytest.mark.parametrize(("model", "cause"), [("ensemble", "1000 steps"), ("deep", "continuous actions")])
def test_a_network_that_does_not_suit_the_log_is_refused(model, cause):
    log = rleval.collect(fixed([0.5, 0.5]), "CartPole-v1", duration=22)
    with pytest.raises(rleval.InputError, match=cause):
        fqe(fixed([0.4, 0.6]), log, model=model)


def test_the_optimiser_reaches_the_least_squares_solution_of_each_member():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(2, 50, 3, generator=generator) * torch.tensor([1.0, 0.3, 5.0])
    outputs, layer = torch.randn(2, 50, 2, generator=generator), Dense(2, 3, 2, generator)
    optimiser = Soap(layer.parameters(), 0.05, 400)
    for _ in range(400):
        (layer(inputs) - outputs).square().mean().backward()
        optimiser.step()
    exact = torch.linalg.lstsq(torch.cat([inputs, torch.ones(2, 50, 1)], 2), outputs).solution
    assert layer.weights.detach().numpy() == pytest.approx(exact.numpy(), abs=0.01)


class Wear(gymnasium.Env):
    """While x is above 0, the wear rises by 1 with chance 0.06. Each step pays 2, less a fifth of it."""

    observation_space, action_space = Box(-100, 100, (2,)), Box(-3, 3, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.wear = self.np_random.uniform(0, 1), 0
        return np.array([self.x, 0], np.float32), {}

    def step(self, action):
        reward = 2 - self.wear / 5
        self.wear += int(self.x > 0 and self.np_random.random() < 0.06)
        self.x = 0.8 * self.x + 0.2 * action[0]
        return np.array([self.x, self.wear], np.float32), reward, False, False, {}


@pytest.mark.slow
def test_a_count_that_seldom_rises_does_so_in_the_ensemble_and_is_not_taken_for_plain_noise():
    log = rleval.collect(pushing(0.0, 1.0), Wear, duration=105, max_episode_steps=100)
    with pytest.raises(rleval.InputError, match="jumps now and then"):
        fqe(pushing(0.3), log, mode="greedy", model="dynamics")
    row, truth = fqe(pushing(0.3), log, mode="greedy"), sum(0.99**t * (2 - 0.06 * t / 5) for t in range(100))
    assert row["model"] == "ensemble"
    assert row["value"] == pytest.approx(truth, rel=0.1)
    assert row["low"] <= truth <= row["high"]


@pytest.mark.parametrize(
    ("value", "misfit", "is_doubted"),
    [(96, 0.05, True), (4, 0.05, True), (94, 0.05, False), (150, 0.005, False)],
)
def test_an_inexact_ensemble_is_not_believed_beyond_what_the_log_earned(value, misfit, is_doubted):
    fit = Fit("ensemble", value, np.zeros(101), np.arange(101), 101, 10_100, 1.0, 0.0, misfit)
    assert any(exploitation_doubts(fit, np.arange(101.0))) == is_doubted
