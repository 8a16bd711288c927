"""Stable-Baselines3 models, saved or live, with their VecNormalize statistics."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.save_util import load_from_zip_file
from stable_baselines3.common.vec_env import VecNormalize

from rleval import spaces
from rleval.config.fields import Output
from rleval.errors import InputError, explain
from rleval.policies.networks import inference
from rleval.policies.normalization import Normalization, statistics_of
from rleval.policies.policy import Policy
from rleval.randomness import global_state_kept
from rleval.trees import Tree

# These serve training only, and may be pickled functions that another Python cannot load.
_UNUSED = dict.fromkeys(
    ("learning_rate", "lr_schedule", "clip_range", "clip_range_vf", "exploration_schedule")
)


class _Sb3Model:
    def __init__(self, network: Any, statistics: VecNormalize | None) -> None:
        if hasattr(network, "lstm_actor"):
            raise InputError(
                "sb3-contrib's recurrent policies load only as a model of your own with `initial_state`."
            )
        self.network, self.statistics = network, statistics
        self.output = _output_of(network)

    def __call__(self, observations: Tree) -> Any:
        network = self.network
        if self.statistics is not None:
            observations = self.statistics.normalize_obs(observations)
        with inference(network):
            inputs = network.obs_to_tensor(observations)[0]
            if self.output == "q_values":
                return network.q_net(inputs)
            if self.output == "actions":
                scaled = network.actor(inputs).cpu().numpy()
                return network.unscale_action(scaled.reshape(-1, *network.action_space.shape))
            if hasattr(network, "get_distribution"):
                inner = network.get_distribution(inputs)
            else:
                mean, log_std, extra = network.actor.get_action_dist_params(inputs)
                inner = network.actor.action_dist.proba_distribution(mean, log_std, **extra)
            parts = inner.distribution
            if self.output != "logits":
                return parts.loc, parts.scale
            return (
                torch.cat([part.logits for part in parts], dim=1) if isinstance(parts, list) else parts.logits
            )


def _output_of(network: Any) -> Output:
    if hasattr(network, "q_net"):
        return "q_values"
    if hasattr(network, "get_distribution"):
        if not hasattr(network, "log_std"):
            return "logits"
        return "squashed_gaussian" if network.squash_output else "gaussian"
    if hasattr(network, "actor"):
        return "squashed_gaussian" if hasattr(network.actor, "get_action_dist_params") else "actions"
    raise InputError(f"The Stable-Baselines3 policy {type(network).__name__} is not supported.")


def from_object(source: Any, normalization: Normalization) -> Policy:
    """An algorithm, or its policy."""
    statistics = _read_statistics(Path(normalization)) if normalization else None
    if normalization is None and hasattr(source, "get_vec_normalize_env"):
        live = source.get_vec_normalize_env()
        statistics = pickle.loads(pickle.dumps(live))  # Pickling leaves the env out.
    return _policy(getattr(source, "policy", source), statistics, type(source).__name__)


def load(path: Path, normalization: Normalization) -> Policy:
    with global_state_kept(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Could not deserialize object")
        data, weights, _ = load_from_zip_file(path, device="cpu", custom_objects=_UNUSED)
        if not data or "policy_class" not in data or "policy" not in weights:
            raise InputError(
                f"{path} is not a Stable-Baselines3 model, or its policy's class cannot be imported."
            )
        settings = dict(data["policy_kwargs"])
        settings.pop("device", None)
        if data.get("use_sde"):
            settings["use_sde"] = True
        network = data["policy_class"](
            data["observation_space"], data["action_space"], lambda _: 0.0, **settings
        )
        network.load_state_dict(weights["policy"])
    network.set_training_mode(False)
    file = statistics_of(path, normalization)
    # On-policy algorithms keep an unnormalised observation only under VecNormalize; the others always do.
    was_normalised = "gae_lambda" in data and data.get("_last_original_obs") is not None
    if normalization is None and file is None and was_normalised:
        raise InputError(
            f"{path} was trained with VecNormalize, but no statistics file lies beside it. Name the file as "
            "`normalization`, or set that to false if only the rewards were normalised."
        )
    return _policy(network, _read_statistics(file) if file else None, path.stem)


def _read_statistics(path: Path) -> VecNormalize:
    try:
        statistics = pickle.loads(path.read_bytes())
    except Exception as error:
        raise InputError(f"{path} cannot be read as VecNormalize statistics: {explain(error)}") from error
    if not isinstance(statistics, VecNormalize):
        raise InputError(f"{path} holds a {type(statistics).__name__}, not VecNormalize statistics.")
    return statistics


def refuse_offset_actions(space: spaces.Space) -> None:
    if np.any(getattr(space, "start", 0)):
        raise InputError(
            f"Stable-Baselines3 counts actions from 0, but the action space is {space}. Shift it with a "
            "wrapper, such as gymnasium.wrappers.TransformAction."
        )


def _policy(network: Any, statistics: VecNormalize | None, name: str) -> Policy:
    refuse_offset_actions(network.action_space)
    model = _Sb3Model(network, statistics)
    return Policy(
        model,
        model.output,
        name,
        observation_space=_as_the_env_has_it(network.observation_space),
        action_space=network.action_space,
    )


def _as_the_env_has_it(space: spaces.Space) -> spaces.Space | None:
    """Training may have moved an image's channels, so the env's own shape is unknown; the model checks it."""
    parts = space.spaces.values() if hasattr(space, "spaces") else [space]
    return None if any(len(part.shape or ()) == 3 and part.dtype == np.uint8 for part in parts) else space
