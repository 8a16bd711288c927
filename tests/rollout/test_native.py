"""Gymnasium's SyncVectorEnv resets sub-env k with seed + k, so lock-step on those seeds is the reference."""

import random
import time
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from test_rollouts import Counter, NanObservation
from toys import BySeed, Endless, PaysAction, Scripted, fixed, same

import rleval
from rleval.config import EnvConfig
from rleval.rollout.replay import replay
from rleval.rollout.vector import buffer as batch_buffer

COIN = fixed([0.5, 0.5])
CARTPOLE = {"id": "CartPole-v1", "vectorized": "native"}
in_each_mode = pytest.mark.parametrize("mode", list(AutoresetMode))


def native(make_env, mode=AutoresetMode.NEXT_STEP, kind=SyncVectorEnv, **settings):
    def entry_point(num_envs):
        return kind([make_env] * num_envs, copy=False, autoreset_mode=mode)

    return {"id": EnvSpec("Toy-v0", vector_entry_point=entry_point), "vectorized": "native", **settings}


class Uneven(Scripted):
    """Lasts 1, 4 or 9 steps by its seed, and 2 after a reset with none. It refuses a masked action."""

    observation_space = Dict([("of", Discrete(10)), ("at", Box(0, 99, (1,)))])

    def __init__(self):
        super().__init__(action_space=Discrete(3, start=5))

    def reset(self, *, seed=None, options=None):
        self.rewards = [0] * (2 if seed is None else (1, 4, 9)[seed % 3])
        return super().reset(seed=seed)[0], {"level": len(self.rewards)}

    def observe(self):
        return {"at": np.array([self.t], np.float32), "of": len(self.rewards)}

    def step(self, action):
        assert self.t < 2 or action - 5 != self.t % 3
        observation, _, terminated, truncated, _ = super().step(action)
        info = (
            {"action_mask": np.arange(3) != self.t % 3, "nested": {"at": np.int64(self.t)}}
            if self.t > 1
            else {}
        )
        if terminated:
            info["score"] = np.float32(self.t)
        return observation, float(action), terminated, truncated, info


@in_each_mode
@pytest.mark.parametrize("tape_bytes", [300, 2**20])
def test_episodes_are_those_of_single_envs(mode, tape_bytes, monkeypatch):
    monkeypatch.setattr(batch_buffer, "MEMORY_BYTES", tape_bytes)
    policy = fixed([0.2, 0.3, 0.5])
    played = rleval.evaluate(policy, native(Uneven, mode), duration=7).dataset
    alone = rleval.evaluate(policy, Uneven, seeds=[played[0].seed + k for k in range(7)]).dataset
    for ours, theirs in zip(played, alone, strict=True):
        for name in ("observations", "actions", "rewards", "action_logp", "infos", "terminated", "truncated"):
            assert same(getattr(ours, name), getattr(theirs, name)), name
        assert ours.reset_info == theirs.reset_info
        if theirs.action_masks is not None:
            assert same(ours.action_masks, theirs.action_masks)


@in_each_mode
def test_short_episodes_are_not_favoured(mode):
    lengths = rleval.collect(fixed([0.2, 0.3, 0.5]), native(Uneven, mode), duration=30, envs_per_worker=6)
    assert lengths.episodes["length"].value_counts().to_dict() == {1: 10, 4: 10, 9: 10}


def test_cartpole_follows_its_physics_and_its_own_time_limit():
    policy = rleval.load_policy(lambda batch: batch[:, 2] + 0.2 * batch[:, 3] > 0, output="actions")
    played = rleval.collect(policy, CARTPOLE, duration=12, epsilon=0.7, max_episode_steps=40)
    assert {*played.episodes["truncated"]} == {True, False}
    env = gymnasium.make("CartPole-v1", max_episode_steps=40)
    for episode in played:
        env.reset(seed=0)
        env.unwrapped.state = episode.observations[0].astype(float)
        seen, rewards, terminated, truncated, _ = zip(*map(env.step, episode.actions), strict=True)
        assert np.allclose(seen, episode.observations[1:], atol=1e-4)
        assert (sum(rewards), terminated[-1], truncated[-1]) == (
            len(episode),
            episode.terminated,
            episode.truncated,
        )
        assert np.exp(episode.action_logp).round(9).tolist() == [
            0.65 if action == (row[2] + 0.2 * row[3] > 0) else 0.35
            for row, action in zip(episode.observations, episode.actions, strict=False)
        ]


