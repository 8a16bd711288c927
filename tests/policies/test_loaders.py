"""Files that rleval has no format for, TorchScript, and d3rlpy's files."""

import json
import shutil
import sys
import tarfile

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from test_sb3 import VECTOR, Noise
from toys import DATA

import rleval
from rleval.config import PolicySelection
from rleval.policies import pickled
from rleval.policies.policy import Actor
from rleval.policies.selection import Selector
from rleval.spaces import trees
from rleval.tracking.pyfunc import GreedyActions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")

AGENT = """
import torch

class Agent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = torch.nn.Linear(3, 4), torch.nn.Linear(3, 1)

SHARED = Agent()

def whole(path):
    agent = Agent()
    agent.load_state_dict(torch.load(path), strict=False)
    return agent

def load(path):
    agent = whole(path)
    return lambda seen: agent.actor(torch.as_tensor(seen))

def into_one(path):
    SHARED.load_state_dict(torch.load(path), strict=False)
    return SHARED.actor

def of_folder(path):
    return load(path / "weights")

def forgetful(path):
    whole(path)
"""

THROUGH_A_VARIABLE = """
def act(seen):
    return SHARED.actor(torch.as_tensor(seen))

class Acting:
    def __call__(self, seen):
        return act(seen)

def into_function(path):
    into_one(path)
    return act

def into_lambda(path):
    into_one(path)
    return lambda seen: act(seen)

def into_object(path):
    into_one(path)
    return Acting()
"""


def env():
    return Noise(VECTOR, Discrete(4))


def save_weights(path, action):
    """It always takes this action, and so earns 6 times that."""
    path.parent.mkdir(exist_ok=True)
    torch.save({"actor.weight": torch.zeros(4, 3), "actor.bias": torch.eye(4)[action]}, path)
    return path


def earned(policy):
    return rleval.evaluate(policy, env, duration=2).summary.loc["return", "mean"]


@pytest.fixture(autouse=True)
def my_agent(tmp_path, monkeypatch):
    (tmp_path / "my_agent.py").write_text(AGENT)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("my_agent", None)


def selected(tmp_path, source, seen=(), loader="my_agent:load", **settings):
    folder = tmp_path / f"kept-{len(list(tmp_path.iterdir()))}"
    folder.mkdir()
    selection = PolicySelection(source=tmp_path / source, loader=loader, output="logits", **settings)
    return list(Selector(folder, seen, freezes_code=False).select([selection]))


def test_a_loader_turns_any_files_into_checkpoints_in_the_order_of_their_steps(tmp_path):
    for name, action in {"agent_900.cleanrl_model": 1, "agent_10000.pth": 3, "agent_1000.pkl": 2}.items():
        save_weights(tmp_path / "runs" / name, action)
    found = selected(tmp_path, "runs/*")
    assert [(each.step, earned(each.policy)) for each in found] == [(900, 6), (1000, 12), (10000, 18)]
    assert [each.name for each in selected(tmp_path, "runs/*", select="latest")] == ["agent_10000"]
    seen = {each.digest for each in found}
    assert selected(tmp_path, "runs/*", seen, select="new") == []
    save_weights(tmp_path / "runs/agent_1000.pkl", 0)
    assert [each.step for each in selected(tmp_path, "runs/*", seen, select="new")] == [1000]
    assert len(selected(tmp_path, "runs/*", seen, "my_agent:into_one", select="new")) == 3


def test_a_loader_may_take_folders_and_half_written_files_are_skipped(tmp_path):
    for step in (1, 2):
        file = save_weights(tmp_path / f"step_{step}/weights", step)
    file.write_bytes(file.read_bytes()[:200])
    with pytest.warns(rleval.RlevalWarning, match="step_2 is half-written"):
        (found,) = selected(tmp_path, "step_*", loader="my_agent:of_folder", select="latest")
    assert (found.step, earned(found.policy)) == (1, 6)


def test_a_loader_that_reuses_its_network_does_not_change_an_earlier_policy(tmp_path):
    import my_agent

    paths, state = (
        [save_weights(tmp_path / f"{action}.pt", action) for action in (1, 2)],
        torch.get_rng_state(),
    )
    policies = [rleval.load_policy(path, loader=my_agent.into_one, output="logits") for path in paths]
    policies.append(rleval.load_policy(paths[0], loader="my_agent:load", output="logits"))
    assert list(map(earned, policies)) == [6, 12, 6]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("name", ["into_function", "into_lambda", "into_object"])
