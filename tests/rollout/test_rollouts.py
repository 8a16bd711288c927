import os
import random
import subprocess
import sys
import time
from functools import reduce

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import ClipReward, OrderEnforcing, TimeLimit
from hypothesis import given
from hypothesis import strategies as st
from toys import BySeed, Endless, Line, PaysAction, ProcessId, Scripted, fixed

import rleval
from rleval.config.env import EnvConfig
from rleval.rollout import shared_workers
from rleval.rollout.replay import replay
from rleval.rollout.seeds import reset_seeds

COIN = fixed([0.5, 0.5])


def one_or_nine():
    return BySeed([[1], [1] * 9])


def mean(result, metric="return"):
    return result.summary.loc[metric, "mean"]


@given(duration=st.integers(1, 40), envs=st.integers(1, 9), block=st.integers(1, 20), seed=st.integers(0, 99))
def test_exactly_the_episodes_asked_for_whatever_the_blocks(duration, envs, block, seed):
    played = rleval.collect(
        COIN, one_or_nine, duration=duration, seed=seed, envs_per_worker=envs, block_size=block
    )
    alone = rleval.collect(COIN, one_or_nine, duration=40, seed=seed, envs_per_worker=1)[:duration]
    assert played.digest == alone.digest
    assert list(played.episodes["length"]) == [9 if each % 2 else 1 for each in played.episodes["seed"]]


@given(steps=st.integers(1, 150), envs=st.integers(1, 9), block=st.integers(1, 20))
def test_timesteps_gives_whole_episodes_until_that_many_are_reached(steps, envs, block):
    played = rleval.collect(
        COIN, one_or_nine, duration=steps, unit="timesteps", envs_per_worker=envs, block_size=block
    )
    assert played.steps - len(played[-1]) < steps <= played.steps
    assert played.digest == rleval.collect(COIN, one_or_nine, duration=len(played)).digest


def test_reset_seeds_never_repeat_and_differ_between_seeds():
    assert len({*reset_seeds(0, range(50_000))}) == 50_000
    assert not {*reset_seeds(0, range(1000))} & {*reset_seeds(1, range(1000))}


def test_workers_change_no_bit():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(3, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    policy = rleval.load_policy(lambda batch: (network(torch.as_tensor(batch)), 0.5), output="gaussian")
    env = {"id": "Pendulum-v1", "max_episode_steps": 30}
    with shared_workers(2):
        for amount in ({"duration": 70}, {"duration": 2000, "unit": "timesteps"}):
            one, two = (rleval.evaluate(policy, env, mode="sample", workers=n, **amount) for n in (1, 2))
            assert one.dataset.digest == two.dataset.digest
            pd.testing.assert_frame_equal(one.summary, two.summary, check_exact=True)


@pytest.mark.parametrize(("episodes", "workers"), [(7, 3), (2, 4)])
def test_the_end_hook_runs_once_per_episode_on_other_processes(tmp_path, episodes, workers):
    class Mark:
        def on_episode_end(self, episode):
            with (tmp_path / "ends").open("a") as file:
                file.write("x")

    result = rleval.evaluate(
        COIN, lambda: Scripted(), duration=episodes, workers=workers, block_size=1, hooks=[Mark, ProcessId]
    )
    assert len(result.episodes) == len((tmp_path / "ends").read_text()) == episodes
    assert os.getpid() not in set(result.episodes["pid"])


def test_a_script_with_no_main_guard_and_its_own_registered_env_works_on_workers(tmp_path):
    (tmp_path / "script.py").write_text(
        "import gymnasium, rleval\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class Mine(CartPoleEnv): pass\n"
        "gymnasium.register('Mine-v0', Mine, max_episode_steps=5)\n"
        "policy = rleval.load_policy(lambda batch: [0] * len(batch), output='actions')\n"
        "print(rleval.evaluate(policy, 'Mine-v0', duration=3, workers=2).dataset.steps)\n"
    )
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120
    )
    assert (done.stdout, done.stderr) == ("15\n", "")


