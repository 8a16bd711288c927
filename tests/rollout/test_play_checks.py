"""Policies and envs that are not what they seem. Each cause has its own message, and only that one."""

import itertools
import random
import time
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import (
    FrameStackObservation,
    MaxAndSkipObservation,
    NormalizeObservation,
    RecordEpisodeStatistics,
    TimeLimit,
)
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.vec_env import DummyVecEnv
from toys import BySeed, PaysAction, Scripted, fixed

import rleval
from rleval.config import GateConfig
from rleval.config.playing import Evaluation
from rleval.rollout import play
from rleval.runtime import notices
from rleval.runtime.randomness import global_state_kept
from rleval.verdict.match import Match

COIN = fixed([0.5, 0.5])
SIMULATOR = {"x": 0.0}


def told(policy, env, **options):
    """The result, and the one warning."""
    with pytest.warns(rleval.RlevalWarning) as seen:
        result = rleval.evaluate(policy, env, **{"duration": 30} | options)
    [message] = {str(each.message) for each in seen if each.category is rleval.RlevalWarning}
    return result, message


def lean(observations):
    return (observations[:, 2] + 0.3 * observations[:, 3] > 0).astype(int)


def as_output(actions, output):
    return actions if output == "actions" else np.eye(2)[actions]


def plans_ahead():
    queue = deque()

    def act(observations):
        if not queue:
            queue.extend([1, 1, 0])
        return np.full(len(observations), queue.popleft())

    return act


def repeats_its_action():
    calls, kept = itertools.count(), {}

    def act(observations):
        if next(calls) % 4 == 0 or len(kept["actions"]) != len(observations):
            kept["actions"] = lean(observations)
        return kept["actions"]

    return act


def smooths_what_it_sees():
    seen = deque(maxlen=3)

    def act(observations):
        seen.append(observations)
        return lean(np.mean([each for each in seen if each.shape == observations.shape], axis=0))

    return act


def follows_a_generator():
    plan = (step // 50 % 2 for step in itertools.count())
    return lambda observations: np.full(len(observations), next(plan))


@pytest.mark.parametrize("output", ["probs", "logits", "actions"])
@pytest.mark.parametrize("make", [plans_ahead, repeats_its_action, smooths_what_it_sees])
def test_a_hidden_memory_is_noticed_whatever_the_output(make, output):
    act = make()
    policy = rleval.load_policy(lambda batch: as_output(act(batch), output), output=output)
    with pytest.raises(rleval.InputError, match=r"has a hidden memory.*initial_state.*envs_per_worker: 1"):
        rleval.evaluate(policy, "CartPole-v1")


def test_played_alone_a_policy_is_questioned_only_after_its_last_episode():
    policy = rleval.load_policy(plans_ahead(), output="actions")
    result, message = told(policy, lambda: BySeed([[0] * 3, [0] * 6]), duration=60, envs_per_worker=1)
    assert "hidden memory" in message
    assert {tuple(each.actions[:3]) for each in result.dataset} == {(1, 1, 0)}


def test_a_memory_that_cannot_be_looked_into_plays_alone():
    policy = rleval.load_policy(follows_a_generator(), output="actions")
    _, message = told(policy, lambda: BySeed([[0] * 60, [1] * 60]))
    assert "a hidden memory or draws" in message
    assert "one at a time" in message


@pytest.mark.parametrize("duration", [3, 6])
def test_a_hidden_memory_with_a_row_for_each_env_is_named_when_the_batch_changes(duration):
    class Filtered:
        output, last = "gaussian", 0.0

        def __call__(self, observations):
            self.last = 0.8 * self.last + 0.2 * observations[:, :1]
            return self.last, 0.1

    with pytest.raises(rleval.InputError, match="hidden memory"):
        rleval.evaluate(Filtered, "Pendulum-v1", duration=duration, envs_per_worker=4, block_size=6)


def test_a_policy_that_draws_its_own_logits_has_no_memory():
    draws = np.random.default_rng(0)
    policy = rleval.load_policy(lambda batch: draws.normal(size=(len(batch), 2)), output="logits")
    _, message = told(policy, "CartPole-v1")
    assert "draws its own random numbers" in message
    assert "one at a time" not in message


def test_a_policy_that_answers_all_rows_from_the_first_gets_one_at_a_time():
    careless = rleval.load_policy(lambda batch: np.repeat(lean(batch[:1]), len(batch)), output="actions")
    env = {"id": "CartPole-v1", "max_episode_steps": 60}
    result, message = told(careless, env)
    right = rleval.evaluate(rleval.load_policy(lean, output="actions"), env, duration=30)
    assert "depends on the others in its batch" in message
    assert result.dataset.digest == right.dataset.digest


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (plans_ahead, "hidden memory"),
        (repeats_its_action, "hidden memory"),
        (lambda: lambda batch: np.repeat(lean(batch[:1]), len(batch)), "the others in its batch"),
    ],
)
def test_no_estimate_is_trusted_for_such_a_policy(make, words):
    act, log = make(), rleval.collect(COIN, "CartPole-v1", duration=50)
    policy = rleval.load_policy(lambda batch: 0.45 + 0.1 * np.eye(2)[act(batch)], output="probs")
    with pytest.warns(rleval.RlevalWarning, match=words):
        table = rleval.estimate(policy, log, estimators=["wis", "wpdis"])
    assert (table["trusted"].any(), table["reason"].str.contains(words).all()) == (False, True)