def test_an_installed_loader_may_keep_the_weights_in_a_variable_of_its_module(tmp_path, monkeypatch, name):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / f"team_{name}.py").write_text(AGENT + THROUGH_A_VARIABLE)
    monkeypatch.syspath_prepend(installed)
    paths = [save_weights(tmp_path / f"{action}.pt", action) for action in (1, 2)]
    policies = [rleval.load_policy(path, loader=f"team_{name}:{name}", output="logits") for path in paths]
    assert list(map(earned, policies)) == [6, 12]
    pickled.save(policies[0], tmp_path / "first.policy")
    assert earned(rleval.load_policy(tmp_path / "first.policy")) == 6


@pytest.mark.parametrize(
    ("source", "settings", "message"),
    [
        ("a.pt", {}, 'state_dict.*loader: "my_agent:load"'),
        ("a.pth", {}, 'loader: "my_agent:load"'),
        ("*.pth", {}, 'loader: "my_agent:load"'),
        ("a.pt", {"loader": "my_agent:lode"}, "loader: .* Did you mean 'load'"),
        ("a.pt", {"loader": "my_agent:load"}, "output: say what"),
        ("a.pt", {"loader": "torch:load"}, "loader: torch:load returned .* must return a network"),
        ("a.pt", {"loader": "my_agent:forgetful"}, "returned None"),
        ("a.pt", {"loader": "my_agent:whole", "output": "logits"}, r"no `forward`.*agent\.actor"),
        ("my_agent.py", {"loader": "my_agent:load"}, r"(?s)cannot load .*my_agent\.py, line 13"),
        ("models:/a@champion", {"loader": "my_agent:load"}, "loader: it is for a file"),
    ],
)
def test_a_missing_or_wrong_loader_is_explained(tmp_path, monkeypatch, source, settings, message):
    monkeypatch.chdir(tmp_path)
    for name in ("a.pt", "a.pth"):
        save_weights(tmp_path / name, 1)
    with pytest.raises(rleval.InputError, match=message):
        rleval.load_policy(source, **settings)


def test_a_loader_of_sb3_models_does_not_pass_over_their_statistics():
    folder, loader = DATA / "sb3/ppo_cartpole_vecnormalize", "stable_baselines3:PPO.load"
    with pytest.raises(rleval.InputError, match="without the statistics"):
        rleval.load_policy(folder / "model.zip", loader=loader)
    policy = rleval.load_policy(
        folder / "model.zip", loader=loader, normalization=folder / "vecnormalize.pkl"
    )
    assert policy.model.statistics is not None


@pytest.mark.slow
def test_a_champion_outlives_its_file_and_its_loader(tmp_path, pipeline, store):
    save_weights(tmp_path / "runs/agent_1.pt", 1)
    policy = {
        "source": str(tmp_path / "runs/*.pt"),
        "loader": "my_agent:load",
        "output": "logits",
        "select": "new",
    }
    night = {
        "name": tmp_path.name,
        "env": "test_loaders:env",
        "policies": [policy],
        "evaluate": {},
        "gate": {},
    }
    assert [pipeline(night).outcome for _ in range(2)] == ["first", "unchanged"]
    save_weights(tmp_path / "runs/agent_2.pt", 2)
    result = pipeline(night)
    assert (result.outcome, [each.step for each in result.checkpoints]) == ("better", [2])
    assert store().get_run(result.checkpoints[0].run_id).data.params["policy.loader"] == "my_agent:load"
    shutil.rmtree(tmp_path / "runs")
    (tmp_path / "my_agent.py").unlink()
    del sys.modules["my_agent"]
    assert earned(f"models:/{tmp_path.name}@champion") == 12


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.actor, self.dropout = torch.nn.Linear(3, 4), torch.nn.Dropout()

    def forward(self, seen):
        return self.actor(self.dropout(seen))


class WithValue(Net):
    def forward(self, seen: dict[str, torch.Tensor]):
        return seen["x"].sum(1, keepdim=True), self.actor(seen["x"])


