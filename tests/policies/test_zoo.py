"""An RL Zoo folder is a whole job. Expected returns are those of Stable-Baselines3's own evaluation."""

import shutil
import sys
import warnings

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.wrappers import TransformAction, TransformObservation
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.wrappers import TimeFeatureWrapper
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from test_sb3 import Noise
from zoos import agent, library_returns, vector_env, write_run

import rleval
from rleval.config import PolicyConfig, PolicySelection
from rleval.envs import wrappers
from rleval.policies import bundle, checkpoints, pickled
from rleval.spaces import trees

SEEDS = [3, 4]
SKIP = {"env_wrapper": [{"rl_zoo3.wrappers.FrameSkip": {"skip": 3}}]}


class Thrice(gymnasium.Wrapper):
    def step(self, action):
        for _ in range(3):
            result = self.env.step(action)
            if result[2] or result[3]:
                break
        return result


def halved(env):
    return TransformAction(env, lambda action: action / 2, env.action_space)


def split(env):
    space = Dict({"angle": Box(-1, 1, (2,)), "speed": Box(-8, 8, (1,))})
    return TransformObservation(env, lambda seen: {"angle": seen[:2], "speed": seen[2:]}, space)


def returns(policy, env=None, seeds=SEEDS, **options):
    return rleval.evaluate(policy, env, seeds=seeds, **options).episodes["return"].to_numpy()


def near(expected):
    return pytest.approx(expected, rel=1e-4)


@pytest.fixture
def skipping(tmp_path):
    """A run with a frame skip and other gravity, and its returns."""
    model = agent(env := vector_env("Pendulum-v1", Thrice, g=4))
    folder = write_run(tmp_path, "Pendulum-v1", model, SKIP, {"env_kwargs": {"g": 4}})
    return folder, model, library_returns(model, env, SEEDS)


@pytest.mark.parametrize(
    ("listed", "wrap"),
    [
        ([{"utils.wrappers.FrameSkip": {"skip": 3}}], Thrice),
        ("sb3_contrib.common.wrappers.TimeFeatureWrapper", TimeFeatureWrapper),
        (
            ["test_zoo.halved", "utils.wrappers.TimeFeatureWrapper"],
            lambda env: TimeFeatureWrapper(halved(env)),
        ),
        ([Thrice], Thrice),
        (
            {"gym.wrappers.time_limit.TimeLimit": {"max_episode_steps": 7}},
            lambda env: Monitor(gymnasium.wrappers.TimeLimit(env, 7)),
        ),
    ],
)
def test_the_folders_wrappers_are_played(tmp_path, listed, wrap):
    model = agent(env := vector_env("Pendulum-v1", wrap))
    folder = write_run(tmp_path, "Pendulum-v1", model, {"env_wrapper": listed})
    assert returns(folder) == near(library_returns(model, env, SEEDS))


def test_kwargs_of_the_command_line_replace_the_configs_and_those_for_evaluation_are_only_named(tmp_path):
    model, config = agent(vector_env("Pendulum-v1")), {"env_kwargs": {"g": 2, "render_mode": "human"}}
    assert rleval.load_policy(write_run(tmp_path, "Pendulum-v1", model, config)).env.kwargs == {"g": 2}
    args = {"env_kwargs": {"size": (1, 2)}, "eval_env_kwargs": {"g": 5}}
    with pytest.warns(rleval.RlevalWarning, match="eval_env_kwargs {'g': 5}"):
        assert rleval.load_policy(write_run(tmp_path, "Pendulum-v1", model, config, args, 2)).env.kwargs == {
            "size": (1, 2)
        }


def normalised(env, **options):
    env = VecNormalize(env, **options)
    env.seed(0)
    env.reset()
    for _ in range(30):
        env.step(np.ones((1, 1)))
    env.training = False
    return env