def test_a_cache_a_counter_and_a_shift_of_all_logits_are_no_fault():
    cache, calls = {}, []

    def model(batch):
        calls.append(len(batch))
        logits = np.array([cache.setdefault(row.tobytes(), row[2:] * 9) for row in batch])
        return logits - logits.max()

    assert len(rleval.evaluate(rleval.load_policy(model, output="logits"), "CartPole-v1").episodes) == 100


class Lottery(Scripted):
    """Pays a draw at each of three steps."""

    def reward(self, action):
        return self.np_random.random()


class SharesASimulator(BySeed):
    def __init__(self):
        super().__init__([[0] * 3] * 2)

    def reset(self, *, seed=None, options=None):
        SIMULATOR["x"] = 0.0
        return np.array([seed % 2], np.float32), super().reset(seed=seed)[1]

    def reward(self, action):
        SIMULATOR["x"] += 1
        return SIMULATOR["x"]


@pytest.mark.parametrize("options", [{}, {"keep": []}, {"workers": 2}, {"duration": 90, "unit": "timesteps"}])
def test_instances_that_share_a_simulator_give_what_one_env_does(options):
    result, message = told(COIN, SharesASimulator, **options)
    assert "share state" in message
    assert "envs_per_worker: 1" in message
    assert "seed" not in message
    assert list(result.episodes["return"]) == [1 + 2 + 3] * 30


def test_a_shared_simulator_that_fails_side_by_side_names_the_setting():
    class Strict(SharesASimulator):
        def reward(self, action):
            return [0, 1, 2, 3][int(super().reward(action))]

    class OnlyOne(Scripted):
        is_open = False

        def __init__(self):
            assert not OnlyOne.is_open
            super().__init__()
            OnlyOne.is_open = True

        def close(self):
            OnlyOne.is_open = False

    for env in (Strict, OnlyOne):
        with pytest.raises(rleval.RlevalError, match="share a simulator, set `envs_per_worker: 1`"):
            rleval.evaluate(COIN, env)


def test_one_env_at_a_time_shares_nothing():
    assert {*rleval.evaluate(COIN, SharesASimulator, envs_per_worker=1).episodes["return"]} == {6}


def test_a_goal_on_the_class_shows_only_at_the_end_of_a_long_episode():
    class Seeker(Scripted):
        def __init__(self):
            super().__init__([0] * 150)

        def reset(self, *, seed=None, options=None):
            Seeker.goal = seed
            return super().reset(seed=seed)

        def reward(self, action):
            return Seeker.goal * (self.t == 150)

    episodes = told(COIN, Seeker, duration=60)[0].episodes
    assert list(episodes["return"]) == list(episodes["seed"])