def test_a_worker_that_dies_is_an_error_and_the_next_evaluation_works():
    class Fatal(Scripted):
        def step(self, action):
            os._exit(1)

    with shared_workers(2):
        with pytest.raises(rleval.RlevalError, match="A worker process died"):
            rleval.evaluate(COIN, Fatal, duration=2, workers=2, retries=0)
        assert mean(rleval.evaluate(COIN, Scripted, duration=2, workers=2)) == 3


def test_the_discount_starts_anew_with_each_episode():
    result = rleval.evaluate(COIN, Scripted, duration=3, gamma=0.5, envs_per_worker=1)
    assert list(result.episodes["discounted_return"]) == [1.75] * 3


def test_an_endless_env_is_truncated_at_the_limit():
    episodes = rleval.evaluate(COIN, Endless, duration=2, max_episode_steps=50).episodes
    assert episodes[["length", "truncated", "terminated"]].to_numpy().tolist() == [[50, True, False]] * 2


def test_with_no_limit_the_default_cap_is_stated_and_counted():
    with pytest.warns(rleval.RlevalWarning, match="2 of 2 episodes .* cap of 10000"):
        assert mean(rleval.evaluate(COIN, Endless, duration=2), "length") == 10_000


def test_a_limit_can_lengthen_that_of_an_env_from_a_function():
    result = rleval.evaluate(
        fixed([0.0], "actions"), lambda: gymnasium.make("Pendulum-v1"), duration=1, max_episode_steps=230
    )
    assert mean(result, "length") == 230


def test_what_the_env_changes_in_place_is_copied():
    class InPlace(Scripted):
        def __init__(self):
            super().__init__()
            self.array, self.info = np.zeros(1, np.float32), {"nested": {"at": np.zeros(1)}}

        def observe(self):
            self.array[0] = self.info["nested"]["at"][0] = self.t
            return self.array

        def step(self, action):
            return (*super().step(action)[:4], self.info)

    episode = rleval.collect(COIN, InPlace, duration=1)[0]
    assert episode.observations[:, 0].tolist() == [0, 1, 2, 3]
    assert [info["nested"]["at"][0] for info in episode.infos] == [1, 2, 3]


def test_a_discrete_space_may_start_below_zero():
    def env(steps):
        return lambda: PaysAction([0] * steps, action_space=Discrete(3, start=-1))

    target = fixed([0.7, 0.2, 0.1])
    assert mean(rleval.evaluate(target, env(4), duration=1)) == -4
    step = {"observations": [[0], [1]], "actions": [-1], "rewards": [1], "action_logp": [np.log(0.35)]}
    log = rleval.Dataset([rleval.Episode(**step, terminated=True)])
    assert rleval.estimate(target, log, env=env(1)).loc["is", "value"] == pytest.approx(2.0)
    with pytest.raises(rleval.InputError, match="Pass `env`"):
        rleval.estimate(target, log)


def masked(where, mask=(0, 1, 1)):
    class ByMethod(PaysAction):
        def action_masks(self):
            return mask

    class InObservation(PaysAction):
        observation_space = Dict({"action_mask": MultiBinary(3)})

        def observe(self):
            return {"action_mask": np.array(mask)}

    class ByAttribute(PaysAction):
        action_masks = np.array(mask)

    kind = {"info": PaysAction, "attribute": ByAttribute, "method": ByMethod, "observation": InObservation}[
        where
    ]
    info = {"action_mask": np.array(mask)} if where == "info" else {}
    return lambda: kind([0], reset_info=info, action_space=Discrete(3))


@pytest.mark.parametrize("where", ["info", "method", "attribute", "observation"])
def test_masks_renormalise_online_and_off_policy(where, tmp_path):
    policy = fixed([0.6, 0.3, 0.1])
    assert mean(rleval.evaluate(policy, masked(where), duration=3)) == 1
    sampled = rleval.collect(policy, masked(where), duration=60)
    assert {(int(e.actions[0]), round(np.exp(e.action_logp[0]), 9)) for e in sampled} == {
        (1, 0.75),
        (2, 0.25),
    }
    uniform = rleval.read_dataset(
        rleval.collect(policy, masked(where), duration=60, epsilon=1.0).save(tmp_path / "d")
    )
    expected = np.mean([{1: 0.75 / 0.5 * 1, 2: 0.25 / 0.5 * 2}[episode.actions[0]] for episode in uniform])
    assert rleval.estimate(policy, uniform).loc["is", "value"] == pytest.approx(expected)
    assert mean(rleval.evaluate(policy, {"id": masked(where), "action_masks": False}, duration=1)) == 0