@pytest.mark.parametrize("kind", ["MlpPolicy", "MultiInputPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("normalize", [False, True, "dict(norm_obs=False, norm_reward=True)"])
def test_frames_are_stacked_after_they_are_normalised(tmp_path, kind, normalize):
    is_dict = kind == "MultiInputPolicy"
    inner = vector_env("Pendulum-v1", split if is_dict else lambda env: env)
    inner = normalised(inner, norm_obs=normalize is True) if normalize else inner
    env = VecFrameStack(inner, 3)
    model = (
        RecurrentPPO(kind, env, policy_kwargs={"lstm_hidden_size": 4}) if "Lstm" in kind else agent(env, kind)
    )
    config = {"frame_stack": 3, "normalize": normalize, "env_wrapper": "test_zoo.split" if is_dict else None}
    folder = write_run(tmp_path, "Pendulum-v1", model, config)
    if normalize is True:
        inner.save(folder / "Pendulum-v1/vecnormalize.pkl")
    (episode,) = rleval.evaluate(folder, seeds=[3], max_episode_steps=6).dataset
    env.seed(3)
    seen, state = env.reset(), None
    for ours in episode.actions:
        theirs, state = model.predict(seen, state, deterministic=True)
        assert ours == pytest.approx(theirs[0], rel=1e-3, abs=1e-7)
        seen = env.step(theirs)[0]


def test_a_vec_env_wrapper_comes_before_the_statistics(tmp_path):
    env = normalised(VecFrameStack(vector_env("Pendulum-v1"), 2))
    module = "stable_baselines3.common.vec_env"
    config = {
        "vec_env_wrapper": [f"{module}.VecMonitor", {f"{module}.VecFrameStack": {"n_stack": 2}}],
        "normalize": "{'norm_obs': True, 'norm_reward': False}",
    }
    folder = write_run(tmp_path, "Pendulum-v1", model := agent(env), config)
    env.save(folder / "Pendulum-v1/vecnormalize.pkl")
    result = rleval.evaluate(folder, seeds=SEEDS)
    assert result.episodes["return"].to_numpy() == near(library_returns(model, env, SEEDS))
    episode = result.dataset[0]
    assert not episode.terminated
    assert episode.observations[-1][:3] == pytest.approx(episode.observations[-2][3:])


@pytest.mark.parametrize(
    "space",
    [
        Box(0, 255, (6, 5, 3), np.uint8),
        Box(0, 255, (2, 6, 5), np.uint8),
        Dict({"view": Box(0, 255, (1, 6, 5), np.uint8), "grid": Box(-1, 1, (2, 3))}),
    ],
)
def test_a_stack_is_laid_out_as_the_librarys(space):
    ours = wrappers.FrameStack(Noise(space, Discrete(2)), 3)
    theirs = VecFrameStack(DummyVecEnv([lambda: Noise(space, Discrete(2))]), 3)
    theirs.seed(1)
    assert ours.observation_space == theirs.observation_space
    assert trees.equal(ours.reset(seed=1)[0], trees.take(theirs.reset(), 0))
    for _ in range(4):
        assert trees.equal(ours.step(0)[0], trees.take(theirs.step([0])[0], 0))


class Echo(gymnasium.Env):
    """Shows the step, pays the action, succeeds from step 2, and ends after 5."""

    observation_space, action_space = Box(0, 9, (1,)), Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.float32([0]), {}

    def step(self, action):
        self.t += 1
        return np.float32([self.t]), float(action[0]), self.t == 5, False, {"is_success": self.t >= 2}


def steps_of(env, seed=0):
    env.reset(seed=seed)
    steps = [env.step(np.float32([4]))]
    while not (steps[-1][2] or steps[-1][3]):
        steps.append(env.step(np.float32([4])))
    return steps


@pytest.mark.parametrize(
    ("env", "rewards"),
    [
        (wrappers.FrameSkip(Echo(), 2), [8, 8, 4]),
        (wrappers.ActionSmoothingWrapper(Echo(), 0.5), [2, 3, 3.5, 3.75, 3.875]),
        (wrappers.DelayedRewardWrapper(Echo(), 3), [0, 0, 12, 0, 8]),
        (wrappers.TruncatedOnSuccessWrapper(Echo(), reward_offset=1, n_successes=2), [5, 5, 5]),
    ],
)
def test_the_zoos_wrappers_start_each_episode_anew(env, rewards):
    assert [[step[1] for step in steps_of(env)] for _ in range(2)] == [rewards, rewards]


def test_a_history_has_the_observations_and_then_the_actions():
    seen = [step[0].tolist() for step in steps_of(wrappers.HistoryWrapper(Echo(), 2))]
    assert seen[:2] == [[0, 1, 0, 4], [1, 2, 4, 4]]


def test_action_noise_follows_the_episodes_seed():
    env = wrappers.ActionNoiseWrapper(Echo(), 0.5)
    paid = [[step[1] for step in steps_of(env, seed)] for seed in (0, *range(200))]
    assert paid[0] == paid[1] != paid[2]
    assert (np.mean(paid), np.std(paid)) == pytest.approx((4, 0.5), abs=0.05)


def test_the_zoos_envs_without_velocities_need_no_zoo(tmp_path):
    folder = write_run(tmp_path, "CartPoleNoVel-v1", agent(vector_env("CartPole-v1")))
    seen = rleval.evaluate(folder, seeds=[0]).dataset[0].observations
    assert (seen != 0).all(axis=0).tolist() == (seen != 0).any(axis=0).tolist() == [True, False, True, False]


def test_an_edited_clone_of_the_zoo_and_the_packages_of_a_run_are_imported(tmp_path, monkeypatch):
    (tmp_path / "rl_zoo3").mkdir()
    (tmp_path / "rl_zoo3/wrappers.py").write_text("from test_zoo import halved as FrameSkip")
    (tmp_path / "my_envs.py").write_text(
        "import gymnasium\n"
        "gymnasium.register('Moon-v0', gymnasium.spec('Pendulum-v1').entry_point, max_episode_steps=200)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    model, config = (
        agent(env := vector_env("Pendulum-v1", halved)),
        {"env_wrapper": "rl_zoo3.wrappers.FrameSkip"},
    )
    try:
        policy = rleval.load_policy(
            write_run(tmp_path, "Moon-v0", model, config, {"gym_packages": ["my_envs"]})
        )
        assert policy.env.id == "my_envs:Moon-v0"
        assert returns(policy) == near(library_returns(model, env, SEEDS))
    finally:
        gymnasium.registry.pop("Moon-v0", None)
        for name in ("rl_zoo3", "rl_zoo3.wrappers", "my_envs"):
            sys.modules.pop(name, None)


class Coarse(BaseFeaturesExtractor):
    """Small, and sensitive to the order of the frames and to where the ball is."""

    def __init__(self, space):
        super().__init__(space, 8)
        self.layer = torch.nn.Linear(4 * 21 * 21, 8)

    def forward(self, frames):
        return (300 * self.layer(torch.nn.functional.avg_pool2d(frames, 4).flatten(1))).sin()


def test_an_atari_agent_plays_whole_games_unclipped(tmp_path):
    import ale_py  # noqa: F401

    game, name = "SpaceInvadersNoFrameskip-v4", "stable_baselines3.common.atari_wrappers.AtariWrapper"
    env = VecFrameStack(vector_env(game, AtariWrapper), 4)
    model = agent(env, "CnnPolicy", features_extractor_class=Coarse)
    folder = write_run(tmp_path, game, model, {"env_wrapper": [name], "frame_stack": 4})
    result = rleval.evaluate(folder, seeds=[3], keep=[])
    assert list(result.episodes["return"]) == list(library_returns(model, env, [3]))
    assert result.episodes["return"][0] > result.episodes["wrapped_return"][0] > 0
    assert result.dataset.origin.max_episode_steps > 10_000  # The emulator's own limit, not the default cap.


def test_a_named_env_gets_the_folders_wrappers_and_what_is_left_out_is_named(skipping):
    folder, model, expected = skipping
    assert returns(folder) == near(expected)
    assert returns(folder, {"id": "Pendulum-v1", "kwargs": {"g": 4}}) == near(expected)
    with pytest.warns(rleval.RlevalWarning, match="kwargs {'g': 4}"):
        on_earth = returns(folder, "Pendulum-v1")
    assert on_earth == near(library_returns(model, vector_env("Pendulum-v1", Thrice), SEEDS))
    for env in (
        {"id": "Pendulum-v1", "wrappers": [Thrice]},
        {"id": lambda g: Thrice(gymnasium.make("Pendulum-v1", g=g))},
    ):
        with pytest.warns(rleval.RlevalWarning, match="trained within .*FrameSkip {'skip': 3}"):
            assert returns(folder, env | {"kwargs": {"g": 4}}) == near(expected)


@pytest.mark.filterwarnings("ignore:.*Pendulum-v1 is out of date")
def test_only_the_runs_own_env_gets_its_wrappers_unasked(skipping, monkeypatch):
    folder, _, expected = skipping
    makers = {
        "Skipping-v0": lambda g: Thrice(gymnasium.make("Pendulum-v1", g=g)),
        "Pendulum-v7": lambda g: gymnasium.make("Pendulum-v1", g=g),
    }
    for name, make in makers.items():
        monkeypatch.setitem(gymnasium.registry, name, gymnasium.envs.registration.EnvSpec(name, make))
    assert returns(folder, {"id": "Pendulum-v7", "kwargs": {"g": 4}}) == near(expected)
    with pytest.warns(rleval.RlevalWarning, match="trained within .*FrameSkip {'skip': 3}"):
        assert returns(folder, {"id": "Skipping-v0", "kwargs": {"g": 4}}) == near(expected)


def test_a_folder_gives_its_final_model_and_every_zip_in_it_has_the_env(skipping):
    folder, _, expected = skipping
    for name in ("best_model", "rl_model_50_steps"):
        agent(vector_env("Pendulum-v1"), seed=1).save(folder / f"{name}.zip")
        assert rleval.load_policy(folder / f"{name}.zip").env == rleval.load_policy(folder).env
    assert returns(folder) == near(expected)
    assert returns(folder.parent / "Pendulum*") == near(expected)


def test_a_copy_from_a_model_hub_has_its_settings_beside_it(skipping):
    folder, _, expected = skipping
    for file in (folder / "Pendulum-v1").iterdir():
        file.rename(folder / file.name)
    assert returns((folder / "Pendulum-v1.zip").rename(folder / "a2c-Pendulum-v1.zip")) == near(expected)


def test_the_metrics_of_a_model_hub_are_no_model_and_its_settings_are_not_a_neighbours(skipping):
    folder, _, expected = skipping
    hub = folder / "Pendulum-v1"
    shutil.copy(folder / "Pendulum-v1.zip", hub / "a2c-Pendulum-v1.zip")
    shutil.make_archive(hub / "train_eval_metrics", "zip", hub, "config.yml")
    assert returns(hub) == near(expected)
    (folder / "Pendulum-v1.zip").rename(folder / "other.zip")
    assert rleval.load_policy(folder.rename(folder.with_name("models")) / "other.zip").env is None


def test_a_run_is_found_from_a_folder_below_and_whatever_zips_lie_with_its_settings(tmp_path):
    env = normalised(vector_env("Pendulum-v1", Thrice))
    folder = write_run(tmp_path, "Pendulum-v1", model := agent(env), SKIP | {"normalize": True})
    env.save(folder / "Pendulum-v1/vecnormalize.pkl")
    for name in ("checkpoints/rl_model_9_steps.zip", "Pendulum-v1/backup.zip", "best_model.zip"):
        model.save(folder / name)
    expected = library_returns(model, env, SEEDS)
    for path in folder.rglob("*.zip"):
        assert returns(path) == near(expected)
    assert (
        rleval.load_config({"policies": [str(folder / "checkpoints")], "evaluate": {}}).env.id
        == "Pendulum-v1"
    )


def test_a_config_may_be_keyed_by_the_env(skipping):
    folder, _, expected = skipping
    file = folder / "Pendulum-v1/config.yml"
    file.write_text(f"Hopper-v4: {{frame_stack: 2}}\nPendulum-v1: {SKIP}")
    assert returns(folder) == near(expected)
    file.write_text(f"Pendulum-v0: {SKIP}")
    with pytest.warns(rleval.RlevalWarning, match="none for Pendulum-v1"):
        rleval.load_policy(folder)


@pytest.mark.parametrize("place", ["config.yml", "../config.yml", "Pendulum-v1/config.yml"])
def test_a_config_that_is_not_used_is_named_even_for_a_copy(tmp_path, place):
    (tmp_path / "run/Pendulum-v1").mkdir(parents=True)
    agent(vector_env("Pendulum-v1")).save(path := tmp_path / "run/model.zip")
    (tmp_path / "run" / place).write_text("normalize: false")
    rleval.load_policy(path)
    (tmp_path / "run" / place).write_text(str(SKIP))
    with pytest.warns(rleval.RlevalWarning, match="sets env_wrapper, but is not used"):
        rleval.load_policy(path)
    with pytest.warns(rleval.RlevalWarning, match="sets env_wrapper, but is not used"):
        frozen = bundle.write(PolicyConfig(source=path), tmp_path / "run/frozen")
    rleval.load_policy(frozen.source)


def test_a_link_to_a_model_leads_to_its_run(skipping, tmp_path):
    (tmp_path / "latest.zip").symlink_to(skipping[0] / "Pendulum-v1.zip")
    assert returns(tmp_path / "latest.zip") == near(skipping[2])


def test_the_settings_of_another_tool_are_not_taken_for_the_zoos(tmp_path):
    agent(vector_env("Pendulum-v1")).save(tmp_path / "ppo.zip")
    for folder in (tmp_path, tmp_path / "ppo", tmp_path / "Hopper-v4"):
        folder.mkdir(exist_ok=True)
        for name in ("args.yml", "config.yml"):
            (folder / name).write_text("env: [not, an, id]")
    assert rleval.load_policy(tmp_path).env is None


def test_copies_keep_the_env_and_nothing_else_of_the_arguments(tmp_path):
    model = agent(env := vector_env("Pendulum-v1", Thrice))
    plain = write_run(tmp_path, "Pendulum-v1", model, number=2)
    folder = write_run(tmp_path, "Pendulum-v1", model, SKIP, {"storage": "mysql://me:hunter2@db"})
    for each in (folder, tmp_path):
        shutil.copy(plain / "Pendulum-v1.zip", each)
    skips, bare, same = (PolicyConfig(source=each / "Pendulum-v1.zip") for each in (folder, tmp_path, plain))
    frozen = bundle.write(skips, tmp_path / "frozen")
    assert bundle.digest(frozen) == bundle.digest(skips) != bundle.digest(bare) == bundle.digest(same)
    pickled.save(rleval.load_policy(folder), tmp_path / "saved.policy")
    shutil.rmtree(folder)
    for copy in ("frozen", "saved.policy"):
        assert returns(tmp_path / copy) == near(library_returns(model, env, SEEDS))
    assert not any(b"hunter2" in file.read_bytes() for file in (tmp_path / "frozen").iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("normalize: [", r"config\.yml: line 1"),
        ("", "found None"),
        ("- a", "expected the RL Zoo's settings"),
        ("!!python/object/apply:collections.OrderedDict\n- - - a", "pairs"),
        ("normalize: true", r"vecnormalize\.pkl"),
        ("normalize: \"dict(norm_obs=open('{ran}', 'w'))\"", "normalize: .* never run"),
        ("env_kwargs: {g: !!python/object/apply:os.mkdir ['{ran}']}", r"env_kwargs: .*os\.mkdir"),
        ("env_kwargs: dict(g=2)", "env_kwargs: .* mapping"),
        ("frame_stack: four", "frame_stack: 'four'"),
        ("env_wrapper: [{a.B: null, skip: 2}]", r"env_wrapper: .*module\.Class"),
        ("env_wrapper: absent_module.Wrapper", "needs the wrapper absent_module:Wrapper"),
        ("env_wrapper: rl_zoo3.wrappers.LowPassFilterWrapper", "LowPassFilterWrapper"),
        ("env_wrapper: {rl_zoo3.wrappers.FrameSkip: {frames: 2}}", "frames"),
        ("vec_env_wrapper: absent_module.VecThing", "absent_module"),
        ("vec_env_wrapper: stable_baselines3.common.vec_env.VecNormalize", "without the statistics"),
        (None, r"lacks the RL Zoo's config\.yml"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name_and_never_run(skipping, tmp_path, text, message):
    file = skipping[0] / "Pendulum-v1/config.yml"
    file.with_name("args.yml").unlink() if text else None
    file.unlink() if text is None else file.write_text(text.replace("{ran}", str(tmp_path / "ran")))
    with pytest.raises(rleval.InputError, match=message):
        returns(skipping[0])
    assert not (tmp_path / "ran").exists()


def test_statistics_that_the_config_does_not_ask_for_are_named_and_left(skipping):
    folder, _, expected = skipping
    normalised(vector_env("Pendulum-v1")).save(folder / "Pendulum-v1/vecnormalize.pkl")
    with pytest.warns(rleval.RlevalWarning, match=r"vecnormalize\.pkl is not used"):
        assert returns(folder) == near(expected)


def test_a_config_takes_its_env_from_runs_that_agree(skipping, tmp_path):
    folder, model, _ = skipping
    write_run(tmp_path / "sac", "Pendulum-v1", model, {"env_kwargs": {"g": 4}})
    settings = {"policies": [str(folder), str(tmp_path / "sac/*/*.zip")], "evaluate": {}}
    env = rleval.load_config(settings).env
    assert (env.id, env.kwargs) == ("Pendulum-v1", {"g": 4})
    write_run(tmp_path / "sac", "Pendulum-v1", model, number=2)
    with pytest.raises(
        rleval.ConfigError, match=r"env: .*Pendulum-v1 with {'g': 4}, but .* is for Pendulum-v1,"
    ):
        rleval.load_config(settings)


def test_runs_of_several_algorithms_are_named_for_them(tmp_path):
    for name in ("a2c", "ppo"):
        write_run(tmp_path / name, "CartPole-v1", agent(vector_env("CartPole-v1")))
    found = checkpoints.with_distinct_names(checkpoints.find(PolicySelection(source=tmp_path / "*/*")))
    assert [each.name for each in found] == [f"{name}/CartPole-v1_1/CartPole-v1" for name in ("a2c", "ppo")]


def test_a_log_is_read_through_the_policys_wrappers(tmp_path):
    model = agent(vector_env("CartPole-v1", TimeFeatureWrapper))
    folder = write_run(tmp_path, "CartPole-v1", model, {"env_wrapper": "rl_zoo3.wrappers.TimeFeatureWrapper"})
    log = rleval.collect(folder, duration=30)
    assert rleval.audit(log, policy=folder, env="CartPole-v1")["passed"].all()
    table = rleval.estimate(folder, log, env="CartPole-v1", estimators=["is"], gamma=1)
    assert table["value"].iloc[0] == pytest.approx(log.episodes["return"].mean(), rel=1e-4)


def test_a_log_that_lacks_the_policys_frame_skip_is_doubted(tmp_path):
    model = agent(vector_env("CartPole-v1"))
    log = rleval.collect(model, "CartPole-v1", duration=30)
    with pytest.warns(rleval.RlevalWarning, match="differs in `wrappers`"):
        rleval.estimate(write_run(tmp_path, "CartPole-v1", model, SKIP), log, estimators=["is"])


def test_a_broken_folder_exits_with_2(skipping, write_config, cli):
    (skipping[0] / "Pendulum-v1/config.yml").write_text("a: [")
    done = cli("check", write_config(policies=[skipping[0]], evaluate={}))
    assert (done.returncode, "config.yml: line 1" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_folder_becomes_a_champion_that_keeps_its_own_wrappers(skipping, pipeline, store, tmp_path):
    folder, model, expected = skipping
    night = {"name": tmp_path.name, "evaluate": {"seeds": SEEDS}, "gate": {"max_episodes": 20}}
    result = pipeline(night | {"policies": [str(folder)]})
    assert result.outcome == "first"
    assert result.checkpoints[0].online["return"]["mean"] == near(expected.mean())
    assert "FrameSkip" in str(store().get_run(result.checkpoints[0].run_id).data.params)
    shutil.rmtree(folder)
    assert returns(f"models:/{tmp_path.name}@champion") == near(expected)
    plain = write_run(tmp_path, "Pendulum-v1", model, {"env_kwargs": {"g": 4}})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        second = pipeline(night | {"policies": [str(plain)]})
    assert not second.gate.champion_drifted
    assert any("each within its own wrappers" in str(each.message) for each in caught)