@pytest.mark.parametrize("seed", range(6))
def test_a_shared_bit_of_context_is_noticed_in_episodes_of_one_step(seed):
    class Bandit(Scripted):
        def reset(self, *, seed=None, options=None):
            Bandit.context, self.rewards = seed // 7 % 2, [0]
            return super().reset(seed=seed)

        def reward(self, action):
            return Bandit.context

    result, message = told(COIN, Bandit, seed=seed)
    assert "share state" in message
    assert list(result.episodes["return"]) == list(result.episodes["seed"] // 7 % 2)


def test_an_env_that_seeds_the_global_generator_gets_the_episodes_of_its_seeds():
    class Legacy(Scripted):
        def reset(self, *, seed=None, options=None):
            random.seed(seed)
            return super().reset(seed=seed)

        def reward(self, action):
            return random.random() * (self.t == 1)

    result, message = told(COIN, Legacy, seeds=[5, 6, 7], duration=3)
    assert "share state" in message
    assert list(result.episodes["return"]) == [random.Random(seed).random() for seed in (5, 6, 7)]


def test_a_hook_with_a_tally_is_not_shown_the_episodes_twice():
    class Tally:
        ends = 0

        def on_episode_end(self, episode):
            self.ends += 1

        def on_result(self, result):
            return {"ends": self.ends}

    with pytest.raises(rleval.InputError, match=r"share state.*Set `envs_per_worker: 1`"):
        rleval.evaluate(COIN, SharesASimulator, hooks=[Tally])


def test_the_later_episodes_of_a_gate_are_checked_too():
    settings = Evaluation(env=SharesASimulator, duration=4)
    with pytest.warns(rleval.RlevalWarning, match="share state"):
        later = play(COIN, settings, first=4)
    assert {*later.episodes["return"]} == {6}


class DropsTheSeed(Lottery):
    def reset(self, *, seed=None, options=None):
        return super().reset()


class FlipsAGlobalCoin(Scripted):
    def __init__(self):
        super().__init__([0])

    def reward(self, action):
        return random.getrandbits(1)


class SeedsItselfOnce(Scripted):
    def __init__(self):
        super().__init__()
        self.draws = np.random.default_rng(0)

    def reward(self, action):
        return self.draws.random()


class FixesTheSeed(Lottery):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=42)


class FixesTheGlobalSeed(Scripted):
    def reset(self, *, seed=None, options=None):
        random.seed(42)
        self.rewards = [random.random()]
        return super().reset(seed=seed)


class BuiltAtRandom(Lottery):
    def __init__(self):
        super().__init__()
        self.bonus = np.random.default_rng().random()

    def reward(self, action):
        return super().reward(action) + self.bonus


class Wears(Lottery):
    wear = 0

    def reward(self, action):
        self.wear += 1
        return super().reward(action) - self.wear


class ReadsOn(Scripted):
    row = -1

    def reset(self, *, seed=None, options=None):
        self.row += 1
        self.rewards = [self.row]
        return super().reset(seed=seed)


class CountsOnTheClass(Lottery):
    resets = 0

    def reset(self, *, seed=None, options=None):
        CountsOnTheClass.resets += 1
        return super().reset(seed=seed)

    def reward(self, action):
        return super().reward(action) + CountsOnTheClass.resets


@pytest.mark.parametrize(
    ("env", "words", "counts"),
    [
        (DropsTheSeed, "ignores its seed: the same seed and actions gave another episode", 30),
        (
            SeedsItselfOnce,
            "ignores its seed: every new instance starts the generator `SeedsItselfOnce.draws`",
            1,
        ),
        (FixesTheSeed, "overrides its seed: every reset puts the generator `FixesTheSeed.np_random`", 1),
        (FixesTheGlobalSeed, "overrides its seed: every reset puts the generator `random`", 1),
        (BuiltAtRandom, "is built at random", 30),
        (Wears, "keeps state from one episode to the next: an episode goes otherwise", 30),
        (ReadsOn, "its seed makes no difference", 1),
        (CountsOnTheClass, "outside its instance (test_play_checks.CountsOnTheClass.resets)", 30),
        (lambda: NormalizeObservation(Lottery()), "NormalizeObservation of", 30),
        (Scripted, "All the episodes are the same", 1),
    ],
)
def test_each_cause_has_its_own_message(env, words, counts):
    result, message = told(COIN, env)
    assert words in message
    assert ("ignores its seed" in message) == ("ignores its seed" in words)
    assert (len(result.episodes), *result.summary["n"].unique()) == (30, counts)


def test_luck_of_one_bit_from_outside_the_seed_is_noticed():
    random.seed(0)
    assert "ignores its seed" in told(COIN, FlipsAGlobalCoin)[1]


def test_blocks_that_repeat_one_series_count_each_episode_once():
    result, _ = told(COIN, SeedsItselfOnce, block_size=10, envs_per_worker=1)
    draws = np.random.default_rng(0).random((10, 3)).sum(axis=1)
    assert result.summary.loc["return", ["mean", "n"]].tolist() == pytest.approx([draws.mean(), 10])


