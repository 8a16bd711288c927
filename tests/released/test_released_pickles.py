"""Pickled policies and datasets that the first release wrote, with a policy of each class of model.

A renamed class needs a line in rleval/policies/old_names.py. A renamed attribute needs a `__setstate__`.
"""

import importlib

import numpy as np
import pytest

import rleval

QUICK = [
    "named_actions.policy",
    "onnx.policy",
    "our_helpers.policy",
    "rllib_dqn.policy",
    "rllib_ppo_filtered.policy",
    "rllib_ppo_flattened.policy",
    "rllib_sac.policy",
    "sb3_deterministic.policy",
    "sb3_gaussian.policy",
    "sb3_normalized.policy",
    "sb3_squashed.policy",
]
WITH_TORCH = [
    "named_actions.zip",
    "pt2.policy",
    "pt2_unbatched.policy",
    "q_network.policy",
    "recurrent_network.policy",
    "rllib_ppo_image.policy",
    "rllib_ppo_lstm.policy",
    "sb3_lstm.policy",
    "sb3_masked.policy",
    "sb3_torch.policy",
]


@pytest.mark.filterwarnings("ignore:A MaskablePPO policy got no action masks")
@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(each, marks=pytest.mark.slow) for each in WITH_TORCH)]
)
def test_a_stored_policy_acts_as_it_did(sample, name):
    path = sample("pickles") / name
    before, noise = rleval.read_dataset(path.with_suffix("")), importlib.import_module("mine").Noise
    now = rleval.collect(path, lambda: noise(before.observation_space, before.action_space), duration=2)
    assert (len(before), before.steps) == (2, 6)
    for old, new in zip(before, now, strict=True):
        np.testing.assert_equal(new.observations, old.observations)
        np.testing.assert_allclose(new.actions, old.actions, atol=1e-5)
        np.testing.assert_allclose(new.action_logp, old.action_logp, atol=1e-4)


def test_every_stored_policy_is_tried(released):
    assert {path.name for path in released.glob("pickles/*.policy")} <= {*QUICK, *WITH_TORCH}