def test_an_all_zero_mask_is_an_error():
    with pytest.raises(rleval.RlevalError, match=r"Episode 0 \(seed 7\).*all zero"):
        rleval.evaluate(fixed([0.6, 0.3, 0.1]), masked("info", (0, 0, 0)), seeds=[7])


def test_a_model_that_asks_for_the_masks_gets_them():
    policy = rleval.load_policy(lambda batch, masks: masks.argmax(axis=1), output="actions")
    assert mean(rleval.evaluate(policy, masked("method", (0, 0, 1)), duration=2)) == 2


class Counter:
    output = "actions"

    def initial_state(self):
        return {"steps": np.zeros(1)}

    def __call__(self, observations, state):
        return state["steps"][:, 0], {"steps": state["steps"] + 1}


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_a_recurrent_state_starts_anew_with_each_episode_and_only_that_one(batch_size):
    def env():
        made = BySeed([[1] * 2, [1] * 4])
        made.action_space = Discrete(9)
        return made

    played = rleval.evaluate(Counter, env, seeds=range(5), envs_per_worker=2).dataset
    assert [episode.actions.tolist() for episode in played] == [[0, 1], [0, 1, 2, 3]] * 2 + [[0, 1]]
    assert rleval.estimate(Counter, played, gamma=1, batch_size=batch_size).loc[
        "is", "value"
    ] == pytest.approx(14 / 5)


def test_a_network_in_training_mode_is_left_as_it_was():
    layers = [
        torch.nn.Linear(4, 8),
        torch.nn.BatchNorm1d(8),
        torch.nn.Dropout(0.5),
        torch.nn.Linear(8, 2).eval(),
    ]
    network = torch.nn.Sequential(*layers)
    before = {name: value.clone() for name, value in network.state_dict().items()}
    policy = rleval.load_policy(network, output="logits")
    first, second = (rleval.collect(policy, "CartPole-v1", duration=5) for _ in range(2))
    assert first.digest == second.digest
    assert [layer.training for layer in layers] == [True, True, True, False]
    assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())


def test_nested_observations_keep_the_order_of_their_space(tmp_path):
    class Nested(Scripted):
        observation_space = Dict([("z", Box(0, 9, (2, 1))), ("a", Tuple([Discrete(9), MultiBinary(2)]))])

        def observe(self):
            parts = [("z", np.full((2, 1), self.t)), ("a", (self.t, [1, 0]))]
            return dict(parts if self.t % 2 else parts[::-1])

    def model(batch):
        assert list(batch) == ["z", "a"]
        return batch["a"][0] % 2

    played = rleval.collect(rleval.load_policy(model, output="actions"), Nested, duration=2)
    stored = rleval.read_dataset(played.save(tmp_path / "d"))
    assert list(stored.observation_space) == ["z", "a"]
    for episode in (played[1], stored[1]):
        assert list(episode.observations) == ["z", "a"]
        assert (
            episode.observations["z"][:, 1, 0].tolist()
            == episode.observations["a"][0].tolist()
            == [0, 1, 2, 3]
        )
        assert episode.actions.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("space", "probs", "greedy", "its_probability"),
    [
        (MultiDiscrete([2, 3], start=[5, -1]), [0.2, 0.8, 0.5, 0.3, 0.2], [6, -1], 0.8 * 0.5),
        (MultiBinary(3), [0.9, 0.2, 0.7], [1, 0, 1], 0.9 * 0.8 * 0.7),
    ],
)
def test_actions_of_several_parts(space, probs, greedy, its_probability):
    def env():
        return Scripted([0], action_space=space)

    assert rleval.evaluate(fixed(probs), env, duration=1).dataset[0].actions.tolist() == [greedy]
    sampled = rleval.collect(fixed(probs), env, duration=1500, epsilon=0.3)
    hits = [episode for episode in sampled if episode.actions.tolist() == [greedy]]
    expected = 0.7 * its_probability + 0.3 / (6 if isinstance(space, MultiDiscrete) else 8)
    assert np.exp(hits[0].action_logp[0]) == pytest.approx(expected)
    assert len(hits) / 1500 == pytest.approx(expected, abs=0.04)
    assert all(space.contains(episode.actions[0]) for episode in sampled)