def test_an_env_with_no_limit_of_its_own_is_cut():
    episodes = rleval.evaluate(COIN, native(Endless, max_episode_steps=5), duration=2).episodes
    assert episodes[["length", "truncated", "terminated"]].to_numpy().tolist() == [[5, True, False]] * 2


def test_two_policies_meet_the_same_starts_and_are_paired():
    one, other = (rleval.evaluate(fixed(probs), CARTPOLE, duration=40) for probs in ([1, 0], [0, 1]))
    starts = [[episode.observations[0].tolist() for episode in each.dataset] for each in (one, other)]
    assert starts[0] == starts[1]
    assert len({*map(tuple, starts[0])}) == 40
    by_place = rleval.compare(one.episodes["return"].to_numpy(), other.episodes["return"].to_numpy())
    assert rleval.compare(one, other) == by_place
    with pytest.raises(rleval.InputError, match="cannot be paired"):
        rleval.compare(one, rleval.evaluate(fixed([0, 1]), "CartPole-v1", duration=40))


def test_timesteps_gives_whole_episodes_and_the_log_can_be_estimated():
    played = rleval.collect(COIN, CARTPOLE, duration=1500, unit="timesteps")
    assert played.steps - len(played[-1]) < 1500 <= played.steps
    value = rleval.estimate(COIN, played, env=CARTPOLE, gamma=1, estimators=["is"]).loc["is", "value"]
    assert value == pytest.approx(played.steps / len(played))


def test_clipped_gaussian_actions_have_a_ratio_of_one_on_their_own_log():
    policy = fixed(([0.9], [0.5]), "gaussian")
    env = native(partial(PaysAction, action_space=Box(0, 1, (1,))))
    played = rleval.collect(policy, env, duration=40)
    assert all((each.point_mass == np.isin(each.actions[:, 0], (0, 1))).all() for each in played)
    value = rleval.estimate(policy, played, gamma=1, estimators=["is"]).loc["is", "value"]
    assert value == pytest.approx(played.episodes["return"].mean())


def test_a_recurrent_state_follows_its_own_episode():
    class Counted(Scripted):
        def reset(self, *, seed=None, options=None):
            self.rewards = [1] * (2 + 2 * ((seed or 0) % 2))
            return super().reset(seed=seed)

    played = rleval.collect(Counter, native(partial(Counted, action_space=Discrete(9))), duration=4)
    assert sorted(each.actions.tolist() for each in played) == [[0, 1], [0, 1], [0, 1, 2, 3], [0, 1, 2, 3]]


def test_a_mask_from_the_sub_envs_method_is_obeyed():
    class ByMethod(PaysAction):
        def action_masks(self):
            return [0, 1, 1]

    env = native(partial(ByMethod, action_space=Discrete(3)))
    assert list(rleval.evaluate(fixed([0.6, 0.3, 0.1]), env, duration=2).episodes["return"]) == [3, 3]


def test_hooks_see_each_step_but_no_env():
    class Trace:
        def on_episode_start(self, episode):
            episode.user_data["seen"] = [float(episode.observation[0])]

        def on_episode_step(self, episode):
            episode.user_data["seen"] += [float(episode.observation[0]), episode.reward, episode.terminated]

        def on_episode_end(self, episode):
            episode.metrics["right"] = episode.user_data["seen"] == [0, 1, 5, False, 2, 7, True]

    class Peeks:
        def on_episode_end(self, episode):
            episode.metrics["t"] = getattr(episode.env, "t", 0)

    env = native(partial(Scripted, [5, 7]))
    assert rleval.evaluate(COIN, env, duration=3, hooks=[Trace], keep=[]).summary.loc["right", "mean"] == 1
    with pytest.raises(rleval.InputError, match="no env of its own"):
        rleval.evaluate(COIN, env, duration=3, hooks=[Peeks])


