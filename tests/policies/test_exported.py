"""ONNX and torch.export files, against the torch modules that they were exported from."""

import pickle
import shutil
import sys
import warnings

import cloudpickle
import numpy as np
import onnx
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from scipy import special, stats
from test_sb3 import Masked, Noise, mask_at
from toys import DATA, heads_paying_one, reference

import rleval
from rleval.config import PolicySelection
from rleval.policies import pickled
from rleval.policies.selection import Selector
from rleval.spaces import trees

SAMPLE = DATA / "exported/ppo_cartpole"
VECTOR = Box(-2, 2, (3,))
WEIGHTS = torch.tensor([[1.0, -2.0, 0.5], [0.3, 0.9, -1.0], [-0.7, 0.2, 1.5]])

both_formats = pytest.mark.parametrize("suffix", [".onnx", ".pt2"])


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def export(path, module, *examples, inputs=None, outputs=None):
    """For the batch size of the examples. Torch's older ONNX exporter takes a fraction of the time."""
    module = module if isinstance(module, torch.nn.Module) else Function(module)
    examples = examples or (torch.zeros(5, 3),)
    with warnings.catch_warnings(action="ignore"):
        if path.suffix == ".pt2":
            torch.export.save(torch.export.export(module, examples), path)
        else:
            torch.onnx.export(module, examples, path, input_names=inputs, output_names=outputs, dynamo=False)
    return path


def assert_has_logits(policy, logits_of, env=lambda: Noise(VECTOR, Discrete(3))):
    for episode in rleval.collect(pickle.loads(cloudpickle.dumps(policy)), env, duration=7):
        seen = trees.apply(torch.tensor, trees.take(episode.observations, slice(-1)))
        expected = torch.log_softmax(logits_of(seen), dim=1)[range(6), episode.actions]
        assert episode.action_logp == pytest.approx(expected.detach().numpy(), abs=1e-5)


def scores(observations):
    return observations @ WEIGHTS


@pytest.mark.parametrize(("name", "output"), [("actor.onnx", None), ("actor.pt2", "logits")])
def test_the_samples_reproduce_their_probe_online_and_off_policy(name, output):
    probe, policy = (
        reference("exported/ppo_cartpole/probe.json"),
        rleval.load_policy(SAMPLE / name, output=output),
    )
    assert policy.model(np.float32(probe["observations"])) == pytest.approx(
        np.array(probe["logits"]), abs=1e-6
    )
    returns = rleval.evaluate(policy, probe["env"], seeds=probe["reset_seeds"]).episodes["return"]
    assert list(returns) == probe["deterministic_returns"]
    log = heads_paying_one(probe["observations"])
    value = rleval.estimate(policy, log, estimators=["is"]).loc["is", "value"]
    assert value == pytest.approx(2 * np.array(probe["action_probs"])[:, 1].mean())


@both_formats
@pytest.mark.parametrize("shape", [(1, 3), (5, 3), (64, 3), (3,)])
def test_a_fixed_batch_size_or_none_serves_any_batch(tmp_path, suffix, shape):
    path = export(tmp_path / f"actor{suffix}", scores, torch.zeros(shape))
    assert_has_logits(rleval.load_policy(path, output="logits"), scores)


def test_the_limits_of_a_programs_batch_size_are_kept(tmp_path):
    layer, limits = torch.nn.Linear(3, 3), ({0: torch.export.Dim("batch", min=3, max=5)},)
    torch.export.save(
        torch.export.export(layer, (torch.zeros(4, 3),), dynamic_shapes=limits), tmp_path / "a.pt2"
    )
    assert_has_logits(rleval.load_policy(tmp_path, output="logits"), layer)


@both_formats
def test_a_critics_value_is_not_taken_for_the_logits(tmp_path, suffix):
    path = export(tmp_path / f"actor{suffix}", lambda x: (x.sum(1, keepdim=True), scores(x)))
    assert_has_logits(rleval.load_policy(path, output="logits"), scores)


