"""Logs whose observation is not the whole state, logs that only look so, and what is kept of a log."""

import gc
import weakref

import numpy as np
import pandas as pd
import pytest
from toys import fixed

import rleval
from rleval.config.ope import Estimation
from rleval.ope.estimation import studying
from rleval.ope.models.history import fading

EPISODES, LENGTH = 500, 10
SHAPE = (EPISODES, LENGTH)


def rate(chance):
    return fixed([1 - chance, chance])


def log_from(observations, actions, rewards, chances=None):
    """Arrays by episode and step. `chances` are those of action 1."""
    episode, step = np.indices(actions.shape).reshape(2, -1)
    columns = {"obs_0": observations, "action": actions.astype(int), "reward": rewards}
    if chances is not None:
        columns["action_prob"] = np.where(actions, chances, 1 - chances)
    flat = {name: np.broadcast_to(each, actions.shape).ravel() for name, each in columns.items()}
    return rleval.read_dataset(pd.DataFrame({"episode": episode, "truncated": step == step.max(), **flat}))


def contexts(generator, is_real, shape=SHAPE):
    return generator.random(shape) if is_real else generator.integers(3, size=shape)


def before(values):
    return np.c_[np.zeros(len(values)), values[:, :-1]]


def estimate(policy, log, **options):
    return rleval.estimate(policy, log, gamma=1, **options)


def holds(row, truth):
    return row["trusted"] and row["low"] <= truth <= row["high"]


def test_a_fading_mean_starts_anew_with_each_episode():
    found = fading(np.array([[8.0], [4], [2], [6], [1]]), np.array([0, 1, 2, 0, 1]), (0.0, 0.5))
    assert found.T.tolist() == [[0, 8, 4, 0, 6], [0, 4, 4, 0, 3]]


def repeats_do_not_pay(is_real=False):
    """Action 1 pays 1 unless it was also the last one, so a rate p earns p + 9 p (1 - p)."""
    generator = np.random.default_rng(0)
    actions = generator.random(SHAPE) < 0.3
    rewards = generator.normal(actions * (1 - before(actions)), 0.2)
    return log_from(contexts(generator, is_real), actions, rewards, 0.3)


def test_a_table_remembers_the_last_action_where_that_is_all_that_it_lacks():
    found = estimate(rate(0.8), repeats_do_not_pay()).loc["fqe"]
    assert found["model"] == "table with history"
    assert found["trusted"]
    # Three standard errors: 5.8 steps of an episode rest on 400 rewards. Without the history it is 5.8.
    assert found["value"] == pytest.approx(0.8 + 9 * 0.8 * 0.2, abs=0.2)


@pytest.mark.slow
def test_features_gain_the_history_too():
    found = estimate(rate(0.5), repeats_do_not_pay(is_real=True), estimators=["fqe"]).loc["fqe"]
    assert found["model"] == "linear with history"
    assert holds(found, 0.5 + 9 * 0.25)
    assert found["value"] == pytest.approx(2.75, abs=0.15)  # Without the history it is 5 x 0.73.


def tiring():
    """Action 1 pays 1, less a tenth for each earlier use. So a rate p earns 10 p - 4.5 p^2."""
    generator = np.random.default_rng(0)
    actions = generator.random(SHAPE) < 0.3
    rewards = generator.normal(actions * (1 - before(actions).cumsum(axis=1) / 10), 0.2)
    return log_from(contexts(generator, False), actions, rewards, 0.3)


def test_a_long_memory_is_trusted_only_near_the_log():
    log = tiring()
    near, far = (estimate(rate(chance), log) for chance in (0.45, 0.95))
    assert near.loc["fqe", "model"] == "linear with history"
    assert holds(near.loc["fqe"], 4.5 - 4.5 * 0.45**2)
    assert not far["trusted"].any()


def test_a_model_that_cannot_use_the_history_loses_its_trust_and_the_weights_keep_theirs():
    found = estimate(rate(0.4), tiring(), model="table")
    assert "not the whole state: earlier actions predict the reward" in found.loc["fqe", "reason"]
    assert holds(found.loc["wpdis"], 4 - 4.5 * 0.4**2)


def test_the_verdict_reaches_a_model_that_is_played():
    """A gust moves a cart. To a model it is plain noise, but the logger felt it coming."""
    generator = np.random.default_rng(0)
    gust = generator.choice([-1, 1], SHAPE)
    actions = generator.random(SHAPE) < 0.5 + 0.1 * gust
    place = generator.normal(size=(EPISODES, 1)) + before(gust + actions - 0.5).cumsum(axis=1)
    found = estimate(rate(0.5), log_from(place, actions, place, 0.5 + 0.1 * gust), estimators=["fqe"])
    assert found.loc["fqe", "model"] == "dynamics"
    assert "vary within a state, and predict the next observation" in found.loc["fqe", "reason"]


def treated(is_real=False, is_late=False, logged="true", is_lasting=False):
    """The logger treats the sick, whom the log does not mark. Treatment adds 0.2 a step."""
    generator = np.random.default_rng(0)
    sick = generator.random((EPISODES, 1 if is_lasting else LENGTH)) < 0.5
    chances = np.where(sick, 0.65, 0.35)
    actions = generator.random(SHAPE) < chances
    rewards = 1 + 0.2 * actions - (before(sick) if is_late else sick)
    return log_from(contexts(generator, is_real), actions, rewards, chances if logged == "true" else logged)