def test_a_fixed_seed_is_noticed_where_sampled_actions_hide_it():
    class Pinned(gymnasium.Wrapper):
        def reset(self, *, seed=None, options=None):
            return self.env.reset(seed=1)

    _, message = told(COIN, lambda: Pinned(gymnasium.make("CartPole-v1")), mode="sample")
    assert "overrides its seed" in message


@pytest.mark.parametrize(("env", "luck"), [(PaysAction, "seeded"), (FixesTheSeed, "repeated")])
def test_evaluations_in_other_threads_neither_fake_a_fixed_seed_nor_hide_one(env, luck):
    class GivesWay(gymnasium.Wrapper):
        def reset(self, **options):
            time.sleep(0.001)
            return self.env.reset(**options)

    def evaluated(_):
        with notices.gather():
            return rleval.evaluate(COIN, lambda: GivesWay(env()), duration=3).dataset.origin.luck

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(evaluated, range(60))) == {luck}
        with global_state_kept():  # As a trainer of the user's does, which may wait for an evaluation.
            assert threads.submit(evaluated, 0).result(60) == luck


def test_a_normaliser_says_what_it_lacks_and_a_frozen_one_is_quiet():
    def frozen():
        env = NormalizeObservation(gymnasium.make("CartPole-v1"))
        env.update_running_mean = False
        return env

    _, message = told(COIN, {"id": "CartPole-v1", "wrappers": ["gymnasium.wrappers:NormalizeObservation"]})
    assert "learns its statistics as it goes" in message
    assert "trained with" in message
    assert rleval.evaluate(COIN, frozen).summary.loc["return", "n"] == 100


def test_a_hook_that_changes_the_env_is_no_fault_of_the_env():
    class Heavier:
        def on_episode_start(self, episode):
            episode.env.unwrapped.gravity = 9.8 + episode.index % 3 + 1

    assert len(rleval.evaluate(COIN, "CartPole-v1", hooks=[Heavier], duration=12).episodes) == 12


@pytest.mark.parametrize("keep", [[], ["observations"]])
def test_equal_episodes_count_as_one_also_when_stored(keep, tmp_path):
    env = {"id": "FrozenLake-v1", "kwargs": {"is_slippery": False}}
    route = np.array([1, 0, 0, 0, 1, 0, 0, 0, 2, 1, 0, 0, 0, 2, 2, 0])
    result, _ = told(rleval.load_policy(lambda cells: route[cells], output="actions"), env, keep=keep)
    with pytest.warns(rleval.RlevalWarning, match="count as one"):
        stored = rleval.measure(result.dataset.save(tmp_path / "d"))
    for each in (result, stored):  # Wilson's lower end for one success in one is 1 / (1 + 1.96^2).
        assert each.summary.loc["return", ["mean", "low", "n"]].tolist() == pytest.approx(
            [1, 0.2065, 1], abs=1e-4
        )


def test_equal_returns_from_other_starts_are_independent():
    result = rleval.evaluate(fixed([0, 0, 1.0]), "MountainCar-v0", duration=10, keep=[])
    assert result.summary.loc["return", ["std", "n"]].tolist() == [0, 10]


def test_one_luck_gives_no_verdict_and_no_luck_an_exact_one():
    class Paid(FixesTheSeed):
        def reward(self, action):
            return super().reward(action) + action

    for env, outcome in ((Paid, "inconclusive"), (PaysAction, "better")):
        one, zero = (told(fixed(probs), env)[0] for probs in ([0, 1.0], [1.0, 0]))
        verdict = rleval.compare(one, zero)
        with pytest.warns(rleval.RlevalWarning, match="count as one"):
            match = Match(
                fixed([0, 1.0]), fixed([1.0, 0]), Evaluation(env=env), GateConfig(max_episodes=20), seed=0
            ).decide()
        for each in (verdict.row(), match.verdicts[0]):
            assert (each["outcome"], each["n"], each["difference"]) == (outcome, 1, pytest.approx(3))


class Slips(Scripted):
    """A fixed layout, and a rare slip that comes from the seed."""

    def reset(self, *, seed=None, options=None):
        self.layout = np.random.default_rng(42)
        self.rewards = [self.layout.random()]
        return super().reset(seed=seed)

    def reward(self, action):
        return super().reward(action) - (self.np_random.random() < 0.1)


def test_a_fixed_layout_beside_seeded_luck_is_no_fault():
    assert rleval.evaluate(COIN, Slips).summary.loc["return", "n"] == 100