@pytest.mark.parametrize(
    "env",
    [
        {
            "id": lambda: Scripted([10, -3, 5]),
            "wrappers": [
                {"id": "gymnasium.wrappers:ClipReward", "kwargs": {"min_reward": -1, "max_reward": 1}}
            ],
        },
        lambda: ClipReward(Scripted([10, -3, 5]), -1, 1),
    ],
)
def test_the_return_is_the_envs_own_and_the_wrapped_one_stands_beside_it(env, tmp_path):
    result = rleval.evaluate(COIN, env, duration=2)
    for each in (result, rleval.measure(result.dataset.save(tmp_path / "d"))):
        assert (mean(each), mean(each, "wrapped_return")) == (12, 1)


def test_variants_are_merged_over_the_env_and_leave_it_unchanged():
    kwargs = {"length": 3, "reward": 2}
    result = rleval.evaluate(
        COIN, {"id": Line, "kwargs": kwargs}, duration=2, variants={"long": {"kwargs": {"length": 7}}}
    )
    assert (mean(result), mean(result.variants["long"])) == (6, 14)
    assert kwargs == {"length": 3, "reward": 2}


def test_no_global_random_state_is_read_or_changed():
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    digests = set()
    for seed in (1, 2):
        random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)  # noqa: NPY002
        before = states()
        digests.add(rleval.collect(COIN, "CartPole-v1", duration=5, epsilon=0.5).digest)
        assert states() == before
    assert len(digests) == 1


def test_an_env_that_ignores_its_seed_gets_a_warning():
    class Unseeded(Scripted):
        def reward(self, action):
            return random.random()

    with pytest.warns(rleval.RlevalWarning, match="ignores its seed"):
        rleval.evaluate(COIN, Unseeded, duration=2)


class NanObservation(Scripted):
    def observe(self):
        return np.array([np.nan if (self.seed, self.t) == (41, 2) else 0])


@pytest.mark.parametrize(
    ("env", "what"), [(lambda: BySeed([[1, 1], [1, np.nan]]), "reward"), (NanObservation, "observation")]
)
def test_nan_names_the_episode_its_seed_and_the_step(env, what):
    with pytest.raises(rleval.RlevalError, match=rf"Episode 2 \(seed 41\), step 1: the {what} .*NaN"):
        rleval.evaluate(COIN, env, seeds=[2, 4, 41])


def test_one_env_cannot_play_two_episodes_at_once():
    env = Scripted()
    with pytest.raises(rleval.InputError, match="the same env each time"):
        rleval.evaluate(COIN, lambda: env)
    with pytest.raises(rleval.ConfigError, match="Pass its id, or a function"):
        rleval.evaluate(COIN, env)


def test_an_env_that_calls_its_own_step_is_paid_once():
    class Twice(Scripted):
        def step(self, action, again=True):
            return self.step(action, again=False) if again else super().step(action)

    assert mean(rleval.evaluate(COIN, lambda: gymnasium.wrappers.NormalizeReward(Twice()), duration=2)) == 3


def test_a_vector_reward_counts_as_its_wrapper_sums_it():
    def env():
        return gymnasium.wrappers.TransformReward(Scripted([np.array([1, 2])]), np.sum)

    assert mean(rleval.evaluate(COIN, env, duration=2)) == 3


def test_a_hung_env_hits_the_timeout_which_names_the_episode():
    class Hangs(Scripted):
        def step(self, action):
            time.sleep(600 if (self.seed, self.t) == (41, 1) else 0)
            return super().step(action)

    with pytest.raises(
        rleval.RlevalError, match=r"Episode 2 \(seed 41\), step 1: over the episode_timeout of 1 "
    ):
        rleval.evaluate(COIN, Hangs, seeds=[2, 4, 41, 6], episode_timeout=1, retries=0)