@pytest.mark.parametrize(
    ("kind", "harm"), [({}, 5), ({"is_late": True}, 4.5), ({"is_real": True}, 5)], ids=["now", "late", "real"]
)
def test_in_a_confounded_log_only_the_weights_are_trusted(kind, harm):
    found = estimate(rate(0.55), treated(**kind), model="linear" if "is_real" in kind else "auto")
    assert "The log is confounded" in found.loc["fqe", "reason"]
    assert holds(found[found["recommended"]].iloc[0], 10 + 2 * 0.55 - harm)


def test_fitted_probabilities_are_as_confounded_as_a_model():
    found = estimate(rate(0.55), treated(), behaviour="fit")
    assert found["reason"].str.contains("The log is confounded").all()


def test_a_confounded_bandit():
    found = estimate(rate(0.9), treated(), bandit=True)
    assert "The log is confounded" in found.loc["fqe", "reason"]
    assert holds(found.loc["wis"], 0.5 + 0.2 * 0.9)


@pytest.mark.parametrize("logged", [None, 0.5])
def test_a_lasting_confounder_shows_without_the_true_probabilities(logged):
    found = estimate(rate(0.55), treated(logged=logged, is_lasting=True))
    assert "may be confounded" in found.loc["fqe", "reason"]
    assert not found["trusted"].any()


@pytest.mark.parametrize("is_real", [False, True])
def test_several_honest_loggers_and_users_who_differ_only_in_reward_keep_the_plain_model(is_real):
    generator = np.random.default_rng(0)
    chances = generator.choice([0.2, 0.5, 0.8], (EPISODES, 1))
    actions = generator.random(SHAPE) < chances
    rewards = generator.normal(actions + generator.normal(0, 0.3, (EPISODES, 1)), 0.2)
    log = log_from(contexts(generator, is_real), actions, rewards, chances)
    found = estimate(rate(0.6), log, estimators=["fqe"], model="linear" if is_real else "auto").loc["fqe"]
    assert "history" not in found["model"]
    assert holds(found, 6)


def test_a_logger_that_learns_as_it_logs_is_not_confounded():
    generator, rows, clicks, shown = np.random.default_rng(0), [], np.ones(2), np.full(2, 2)
    for _ in range(4000):
        chance = np.clip(0.5 + 3 * np.diff(clicks / shown)[0], 0.1, 0.9)
        action = int(generator.random() < chance)
        reward = float(generator.random() < 0.4 + 0.1 * action)
        clicks[action], shown[action] = clicks[action] + reward, shown[action] + 1
        rows.append((0.0, action, reward, chance if action else 1 - chance))
    log = pd.DataFrame(rows, columns=["obs_0", "action", "reward", "action_prob"])
    assert holds(rleval.estimate(rate(0.5), log).loc["fqe"], 0.45)


class Echo:
    """Takes the action that the previous observation names, and at first 0."""

    def initial_state(self):
        return np.zeros(1)

    def __call__(self, observations, last):
        return np.c_[1 - last, last], observations.astype(float)


class Counts:
    """Takes action 1 at every fifth step."""

    def initial_state(self):
        return np.array(1)

    def __call__(self, observations, count):
        return np.eye(2)[(count % 5 == 0).astype(int)], count + 1


def sticky():
    """The observation repeats nine times in ten, and naming it pays 1."""
    generator = np.random.default_rng(0)
    seen = (generator.integers(2, size=(EPISODES, 1)) + (generator.random(SHAPE) < 0.1).cumsum(axis=1)) % 2
    actions = generator.random(SHAPE) < 0.5
    return log_from(seen.astype(float), actions, 1.0 * (actions == seen), 0.5)


def test_a_recurrent_target_is_followed_as_far_as_the_model_remembers():
    log = sticky()
    echo, counts = (
        estimate(rleval.load_policy(each, output="probs"), log, model="table").loc["fqe"]
        for each in (Echo(), Counts())
    )
    assert echo["model"] == "table with history"
    assert holds(echo, 0.5 + 9 * 0.9)
    assert "The target has a memory" in counts["reason"]


def models_in(log, **settings):
    with studying(rate(0.5), log, Estimation(**settings)) as study:
        study.find("reward")
        return weakref.ref(study._models(study._selection.log.rewards, study._encoding))


@pytest.mark.parametrize("behaviour", ["logged", "fit"])
def test_models_are_kept_for_as_long_as_the_dataset_and_no_longer(behaviour):
    log = sticky()
    whole, short = models_in(log, behaviour=behaviour), models_in(log, horizon=3)
    assert models_in(log, behaviour=behaviour)() is whole() is not None
    assert models_in(log, horizon=3)() is short() is not None
    steps, dataset = weakref.ref(whole().log.rewards), weakref.ref(log)
    del log
    gc.collect()
    assert (dataset(), whole(), short(), steps()) == (None,) * 4


@pytest.mark.parametrize("of", ["info.health", {"of": "info.health"}])
def test_fitted_probabilities_are_tested_against_the_quantity_that_is_estimated(of):
    generator = np.random.default_rng(0)
    sick = generator.random(4000) < 0.5
    chance = np.where(sick, 0.8, 0.2)
    given = generator.random(4000) < chance
    columns = {
        "action": given * 1,
        "action_prob": np.where(given, chance, 1 - chance),
        "reward": -1.0 * given,
    }
    log = pd.DataFrame({"obs": 0, **columns, "info.health": 1 - sick + 0.2 * given})
    row = rleval.estimate(rate(0.9), log, of=of, behaviour="fit", estimators=["wis"]).loc["wis"]
    assert (row["trusted"], "confounded" in row["reason"]) == (False, True)