def test_a_fixed_seed_is_noticed_in_blocks_of_one_episode():
    assert "overrides its seed" in told(COIN, FixesTheSeed, duration=3, block_size=1)[1]


def test_under_one_luck_drawn_actions_still_count_and_keep_their_weights():
    class Paid(FixesTheSeed):
        def reward(self, action):
            return action

    one, other = (told(fixed([1 - p, p]), Paid, mode="sample", duration=200)[0] for p in (0.9, 0.7))
    verdict = rleval.compare(one, other)
    assert (verdict.outcome, verdict.n, verdict.difference) == ("better", 200, pytest.approx(0.6, abs=0.15))


def test_copies_widen_a_verdict_and_do_not_move_it():
    class Paid(SeedsItselfOnce):
        def reward(self, action):
            return action * (super().reward(action) < 0.5)

    one, other = (told(fixed(each), Paid, block_size=10, envs_per_worker=1)[0] for each in ([0, 1], [1, 0]))
    wins = np.random.default_rng(0).random((10, 3)) < 0.5
    verdict = rleval.compare(one.episodes, other.episodes)
    assert (verdict.difference, verdict.n) == (pytest.approx(wins.sum() / 10), len(np.unique(wins, axis=0)))


def test_shared_state_that_shows_only_in_the_success():
    class Judged(SharesASimulator):
        def step(self, action):
            observation, _, *flags, _ = super().step(action)
            return observation, 0, *flags, {"is_success": SIMULATOR["x"] == 3}

    assert told(COIN, Judged)[0].summary.loc["success", "mean"] == 1


@pytest.mark.parametrize("first_only", [False, True])
def test_a_vector_env_whose_rounds_are_all_the_same_counts_one_round(first_only):
    class Pinned(SyncVectorEnv):
        def reset(self, *, seed=None, options=None):
            is_later, self.was_reset = hasattr(self, "was_reset"), True
            return super().reset(seed=None if first_only and is_later else 0)

    name = f"Pinned{first_only}-v0"
    gymnasium.register(name, vector_entry_point=lambda num_envs: Pinned([Lottery] * num_envs))
    result, message = told(COIN, {"id": name, "vectorized": "native"}, duration=20, envs_per_worker=4)
    assert ("whatever it is given" in message, result.summary.loc["return", "n"]) == (True, 4)


CLEAN = ["CartPole-v1", "Acrobot-v1", "FrozenLake-v1", "Blackjack-v1", "Taxi-v4"]


@given(st.sampled_from(CLEAN), st.integers(0, 999), st.integers(1, 9), st.booleans())
def test_clean_envs_are_quiet(name, seed, duration, is_wrapped):
    def env():
        made = gymnasium.make(name, max_episode_steps=20)
        return FrameStackObservation(RecordEpisodeStatistics(made), 2) if is_wrapped else made

    count = env().action_space.n
    with warnings.catch_warnings():
        warnings.simplefilter("error", rleval.RlevalWarning)
        result = rleval.evaluate(fixed([1 / count] * count), env, duration=duration, seed=seed, mode="sample")
    assert result.summary.loc["return", "n"] == duration


def test_a_walker_plays_the_episode_of_its_seed_on_a_used_instance_too():
    policy = fixed(([0.0] * 4, [1.0] * 4), "gaussian")
    log = rleval.collect(policy, "BipedalWalker-v3", duration=8, max_episode_steps=60, envs_per_worker=1)
    for episode in log:
        new = gymnasium.make("BipedalWalker-v3")
        new.reset(seed=episode.seed)
        assert [new.step(action)[1] for action in episode.actions] == episode.rewards.tolist()


def returning(reorder):
    class Malformed(Scripted):
        def step(self, action):
            return reorder(*super().step(action))

    return Malformed


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: RecordEpisodeStatistics(TimeLimit(env, 9))])
@pytest.mark.parametrize(
    ("reorder", "words"),
    [
        (lambda o, r, d, t, i: (o, r, d, {"cost": 1}, False), "in the place of `truncated`"),
        (lambda o, r, d, t, i: (o, d, 0.5, t, i), "in the place of `terminated`"),
        (lambda o, r, d, t, i: (r, np.zeros(2), d, t, i), "must be one number"),
        (lambda o, r, d, t, i: (o, r, d, i), "step returned 4 values.*old interface"),
        (lambda o, r, d, t, i: (o, r, 0.0, d, t, i), "step returned over 5 values"),
    ],
)
def test_a_malformed_step_names_the_order(reorder, words, wrap):
    with pytest.raises(rleval.InputError, match=words) as caught:
        rleval.evaluate(COIN, lambda: wrap(returning(reorder)()), duration=2)
    assert "(observation, reward, terminated, truncated, info)" in str(caught.value)