@pytest.mark.parametrize("what", ["reward", "observation"])
def test_nan_names_the_episode_and_the_step(what):
    made = iter(range(99))

    class Third(NanObservation):
        def __init__(self):
            self.is_third = next(made) == 2
            super().__init__([1, np.nan if self.is_third and what == "reward" else 1, 1])

        def observe(self):
            return np.array([np.nan if self.is_third and self.t == 2 and what == "observation" else 0])

    with pytest.raises(rleval.RlevalError, match=rf"Episode 2 \(seed \d+\), step 1: the {what} .*NaN"):
        rleval.evaluate(COIN, native(Third), duration=4, block_size=4, retries=0)


@pytest.mark.parametrize("env", ["CartPole-v1", CARTPOLE])
def test_a_policy_that_draws_its_own_actions_gets_a_warning(env):
    draws = np.random.default_rng(0)
    policy = rleval.load_policy(lambda batch: draws.integers(2, size=len(batch)), output="actions")
    with pytest.warns(rleval.RlevalWarning, match="gave other actions for the same observations"):
        rleval.evaluate(policy, env, duration=2)


def test_a_vector_env_that_ignores_its_seed_gets_a_warning():
    class Unseeded(Scripted):
        def reward(self, action):
            return random.random()

    with pytest.warns(rleval.RlevalWarning, match="ignores its seed"):
        rleval.evaluate(COIN, native(Unseeded), duration=2)


class SeedsAllAlike(SyncVectorEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=[seed] * self.num_envs)


def test_sub_envs_that_all_have_the_same_luck_are_refused_unless_luck_plays_no_part():
    class Lottery(Scripted):
        def reward(self, action):
            return self.np_random.random()

    for make_env in (Lottery, partial(gymnasium.make, "CartPole-v1")):
        with pytest.raises(rleval.InputError, match="all its sub-envs the same luck"):
            rleval.collect(COIN, native(make_env, kind=SeedsAllAlike), duration=10)
    assert rleval.collect(COIN, native(PaysAction, kind=SeedsAllAlike), duration=10).steps == 30
    assert rleval.collect(COIN, native(Lottery), duration=10).episodes["return"].nunique() == 10


class ResetsAll(SyncVectorEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class HidesTheEnd(SyncVectorEnv):
    def step(self, actions):
        return (*super().step(actions)[:4], {})


class Silent(SyncVectorEnv):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.metadata = {}


@pytest.mark.filterwarnings("ignore:.*missing AutoresetMode")
@pytest.mark.parametrize(
    ("kind", "mode", "message"),
    [
        (ResetsAll, AutoresetMode.DISABLED, "also changed envs that the mask leaves out"),
        (HidesTheEnd, AutoresetMode.SAME_STEP, "must have `final_obs`"),
        (Silent, AutoresetMode.NEXT_STEP, "must say when it resets"),
    ],
)
def test_a_vector_env_that_would_spoil_episodes_is_refused(kind, mode, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.evaluate(fixed([0.2, 0.3, 0.5]), native(Uneven, mode, kind), duration=3)


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (
            CARTPOLE | {"id": "Pendulum-v1"},
            {},
            "env.vectorized: .*`vector_entry_point`, and Pendulum-v1 is not",
        ),
        (CARTPOLE | {"wrappers": ["gymnasium.wrappers:NormalizeReward"]}, {}, "env.vectorized: .*`wrappers`"),
        (CARTPOLE, {"seeds": [1, 2]}, "seeds: .*no episode has a seed of its own"),
        (CARTPOLE, {"variants": {"other": {"id": BySeed}}}, "Variant 'other': env.vectorized: "),
    ],
)
def test_what_cannot_be_right_is_refused(env, options, message):
    with pytest.raises(rleval.InputError, match=message):
        rleval.evaluate(COIN, env, **options)


def test_an_episode_cannot_be_replayed_alone():
    played = rleval.collect(COIN, CARTPOLE, duration=2)
    with pytest.raises(rleval.InputError, match="cannot be played again alone"):
        replay(played[1], EnvConfig.parse(played.origin.env))


@pytest.mark.slow
def test_workers_change_no_bit_and_a_hung_round_hits_the_timeout():
    class Hangs(Scripted):
        def step(self, action):
            time.sleep(600)

    one, two = (rleval.collect(COIN, CARTPOLE, duration=3000, workers=workers) for workers in (1, 2))
    assert one.digest == two.digest
    with pytest.raises(rleval.RlevalError, match="over the episode_timeout"):
        rleval.collect(COIN, native(Hangs), duration=2, episode_timeout=1, retries=0)