class OfTwo(Net):
    def forward(self, seen, other):
        return self.actor(seen) + 0 * other.sum()


class OneAtATime(Net):
    def forward(self, seen):
        return self.actor(seen[:1]).squeeze(0)


class Counting(torch.nn.Module):
    @torch.jit.export
    def initial_state(self):
        return torch.zeros(1)

    def forward(self, seen, state):
        return state % 4, state + 1


EXAMPLE = torch.zeros(1, 3)


@pytest.mark.parametrize(
    ("name", "module", "space"),
    [
        ("actor.pt", lambda: torch.jit.script(Net()), VECTOR),  # Saved in training mode.
        ("actor.pth", lambda: torch.jit.trace(Net().eval(), EXAMPLE), VECTOR),
        ("actor.ts", lambda: torch.jit.trace(OneAtATime(), EXAMPLE), VECTOR),
        ("actor.zip", lambda: torch.jit.script(WithValue()), Dict({"x": VECTOR})),
        ("actor.jit", lambda: torch.jit.script(OfTwo()), Tuple([VECTOR, VECTOR])),
    ],
)
def test_torchscript_loads_under_any_name(tmp_path, name, module, space):
    module().save(tmp_path / name)
    (found,) = selected(tmp_path, "actor.*", loader=None)
    for episode in rleval.evaluate(found.bundle, lambda: Noise(space, Discrete(4)), duration=5).dataset:
        seen = torch.tensor(next(trees.leaves(episode.observations))[:-1])
        assert episode.actions.tolist() == Net().actor(seen).argmax(1).tolist()


class Unbatched(Net):
    def forward(self, seen):
        return self.actor(seen).log_softmax(0)


class OnlyVectors(Net):
    def forward(self, seen):
        return self.actor.weight.mv(seen)


class Branching(Net):
    def forward(self, seen):
        if seen[0, 0].abs() > 0.1:
            return -self.actor(seen)
        return self.actor(seen)


class EitherWay(Net):
    def forward(self, seen):
        return self.actor(seen / seen.abs().sum(0))


@pytest.mark.parametrize("kind", [Net, Unbatched, OnlyVectors, Branching])
@pytest.mark.parametrize("rows", [1, 3])
def test_torchscript_for_one_observation_gets_one_even_if_the_first_are_alike(tmp_path, kind, rows):
    torch.jit.script(module := kind().eval()).save(tmp_path / "actor.pt")
    model = rleval.load_policy(tmp_path / "actor.pt", output="logits").model
    model(np.zeros((rows, 3), np.float32))
    seen = torch.tensor([[0, 1, 2], [1, -1, 0.5]])
    expected = torch.stack([module(each[None])[0] if kind is Branching else module(each) for each in seen])
    assert model(seen.numpy()) == pytest.approx(expected.detach().numpy(), abs=1e-6)
    assert (model._way == "batch") == (kind is Net)


def test_torchscript_that_could_be_meant_with_or_without_a_batch_axis_is_refused(tmp_path):
    torch.jit.script(EitherWay()).save(tmp_path / "actor.pt")
    with pytest.raises(rleval.InputError, match="with and without a batch axis"):
        earned(rleval.load_policy(tmp_path / "actor.pt", output="logits"))


def test_torchscript_may_be_recurrent_and_may_come_from_a_loader(tmp_path):
    torch.jit.script(Counting()).save(tmp_path / "actor.pt")
    policy = rleval.load_policy(tmp_path / "actor.pt", loader="torch.jit:load", output="actions")
    assert rleval.evaluate(policy, env, duration=3).dataset[2].actions.tolist() == [0, 1, 2, 3, 0, 1]


def test_a_copy_of_torchscript_named_zip_does_not_take_the_statistics_beside_it(tmp_path):
    shutil.copy(DATA / "sb3/ppo_cartpole_vecnormalize/vecnormalize.pkl", tmp_path)
    torch.jit.script(layer := torch.nn.Linear(4, 2)).save(tmp_path / "actor.zip")
    with pytest.warns(rleval.RlevalWarning, match="played without the statistics"):
        (found,) = selected(tmp_path, "actor.zip", loader=None)
    seen = np.ones((1, 4), np.float32)
    assert rleval.load_policy(found.bundle).model(seen) == pytest.approx(layer(torch.tensor(seen)).detach())


