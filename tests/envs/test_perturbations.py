"""What `perturb` does to an env, seen from inside toy envs and in Gymnasium's own."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from gymnasium.wrappers import FrameStackObservation
from toys import DATA

import rleval
from rleval.config import EnvConfig, EnvOverrides
from rleval.envs.making import EnvMaker
from rleval.errors import ConfigError, InputError, RlevalWarning
from rleval.rollout.replay import replay
from rleval.usercode import fingerprints

EVERYTHING = {
    "observation_noise": 0.2,
    "action_noise": 0.2,
    "action_delay": 1,
    "observation_delay": 1,
    "sticky_actions": 0.2,
    "observation_dropout": 0.2,
}
SWING = rleval.load_policy(lambda seen: np.clip(seen[:, 2:], -2, 2), output="actions")
STILL = rleval.load_policy(lambda seen: np.zeros((len(seen), 1)), output="actions")


class Echo(gymnasium.Env):
    """Observes the step's number in one reused array, and tells the action that it got."""

    observation_space = Box(0, np.inf, (1,), np.float64)
    action_space = Box(-600, 600, (1,), np.float64)

    def __init__(self, steps=6):
        self.steps, self.buffer = steps, np.zeros(1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.observe(), self.info(None)

    def step(self, action):
        self.t += 1
        return self.observe(), 1.0, self.t == self.steps, False, self.info(action)

    def observe(self):
        self.buffer[0] = self.t
        return self.buffer

    def info(self, action):
        return {"got": action}


class Sensors(Echo):
    """Two features, with standard deviations of 1 and 100. The info has their true values."""

    observation_space = Box(-np.inf, np.inf, (2,), np.float64)

    def observe(self):
        self.truth = self.np_random.normal([0, 1e6], [1, 100])
        return self.truth

    def info(self, action):
        return {"truth": self.truth}


class Turns(Echo):
    """Forbids one of three actions in turn, and raises if it gets that one."""

    action_space = Discrete(3)
    observation_space = Dict(position=Box(-9, 9, (1,)), action_mask=Box(0, 1, (3,)))

    def observe(self):
        mask = np.arange(3) != self.t % 3
        return {"position": np.float32([self.t]), "action_mask": mask.astype(np.float32)}

    def step(self, action):
        assert action != self.t % 3
        return super().step(action)


def played(env, actions, **perturb):
    """The observations, and the actions that reached the env."""
    env = EnvMaker(EnvConfig(id=env, kwargs={"steps": len(actions)}, perturb=perturb))()
    first, _ = env.reset(seed=0)
    steps = [env.step(action) for action in actions]
    return [first, *(step[0] for step in steps)], [step[4]["got"] for step in steps]


def counting(steps):
    return np.arange(1.0, steps + 1)[:, None]


def test_a_delayed_action_arrives_late_and_the_first_is_held_until_then():
    assert np.ravel(played(Echo, counting(6), action_delay=2)[1]).tolist() == [1, 1, 1, 2, 3, 4]


def test_a_delayed_observation_arrives_late_though_the_env_reuses_its_array():
    assert np.ravel(played(Echo, counting(5), observation_delay=2)[0]).tolist() == [0, 0, 0, 1, 2, 3]


def test_actions_stick_and_observations_are_lost_at_their_rates_and_apart():
    seen, got = map(np.ravel, played(Echo, counting(2000), sticky_actions=0.25, observation_dropout=0.25))
    stuck, lost = got[1:] == got[:-1], (seen[1:] == seen[:-1])[1:]
    assert (stuck | (got[1:] == np.arange(2, 2001))).all()
    assert (lost | (seen[2:] == np.arange(2, 2001))).all()
    assert [stuck.mean(), lost.mean(), (stuck & lost).mean()] == pytest.approx([0.25, 0.25, 0.0625], abs=0.03)


def test_action_noise_is_in_units_of_a_uniform_action_and_stays_within_the_bounds():
    assert np.std(played(Echo, np.zeros((2000, 1)), action_noise=0.1)[1]) == pytest.approx(
        120 / 12**0.5, 0.05
    )
    at_the_bound = np.ravel(played(Echo, np.full((200, 1), 600.0), action_noise=0.1)[1])
    assert at_the_bound.max() == 600 > at_the_bound.min()


def noise_of(policy, level, **options):
    env = {"id": Sensors, "kwargs": {"steps": 100}, "perturb": {"observation_noise": level}}
    episodes = rleval.evaluate(policy, env, **options).dataset
    return np.array([each.observations[1:] - [info["truth"] for info in each.infos] for each in episodes])


def test_observation_noise_is_in_units_of_each_features_spread():
    noise = noise_of(STILL, 0.5, duration=30)
    assert noise.std(axis=(0, 1)) == pytest.approx([0.5, 50], rel=0.06)
    assert abs(np.corrcoef(noise[0, :, 0], noise[1, :, 0])[0, 1]) < 0.3


def test_the_noise_of_an_episode_is_the_same_for_any_policy_duration_and_level():
    other = rleval.load_policy(lambda seen: seen[:, :1], output="actions")
    assert noise_of(other, 0.2, duration=5)[:2] == pytest.approx(2 * noise_of(STILL, 0.1, duration=2))


def test_the_env_draws_what_it_would_without_perturbations():
    def truths(perturb):
        episode = rleval.evaluate(STILL, {"id": Sensors, "perturb": perturb}, duration=2).dataset[1]
        return [info["truth"].tolist() for info in episode.infos]

    assert truths(EVERYTHING) == truths({})


def test_level_0_is_the_unperturbed_env_and_compares_with_it():
    plain = rleval.evaluate(SWING, "Pendulum-v1", duration=3)
    zero = rleval.evaluate(SWING, {"id": "Pendulum-v1", "perturb": dict.fromkeys(EVERYTHING, 0)}, duration=3)
    assert np.array_equal(zero.dataset[2].observations, plain.dataset[2].observations)
    assert rleval.compare(zero, plain).difference == 0


def test_a_perturbed_episode_is_recorded_replayed_and_not_compared_with_another_env(tmp_path):
    result = rleval.evaluate(SWING, "Pendulum-v1", duration=3, variants={"rough": {"perturb": EVERYTHING}})
    result.variants["rough"].dataset.save(tmp_path / "rough")
    stored = rleval.read_dataset(tmp_path / "rough")
    assert stored.origin.env["perturb"] == EVERYTHING
    assert replay(stored[2], EnvConfig.parse(stored.origin.env)).departs_at is None
    assert replay(stored[2], EnvConfig(id="Pendulum-v1")).departs_at == 0
    assert EnvConfig(id="Pendulum-v1").differences(stored.origin.env) == ["`perturb`"]
    with pytest.raises(InputError, match="differ in their env's `perturb`"):
        rleval.compare(result.variants["rough"], result)
    assert rleval.compare(result.variants["rough"], result, allow_different=["env"]).difference != 0


@pytest.mark.slow
def test_the_result_is_the_same_on_workers_and_in_other_blocks():
    env = {"id": "Pendulum-v1", "perturb": EVERYTHING}
    here = rleval.evaluate(SWING, env, duration=8)
    there = rleval.evaluate(SWING, env, duration=8, workers=2, block_size=2, episode_timeout=60)
    assert there.episodes["return"].tolist() == here.episodes["return"].tolist()


def test_a_frame_stack_holds_each_noisy_frame_as_it_was_first_seen():
    env = {"id": "Pendulum-v1", "perturb": {"observation_noise": 0.3}}
    stack = {"id": FrameStackObservation, "kwargs": {"stack_size": 2}}
    stacked = rleval.evaluate(STILL, env | {"wrappers": [stack]}, duration=2).dataset[0].observations
    single = rleval.evaluate(STILL, env, duration=2).dataset[0].observations
    assert np.array_equal(stacked[:, 1], single)
    assert np.array_equal(stacked[1:, 0], single[:-1])
    assert np.abs(single[:, :2]).max() == 1


def test_a_stale_action_that_is_forbidden_gives_way_to_the_latest_choice():
    # The steps forbid 0, 1, 2, 0, 1, and the actions that are due are 1, 1, 0, 1, 2.
    assert played(Turns, [1, 0, 1, 2, 0], action_delay=1)[1] == [1, 0, 0, 1, 2]
    assert played(Turns, [1, 0, 1, 2, 0], sticky_actions=1)[1] == [1, 0, 0, 2, 2]


def test_each_part_of_a_stale_action_must_be_allowed():
    class Two(Echo):
        action_space = MultiDiscrete([2, 2], start=[0, 5])

        def action_masks(self):
            return [1, 1, self.t != 1, 1]

    assert np.array(played(Two, [[0, 5], [1, 6], [0, 5]], action_delay=1)[1]).tolist() == [
        [0, 5],
        [1, 6],
        [1, 6],
    ]


def test_an_observed_mask_is_never_noisy_late_or_lost():
    faults = {"observation_noise": 1, "observation_delay": 1, "observation_dropout": 0.5}
    seen, _ = played(Turns, [1, 0, 1, 2], **faults)
    assert [each["action_mask"].tolist() for each in seen] == [
        (np.arange(3) != t % 3).tolist() for t in range(5)
    ]
    assert seen[0]["position"] != 0


def test_an_image_has_one_spread_so_its_background_is_noisy_too():
    class Flag(Echo):
        observation_space = Box(0, 255, (40, 40), np.uint8)

        def observe(self):
            return np.repeat(np.uint8([100, 140]), 800).reshape(40, 40)

    image = played(Flag, counting(1), observation_noise=0.5)[0][0]
    assert image.dtype == np.uint8
    assert [image[:20].mean(), image[:20].std()] == pytest.approx([100, 10], abs=1)


def test_features_that_get_no_noise_are_named():
    class Mixed(Echo):
        observation_space = Tuple([Discrete(9), Box(-9, 9, (2,))])

        def observe(self):
            return self.t, np.float32([self.t, 0.1])

    with pytest.warns(RlevalWarning, match=r"obs\[0\] is discrete, obs\[1\]\[1\] is constant\.$"):
        step, (moving, constant) = played(Mixed, counting(3), observation_noise=0.1)[0][2]
    assert (step, constant) == (2, np.float32(0.1))
    assert moving != 2


class Blind(Echo):
    action_space = Box(-np.inf, np.inf, (1,))

    def observe(self):
        return np.ones(1)


class OwnEyes(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return np.array([self.unwrapped.t], float)


class OwnMask(gymnasium.Wrapper):
    def action_masks(self):
        return [True, True]


@pytest.mark.parametrize(
    ("env", "perturb", "cause"),
    [
        ({"id": "CartPole-v1"}, "action_noise", "needs continuous actions"),
        ({"id": "FrozenLake-v1"}, "observation_noise", "needs continuous features or images"),
        ({"id": Blind}, "observation_noise", "no feature changed"),
        ({"id": Blind}, "action_noise", "bounds of the actions"),
        ({"id": Echo, "wrappers": [OwnEyes]}, "observation_delay", "make their own observations"),
        ({"id": "CartPole-v1", "wrappers": [OwnMask]}, "sticky_actions", "mask comes from `wrappers`"),
        ({"id": "CartPole-v1", "vectorized": "native"}, "action_delay", "Use lockstep"),
    ],
)
def test_what_cannot_be_applied_is_refused_with_its_cause(env, perturb, cause):
    with pytest.raises(InputError, match=cause):
        rleval.evaluate(STILL, env | {"perturb": {perturb: 1}})


@pytest.mark.parametrize(
    ("perturb", "words"),
    [
        ({"obs_noise": 0.1}, "Did you mean 'observation_noise'"),
        ({"action_delay": 0.5}, "action_delay: 0.5 is not allowed. Expected a whole number"),
        ({"action_delay": -1}, "at least 0"),
        ({"sticky_actions": 25}, "at most 1"),
        ({"action_noise": True}, "Expected a number"),
        (0.1, "Expected a mapping"),
    ],
)
def test_a_wrong_perturbation_is_refused(perturb, words):
    with pytest.raises(ConfigError, match=words):
        EnvOverrides(perturb=perturb)


def test_overrides_merge_by_key_and_a_resolved_config_keeps_what_they_switched_off():
    config = rleval.Config(
        env={"id": "Pendulum-v1", "perturb": {"action_delay": 1, "action_noise": 0.1}},
        train={"algorithm": "ppo"},
        evaluate={
            "env": {"perturb": {"action_noise": 0}},
            "variants": {"v": {"perturb": {"sticky_actions": 0.5}}},
        },
    )
    for each in (config, rleval.Config(**config.resolved())):
        variant = each.evaluation().env.merged(each.evaluate.variants["v"])
        assert variant.perturb.levels == {"action_delay": 1, "sticky_actions": 0.5}


def test_no_perturbations_leave_dumps_and_fingerprints_as_they_were_released():
    env = EnvConfig(id="CartPole-v1", perturb={}).merged(EnvOverrides(perturb=None))
    assert "perturb" not in env.model_dump(mode="json") | EnvOverrides().model_dump()
    assert fingerprints.of(env) == "d674438a2e5b7f54ba23bf9412ba1f4d"
    assert fingerprints.of(EnvConfig(id="CartPole-v1", perturb={"action_delay": 1})) != fingerprints.of(env)


def test_a_deterministic_env_counts_as_one_episode_only_while_nothing_is_drawn():
    follow = rleval.load_policy(lambda seen: seen, output="actions")
    noisy = rleval.evaluate(follow, {"id": Echo, "perturb": {"observation_noise": 0.1}}, duration=12)
    assert noisy.summary.loc["return", "n"] == 12
    with pytest.warns(RlevalWarning, match="count as one"):
        rleval.evaluate(follow, {"id": Echo, "perturb": {"action_delay": 1}}, duration=12)


def test_an_env_that_ignores_its_seed_is_still_found_out():
    class Unseeded(Sensors):
        def reset(self, *, seed=None, options=None):
            return super().reset()

    with pytest.warns(RlevalWarning, match="ignores its seed"):
        rleval.evaluate(STILL, {"id": Unseeded, "perturb": EVERYTHING}, duration=3)


@pytest.mark.slow
def test_a_trained_agent_that_normalises_bears_a_little_noise_and_not_much():
    (agent,) = (DATA / "sb3/ppo_cartpole_vecnormalize").glob("*.zip")
    variants = {str(level): {"perturb": {"observation_noise": level}} for level in (0.02, 5)}
    result = rleval.evaluate(agent, "CartPole-v1", duration=20, variants=variants)
    clean, little, much = (each.summary.loc["return", "mean"] for each in (result, *result.variants.values()))
    assert little == pytest.approx(clean, rel=0.1)
    assert much < clean / 2