@both_formats
def test_an_output_is_found_by_its_name(tmp_path, suffix):
    def outputs(x):
        return {"features": x * 2, "action_logits": scores(x)}

    path = export(tmp_path / f"actor{suffix}", outputs, outputs=["features", "action_logits"])
    assert_has_logits(rleval.load_policy(path), scores)
    assert_has_logits(rleval.load_policy(path, output="logits", output_name="features"), lambda x: x * 2)


@both_formats
def test_an_output_that_is_in_doubt_is_never_guessed(tmp_path, suffix):
    path = export(tmp_path / f"actor{suffix}", lambda x: (x * 2, scores(x)))
    with pytest.raises(rleval.InputError, match="output: say what the policy returns"):
        rleval.load_policy(path)
    with pytest.raises(rleval.InputError, match=r"float32\[5, 3\].*position as `output_name`"):
        rleval.load_policy(path, output="logits")
    with pytest.raises(rleval.InputError, match="output_name: 2 is none"):
        rleval.load_policy(path, output="logits", output_name=2)
    assert_has_logits(rleval.load_policy(path, output="logits", output_name=1), scores)


@both_formats
def test_a_gaussian_may_give_the_logarithm_of_its_spread(tmp_path, suffix):
    def outputs(x):
        return {"log_std": torch.tensor([0.1, 0.2, 0.3]), "value": x.sum(1), "mean": scores(x)}

    path = export(tmp_path / f"actor{suffix}", outputs, outputs=["log_std", "value", "mean"])
    policy = rleval.load_policy(path, output="gaussian")
    (episode,) = rleval.collect(policy, lambda: Noise(VECTOR, Box(-99, 99, (3,))), duration=1)
    normal = stats.norm(episode.observations[:-1] @ WEIGHTS.numpy(), np.exp([0.1, 0.2, 0.3]))
    assert episode.action_logp == pytest.approx(normal.logpdf(episode.actions).sum(axis=1), abs=1e-4)


@both_formats
def test_the_parts_of_a_dict_go_to_the_inputs_by_name(tmp_path, suffix):
    class Parts(torch.nn.Module):
        def forward(self, obs):
            return scores(obs["speed"]) + 3 * obs["top_speed"] + WEIGHTS[obs["gear"]]

    example = {"top_speed": torch.zeros(2, 3), "speed": torch.zeros(2, 3), "gear": torch.zeros(2).long()}
    examples = (example, {}) if suffix == ".onnx" else (example,)
    policy = rleval.load_policy(
        export(tmp_path / f"a{suffix}", Parts(), *examples, inputs=list(example)), output="logits"
    )
    observed = Dict({"speed": VECTOR, "gear": Discrete(3), "top_speed": Box(0, 1, (3,))})
    assert_has_logits(policy, Parts(), lambda: Noise(observed, Discrete(3)))
    with pytest.raises(rleval.InputError, match=r"top_speed.* by name.* the env has Box"):
        rleval.evaluate(policy, lambda: Noise(VECTOR, Discrete(3)))


def test_the_parts_of_a_tuple_go_to_the_inputs_in_order(tmp_path):
    path = export(tmp_path / "a.onnx", lambda x, y: scores(x) - y, torch.zeros(2, 3), torch.zeros(2, 3))
    observed = Tuple([VECTOR, Box(0, 1, (3,))])
    assert_has_logits(
        rleval.load_policy(path, output="logits"),
        lambda x: scores(x[0]) - x[1],
        lambda: Noise(observed, Discrete(3)),
    )


def test_an_input_for_masks_gets_them(tmp_path):
    def choose(masks, x):
        return torch.where(masks, scores(x), -1e9).argmax(1), x.sum(1)

    examples = torch.ones(2, 3).bool(), torch.zeros(2, 3)
    path = export(tmp_path / "a.onnx", choose, *examples, inputs=["action_masks", "obs"])
    policy = rleval.load_policy(path, output="actions")
    masks = np.array([mask_at(Discrete(3), step) for step in range(6)])
    for episode in rleval.evaluate(policy, lambda: Masked(VECTOR, Discrete(3)), duration=3).dataset:
        allowed = special.softmax(episode.observations[:-1] @ WEIGHTS.numpy(), axis=1) * masks
        assert list(episode.actions) == list(allowed.argmax(axis=1))


