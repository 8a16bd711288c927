"""The private names of other libraries that the loaders rely on. A failure says what an upgrade broke."""

import json
import zipfile

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.td3 import MlpPolicy
from torch.utils import _pytree as pytree

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def test_sb3_predicts_a_batch_of_tensors_in_units_of_one():
    """`sb3.models.TorchModel`. The public `predict` would change the network's training mode."""
    policy, seen = MlpPolicy(Box(-1, 1, (3,)), Box(0, 4, (1,)), lambda _: 0.0), torch.ones(2, 3)
    scaled = policy._predict(seen, deterministic=True).detach().numpy()
    assert 2 + 2 * scaled == pytest.approx(policy.predict(seen.numpy(), deterministic=True)[0], abs=1e-6)


@pytest.mark.parametrize("is_normalised", [True, False])
def test_sb3_saves_an_original_observation_only_under_vecnormalize(tmp_path, is_normalised):
    """`sb3.loading._was_normalised`, which refuses a model whose statistics are missing."""
    env = make_vec_env("CartPole-v1")
    A2C("MlpPolicy", VecNormalize(env) if is_normalised else env).learn(5).save(tmp_path / "model.zip")
    data = json.loads(zipfile.Path(tmp_path / "model.zip", "data").read_bytes())
    assert data["_last_obs"] is not None
    assert (data["_last_original_obs"] is not None) == is_normalised


def test_a_gymnasium_space_keeps_its_shape_and_generator_under_these_names():
    """`sb3.pickles`, which turns gym's pickled spaces into Gymnasium's."""
    space = gymnasium.Space((2,), np.float32, seed=0)
    assert vars(space)["_np_random"] is space.np_random
    space.__setstate__({"_shape": (3,)})
    assert space.shape == (3,)


def test_torch_lists_the_hooks_of_a_module():
    """`perceptron.of`, which must not compute in numpy a layer that has hooks."""
    layer = torch.nn.Tanh()
    assert (len(layer._forward_hooks), len(layer._forward_pre_hooks)) == (0, 0)
    layer.register_forward_hook(print)
    layer.register_forward_pre_hook(print)
    assert (len(layer._forward_hooks), len(layer._forward_pre_hooks)) == (1, 1)


def test_pytree_spells_the_paths_that_output_names_are_made_of():
    """`exported.network.name_at`. Users write these names in `output_name`."""
    leaves = pytree.tree_leaves_with_path(pytree.tree_map(abs, (-1, {"logits": -2})))
    assert [("".join(map(str, path)), leaf) for path, leaf in leaves] == [("[0]", 1), ("[1]['logits']", 2)]


def test_an_exported_program_tells_its_structure_and_its_batch_sizes():
    """`exported.torch_program`."""
    limits = ({0: torch.export.Dim("batch", min=3, max=5)},)
    program = torch.export.export(torch.nn.Tanh(), (torch.zeros(4, 2),), dynamic_shapes=limits)
    assert pytree.tree_unflatten(["seen"], program.call_spec.in_spec) == (("seen",), {})
    assert pytree.tree_leaves(pytree.tree_unflatten([7], program.call_spec.out_spec)) == [7]
    allowed = program.range_constraints[next(iter(program.graph.nodes)).meta["val"].shape[0].node.expr]
    assert (allowed.lower, allowed.upper) == (3, 5)


def test_torchscript_tells_its_signature_and_its_layers():
    """`exported.torchscript.Script`."""
    module = torch.jit.script(torch.nn.Embedding(2, 2))
    schema = module.forward.schema
    assert [each.name for each in schema.arguments] == ["self", "input"]
    assert (str(schema.returns[0].type), module.original_name) == ("Tensor", "Embedding")
    with torch.jit.optimized_execution(False):
        assert module(torch.tensor([1])).shape == (1, 2)