def test_an_episode_is_not_charged_for_those_beside_it():
    class Slow(Scripted):
        def step(self, action):
            time.sleep(0.05)
            return super().step(action)

    assert len(rleval.collect(COIN, Slow, duration=16, episode_timeout=2)) == 16


def test_an_episode_draws_the_same_actions_wherever_it_starts_in_a_block():
    def env():
        return BySeed([[1] * 3, [1] * 70, [1] * 150])

    played = rleval.evaluate(COIN, env, seeds=range(9), mode="sample", seed=5, envs_per_worker=2).dataset
    for index, episode in enumerate(played):
        uniform = np.random.default_rng(np.random.SeedSequence(5, spawn_key=(index,))).random(
            (len(episode), 2)
        )
        assert episode.actions.tolist() == (uniform[:, 0] >= 0.5).tolist()


def test_envs_that_share_an_array_and_a_policy_that_writes_into_its_batch_change_nothing_stored():
    class Shared(BySeed):
        array = np.zeros(1, np.float32)

        def observe(self):
            self.array[0] = 10 * self.seed + self.t
            return self.array

    def scribbles(batch):
        actions = batch[:, 0] // 10
        batch[:] = -1
        return actions

    policy = rleval.load_policy(scribbles, output="actions")
    played = rleval.evaluate(policy, lambda: Shared([[1, 1]]), seeds=[0, 1]).dataset
    assert [each.observations[:, 0].tolist() for each in played] == [[0, 1, 2], [10, 11, 12]]
    assert [each.actions.tolist() for each in played] == [[0, 0], [1, 1]]


@pytest.mark.parametrize(("at", "when"), [(0, "the reset"), (3, "step 2")])
def test_nan_in_the_first_or_the_last_observation_is_found(at, when):
    class Nan(Scripted):
        def observe(self):
            return np.array([np.nan if (self.seed, self.t) == (41, at) else 0], np.float32)

    with pytest.raises(
        rleval.RlevalError, match=rf"Episode 1 \(seed 41\), {when}: the observation holds NaN"
    ):
        rleval.evaluate(COIN, Nan, seeds=[2, 41], keep=[])


def test_an_error_names_the_users_line_and_a_policy_for_one_observation_is_told_of_the_batch():
    def for_one(observation):
        return int(observation[2] > 0)

    line = for_one.__code__.co_firstlineno + 1
    with pytest.raises(
        rleval.RlevalError, match=rf"\(test_rollouts.py, line {line}\).* batch .* shape \(5, 4\)"
    ):
        rleval.evaluate(rleval.load_policy(for_one, output="actions"), "CartPole-v1", duration=5)


def test_a_misspelt_keyword_of_an_env_is_bad_input_and_is_not_retried():
    with pytest.raises(rleval.InputError, match="unexpected keyword argument 'lenght'") as caught:
        rleval.evaluate(COIN, {"id": "CartPole-v1", "kwargs": {"lenght": 3}})
    assert "times" not in str(caught.value)


def test_a_registered_env_with_no_render_mode_is_told_what_a_video_needs(tmp_path):
    gymnasium.register("Pictureless-v0", lambda: Scripted())
    episode = rleval.collect(COIN, "Pictureless-v0", duration=1)[0]
    with pytest.raises(rleval.RlevalError, match="gives no picture"):
        replay(episode, EnvConfig(id="Pictureless-v0"), tmp_path / "video.gif")


@pytest.mark.parametrize("hooks", [[], [ProcessId]])
@pytest.mark.parametrize("limits", [(2,), (3,), (4,), (2, 4), (4, 2)])
def test_time_limits_end_an_episode_as_gymnasiums_wrappers_do(limits, hooks):
    def make():
        return reduce(TimeLimit, limits, OrderEnforcing(Scripted()))

    env, ends = make(), []
    env.reset()
    while not any(ends[-1] if ends else ()):
        ends.append(env.step(0)[2:4])
    for episode in rleval.evaluate(COIN, make, duration=2, envs_per_worker=1, hooks=hooks).dataset:
        assert (len(episode), episode.terminated, episode.truncated) == (len(ends), *ends[-1])