@pytest.mark.parametrize(
    ("observed", "acted", "message"),
    [
        (Box(0, 1, (3, 2)), Discrete(3), r"float32\[1, 2, 3\]\), but the env has Box.*\(3, 2\)"),
        (Box(0, 1, (2, 3)), Discrete(4), r"logits: float32\[1, 3\]\), but the env has Discrete\(4\)"),
    ],
)
def test_other_spaces_are_refused_before_any_episode(tmp_path, observed, acted, message):
    path = export(tmp_path / "a.onnx", lambda x: x.sum(1), torch.zeros(1, 2, 3), outputs=["logits"])
    with pytest.raises(rleval.InputError, match=f"^The policy a is for .*{message}"):
        rleval.evaluate(path, lambda: Noise(observed, acted))


@both_formats
@pytest.mark.parametrize("function", [lambda x: x + torch.randn_like(x), lambda x: x - x.mean(0)])
def test_a_graph_that_draws_or_mixes_rows_is_refused(tmp_path, suffix, function):
    path, before = export(tmp_path / f"a{suffix}", function), torch.get_rng_state()
    with pytest.raises(rleval.InputError, match="draws random numbers, or mixes the rows"):
        rleval.load_policy(path, output="actions")
    assert torch.equal(torch.get_rng_state(), before)


def selected(source, folder, **settings):
    return list(Selector(folder, (), freezes_code=True).select([PolicySelection(source=source, **settings)]))


def test_weights_beside_an_onnx_file_are_part_of_the_policy(tmp_path):
    (folder := tmp_path / "models").mkdir()
    layer = torch.nn.Linear(3, 3)
    model = onnx.load(export(folder / "a.onnx", layer))
    onnx.save(model, folder / "a.onnx", save_as_external_data=True, location="a.onnx.data", size_threshold=0)
    (first,) = selected(folder, tmp_path / "first", output="logits")
    (folder / "a.onnx.data").write_bytes(bytes(48))
    (second,) = selected(folder, tmp_path / "second", output="logits")
    assert first.digest != second.digest
    (folder / "a.onnx.data").unlink()
    with pytest.raises(rleval.InputError, match=r"keeps its weights in a\.onnx\.data"):
        rleval.load_policy(folder, output="logits")
    assert_has_logits(rleval.load_policy(first.bundle), layer)


@both_formats
def test_a_frozen_copy_remembers_what_the_file_returns(tmp_path, suffix):
    path = export(tmp_path / f"actor{suffix}", lambda x: (x * 2, scores(x)))
    one, other = (selected(path, tmp_path / str(at), output="logits", output_name=at)[0] for at in (0, 1))
    assert one.digest != other.digest
    assert_has_logits(rleval.load_policy(other.bundle), scores)


@both_formats
@pytest.mark.parametrize("size", [0, 1, 2, 9000, -3])
def test_a_file_that_is_cut_off_is_named_and_skipped(tmp_path, suffix, size):
    (path := tmp_path / f"cut{suffix}").write_bytes((SAMPLE / f"actor{suffix}").read_bytes()[:size])
    with pytest.raises(rleval.InputError, match=f"cut{suffix} is not a whole"):
        rleval.load_policy(path, output="logits")
    with pytest.warns(rleval.RlevalWarning, match="half-written"):
        assert selected(path, tmp_path / "copies", output="logits") == []


@both_formats
def test_a_file_of_another_format_is_named(tmp_path, suffix):
    path = shutil.copy(DATA / "sb3/ppo_cartpole/model.zip", tmp_path / f"other{suffix}")
    with pytest.raises(rleval.InputError, match=f"other{suffix}"):
        rleval.load_policy(path, output="logits")


def test_playing_a_file_does_not_change_its_fingerprint():
    policy = rleval.load_policy(SAMPLE / "actor.onnx")
    before = pickled.fingerprint(policy)
    rleval.evaluate(policy, "CartPole-v1", duration=1)
    assert pickled.fingerprint(policy) == before


def test_without_onnxruntime_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(rleval.InputError, match=r'pip install "\.\[onnx\]"'):
        rleval.load_policy(SAMPLE / "actor.onnx")