def test_a_step_that_returns_nothing():
    with pytest.raises(rleval.InputError, match="step returned None"):
        rleval.evaluate(COIN, returning(lambda *_: None))


def test_a_slip_within_the_envs_own_step_is_not_taken_for_its_result():
    class Buggy(Scripted):
        def step(self, action):
            a, b, c, d, e = (1, 2, 3)
            return a, b, c, d, e

    with pytest.raises(rleval.RlevalError, match="step 0: ValueError: not enough values"):
        rleval.evaluate(COIN, Buggy, retries=0)


def test_flags_may_be_numbers():
    env = returning(lambda o, r, d, t, i: (o, r, float(d), np.array([0]), None))
    assert rleval.evaluate(COIN, env, duration=1).episodes["length"].item() == 3


def test_a_reset_of_the_old_interface_says_so():
    class Old(Scripted):
        def reset(self):
            return np.zeros(1)

    class Bare(Scripted):
        def reset(self, *, seed=None, options=None):
            return np.zeros(1)

    with pytest.raises(rleval.InputError, match=r"must be reset\(self, \*, seed=None"):
        rleval.evaluate(COIN, Old)
    with pytest.raises(rleval.InputError, match="old interface"):
        rleval.evaluate(COIN, Bare)


class Batched(gymnasium.Env):
    action_space = Discrete(2)

    def __init__(self, shape, **stated):
        self.observation_space = Box(-1, 1, shape)
        vars(self).update(stated)

    def reset(self, *, seed=None, options=None):
        return torch.zeros(8, 3), {}

    def step(self, action):
        return torch.zeros(8, 3), torch.ones(8), torch.zeros(8, dtype=bool), torch.zeros(8, dtype=bool), {}


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (lambda: Batched((3,)), "8 observations at once, in a torch tensor"),
        (lambda: Batched((8, 3), num_envs=8), "8 observations at once, in a torch tensor"),
        (lambda: Batched((8, 3)), "`terminated` for 8 envs at once, in a torch tensor"),
        (lambda: gymnasium.make_vec("CartPole-v1", 4), "a vector env of 4"),
        (lambda: DummyVecEnv([Scripted] * 2), "a vector env of 2"),
    ],
)
def test_a_batched_env_is_told_what_it_is_and_what_to_do(env, words):
    with pytest.raises(rleval.InputError, match=rf"{words}.*already batched.*vectorized: native"):
        rleval.evaluate(COIN, env)


class Repeat(gymnasium.Wrapper):
    def __init__(self, env, times, warm_up=0):
        super().__init__(env)
        self.times, self.warm_up = times, warm_up

    def reset(self, **options):
        result = self.env.reset(**options)
        for _ in range(self.warm_up):
            self.env.step(1)
        return result

    def step(self, action):
        for _ in range(self.np_random.choice(self.times)):
            result = self.env.step(action)
            if result[3]:
                break
        return result


def car(limit):
    return gymnasium.make("MountainCar-v0", max_episode_steps=limit)


@pytest.mark.parametrize(
    ("env", "steps"),
    [
        (lambda: MaxAndSkipObservation(car(100), 4), 25),
        (lambda: Repeat(car(100), [3]), 34),
        (lambda: Repeat(Repeat(car(100), [2], warm_up=20), [4]), 10),
        (lambda: TimeLimit(Repeat(car(100), [2]), 30), 30),
    ],
)
def test_a_limit_inside_a_frame_skip_counts_in_the_agents_steps(env, steps):
    uniform = fixed([1 / 3] * 3)
    log = rleval.collect(uniform, env, duration=12)
    assert {log.origin.max_episode_steps, *log.episodes["length"]} == {steps}
    for known in ({}, {"env": env}):
        assert rleval.estimate(uniform, log, gamma=1, estimators=["wis"], **known).horizon.item() == steps


def test_a_skip_that_varies_states_no_limit():
    log = rleval.collect(fixed([1 / 3] * 3), lambda: Repeat(car(100), [2, 3, 4]), duration=5)
    assert log.origin.max_episode_steps is None
