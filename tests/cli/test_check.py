"""`rleval check` proves that the night will start."""

import gymnasium
import pytest
import torch
import yaml
from toys import DATA, Scripted, fixed

import rleval
from rleval.cli.rehearsal import rehearse

ONE = {"source": "toys:always_one", "output": "actions"}
POLE = {"env": "CartPole-v1", "policies": [ONE], "evaluate": {}}


def rehearsed(settings):
    return rehearse(rleval.load_config(settings), "night.yaml")


class Old(Scripted):
    def step(self, action):
        return super().step(action)[:4]


class Unsendable:
    output = "actions"

    def __init__(self):
        self.plan = (each for each in ())

    def __call__(self, observations):
        return [0] * len(observations)


def test_it_makes_each_env_loads_a_policy_steps_and_opens_the_log(tmp_path):
    log = rleval.collect(fixed([0.5, 0.5]), "CartPole-v1", duration=3)
    variants = {"short": {"kwargs": {"sutton_barto_reward": True}}}
    done = rehearsed(
        POLE
        | {"evaluate": {"variants": variants}, "ope": {"dataset": log.save(tmp_path / "log")}, "gate": {}}
    )
    assert [line.partition(" took ")[0] for line in done] == [
        f"ope.dataset: read 3 episodes, {log.steps} steps",
        "policies.0: loaded toys:always_one",
        "env: made CartPole-v1",
        "policies.0: toys:always_one",
        "evaluate.variants.short: made CartPole-v1",
        "policies.0: toys:always_one",
        "policies.0: toys:always_one fits the log",
    ]


@pytest.mark.parametrize(
    "env", ["CartPole-v1", "Pendulum-v1", "Taxi-v4", {"id": "CartPole-v1", "vectorized": "native"}]
)
def test_a_watched_folder_with_no_checkpoint_yet_still_gets_a_step(env, tmp_path):
    done = rehearsed(POLE | {"env": env, "policies": [{"source": f"{tmp_path}/*.zip", "select": "new"}]})
    assert done[0] == "policies.0: no checkpoint yet"
    assert "a constant policy took" in done[-1]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"env": {"id": "CartPole-v1", "kwargs": {"lenght": 1}}}, "night.yaml: env: .*'lenght'"),
        ({"evaluate": {"variants": {"v": {"kwargs": {"g": 1}}}}}, "evaluate.variants.v: .*'g'"),
        ({"env": Old}, "step returned 4 values"),
        ({"policies": [ONE, {"source": "toys:broken", "output": "probs"}]}, "policies.1: .*no luck"),
        (
            {"env": "Acrobot-v1", "policies": [DATA / "sb3/ppo_cartpole/model.zip"]},
            "policies.0: .*is for observations",
        ),
        ({"collect": {"policy": {"source": "toys:broken", "output": "probs"}}}, "collect.policy: .*no luck"),
        ({"env": "Pendulum-v1", "policies": [], "train": {"algorithm": "dqn"}}, "train: .*dqn does not fit"),
        ({"policies": [{"source": Unsendable}], "gate": {}}, "policies.0: .*generator"),
        ({"ope": {"dataset": DATA / "sb3/ppo_cartpole/probe.json"}}, "ope.dataset: "),
        (
            {"evaluate": False, "env": None, "policies": [DATA / "sb3/ppo_cartpole/model.zip"]}
            | {"ope": {"dataset": DATA / "minari/pendulum_hdf5-v0"}},
            "policies.0: ",
        ),
    ],
)
def test_what_would_stop_the_night_is_named_by_its_setting(changes, words):
    with pytest.raises(rleval.ConfigError, match=words) as caught:
        rehearsed(POLE | changes)
    assert len(caught.value.problems) == 1


def test_an_env_keeps_its_own_time_limit_for_the_steps_of_its_reset():
    class Settles(gymnasium.Wrapper):
        def reset(self, **options):
            result = self.env.reset(**options)
            assert not any(self.env.step(1)[3] for _ in range(15))
            return result

    assert "took 24 steps" in rehearsed(POLE | {"env": {"id": "MountainCar-v0", "wrappers": [Settles]}})[-1]


def test_it_warns_of_an_env_that_is_not_what_it_seems():
    def env():
        return gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))

    with pytest.warns(rleval.RlevalWarning, match="learns its statistics"):
        rehearsed(POLE | {"env": env})


def test_the_command_refuses_bare_weights_unless_quick_and_leaves_nothing_behind(cli, write_config, tmp_path):
    torch.save(torch.nn.Linear(4, 2).state_dict(), tmp_path / "agent_100.pt")
    config = write_config(**POLE | {"policies": ["agent_*.pt"]})
    full, quick = (cli("check", config, *flag, RLEVAL_HOME=None) for flag in ([], ["--quick"]))
    assert (full.returncode, full.stdout, "loader" in full.stderr) == (2, "", True)
    assert (quick.returncode, yaml.safe_load(quick.stdout)["env"]["id"]) == (0, "CartPole-v1")
    assert sorted(each.name for each in tmp_path.iterdir()) == ["agent_100.pt", "config.yaml"]