@pytest.mark.parametrize("loader", [None, "torch.jit:load", lambda _path: Net()])
def test_statistics_beside_a_network_are_named_or_used_and_kept(tmp_path, loader):
    saved = VecNormalize(DummyVecEnv([env]))
    saved.obs_rms.mean[:], saved.obs_rms.var[:] = [1, -1, 0.5], 0.25
    saved.save(file := tmp_path / "vecnormalize.pkl")
    torch.jit.script(Net()).save(path := tmp_path / "actor.pt")
    with pytest.warns(rleval.RlevalWarning, match=r"without the statistics in .*vecnormalize\.pkl"):
        rleval.load_policy(path, loader=loader, output="logits")
    with pytest.warns(rleval.RlevalWarning, match="without the statistics"):
        selected(tmp_path, "actor.pt", loader=loader)
    (raw,), (found,) = (
        selected(tmp_path, "actor.pt", loader=loader, normalization=each) for each in (False, file)
    )
    file.unlink()
    assert raw.digest != found.digest
    assert earned(raw.bundle) != earned(found.bundle)
    seen = (episode := rleval.evaluate(found.bundle, env, duration=1).dataset[0]).observations[:-1]
    expected = Net().actor(torch.tensor(saved.normalize_obs(seen))).argmax(1).tolist()
    assert episode.actions.tolist() == expected


def test_torchscript_must_say_what_it_returns_and_draw_nothing(tmp_path):
    torch.jit.trace(Net(), EXAMPLE, check_trace=False).save(tmp_path / "actor.pt")
    with pytest.raises(rleval.InputError, match="output: say what"):
        rleval.load_policy(tmp_path / "actor.pt")
    with pytest.raises(rleval.InputError, match="draws random numbers"):
        earned(rleval.load_policy(tmp_path / "actor.pt", output="logits"))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with tarfile.open(DATA / "d3rlpy/made.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("d3rlpy"), filter="data")
    return folder


def test_d3rlpy_files_act_as_its_predict_does(made):
    probes = json.loads((made / "probes.json").read_text())
    files = [path for path in made.iterdir() if path.stem not in ("probes", "bcq")]
    assert len(files) == 20
    for path in files:
        seen, expected = (np.array(probes[path.stem][key]) for key in ("observations", "actions"))
        actor = Actor(
            rleval.load_policy(path), Discrete(3) if expected.ndim == 1 else Box(-99, 99, (1,)), "greedy"
        )
        actions = actor(seen.astype(np.uint8 if seen.ndim > 2 else np.float32), None, None)[0].sample(
            np.empty(0)
        )
        assert actions == pytest.approx(expected, abs=1e-4), path.name


def test_a_d3_file_is_frozen_and_served_and_fits_only_its_spaces(made, tmp_path):
    probe = json.loads((made / "probes.json").read_text())["dqn"]
    (found,) = Selector(tmp_path, (), freezes_code=False).select([PolicySelection(source=made / "dqn.d3")])
    assert GreedyActions(found.bundle).predict(np.array(probe["observations"])).tolist() == probe["actions"]
    with pytest.warns(rleval.RlevalWarning, match="`predict`"):
        assert len(rleval.collect(made / "cql.d3", "Pendulum-v1", duration=1)) == 1
    with pytest.raises(rleval.InputError, match="actions in a Box"):
        earned(made / "cql.d3")


@pytest.mark.parametrize("suffix", [".d3", ".pt", ".onnx"])
def test_a_d3rlpy_algorithm_that_draws_its_best_action_is_refused(made, suffix):
    with pytest.raises(rleval.InputError, match="draws random numbers"):
        rleval.evaluate(made / f"bcq{suffix}", "Pendulum-v1", duration=2)


def test_a_d3_file_is_never_run(tmp_path):
    (tmp_path / "a.d3").write_bytes(f"cos\nmkdir\n(V{tmp_path / 'ran'}\ntR.".encode())
    with pytest.raises(rleval.InputError, match=r"os\.mkdir"):
        rleval.load_policy(tmp_path / "a.d3")
    assert not (tmp_path / "ran").exists()
