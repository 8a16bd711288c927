"""Models of Stable-Baselines3 and sb3-contrib, saved or live, with their VecNormalize statistics."""

import copy
import io
import json
import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecNormalize
from stable_baselines3.common.vec_env.patch_gym import _convert_space

from rleval import notices, spaces, trees
from rleval.config.fields import keywords_of
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError, explain, missing_extra
from rleval.policies import networks, sb3_plain
from rleval.policies.normalization import Scale, Statistics, statistics_of
from rleval.policies.policy import Actor, Policy
from rleval.policies.sb3_models import LstmModel, MaskedModel, TorchModel, has_images, output_of
from rleval.randomness import global_state_kept

_Sb3Model = TorchModel  # Stored `.policy` files have it under this name.

# The rest serves training only, and may be pickled functions that another Python cannot load.
_NEEDED = ("policy_class", "policy_kwargs", "observation_space", "action_space")
_HINTS = ("use_sde", "gae_lambda", "_last_obs", "_last_original_obs")
_TRIALS = 16


def from_object(source: Any, config: PolicyConfig) -> Policy:
    """An algorithm, or its policy."""
    saved = _read_statistics(Path(config.normalization)) if config.normalization else None
    if config.normalization is None and hasattr(source, "get_vec_normalize_env"):
        saved = source.get_vec_normalize_env()
    network = networks.on_device(getattr(source, "policy", source), config.device)
    return _policy(network, saved, type(source).__name__, is_live=True)


def load(path: Path, config: PolicyConfig) -> Policy:
    with global_state_kept():
        data, weights = _read(path)
        network = networks.on_device(_network(data, weights), config.device)
    file = statistics_of(path, config.normalization)
    saved = _read_statistics(file) if file else None
    was_normalised = _was_normalised(data)
    if config.normalization is None and file is None and was_normalised:
        raise InputError(
            f"{path} was trained with VecNormalize, but no statistics file lies beside it. Name the file as "
            "`normalization`, or set that to false if only the rewards were normalised."
        )
    if saved is not None and saved.norm_obs and was_normalised is False:
        notices.warn(
            f"{path.name} was last trained without VecNormalize, yet it is played with the statistics in "
            f"{file}. If they are another model's, set `normalization` to false."
        )
    return _policy(network, saved, path.stem, is_live=False)


def _read(path: Path) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not a whole zip archive: it is empty, cut off or of another format.")
    with zipfile.ZipFile(path) as archive:
        if not {"data", "policy.pth"} <= set(archive.namelist()):
            raise InputError(
                f"{path} is not a Stable-Baselines3 model, or is cut off: it lacks `data` or `policy.pth`."
            )
        stored = json.loads(archive.read("data"))
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
    with warnings.catch_warnings(record=True) as failures:
        warnings.simplefilter("always")
        try:
            data = json_to_data(json.dumps({key: stored[key] for key in _NEEDED + _HINTS if key in stored}))
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] == "sb3_contrib":
                raise missing_extra("sb3-contrib", str(path)) from error
            raise InputError(
                f"{path} was saved with the module {error.name}, which cannot be imported here. Install it, "
                "or put it on the import path."
            ) from error
    if lacking := [key for key in _NEEDED if key not in data]:
        cause = "".join(f" {str(each.message).splitlines()[-1]}" for each in failures[:1])
        raise InputError(f"{path}: its {lacking[0]} cannot be read.{cause}")
    return data, weights


def _network(data: dict[str, Any], weights: dict[str, torch.Tensor]) -> Any:
    kind, settings = data["policy_class"], dict(data["policy_kwargs"])
    settings.pop("device", None)
    if data.get("use_sde"):
        settings["use_sde"] = True
    arguments: list[Any] = [_convert_space(data["observation_space"]), _convert_space(data["action_space"])]
    if not _descends_from(kind, "ARSPolicy"):
        arguments.append(lambda _: 0.0)
    if sb3_plain.is_stock(kind) and "optimizer_class" in keywords_of(kind):
        settings["optimizer_class"] = _no_optimizer
    network = kind(*arguments, **settings)
    network.load_state_dict(weights)
    return network.eval()


def _no_optimizer(*_: Any, **__: Any) -> None:
    """Making torch's first optimizer takes seconds of imports."""


def _descends_from(kind: type, name: str) -> bool:
    return any(each.__name__ == name for each in kind.__mro__)


def _was_normalised(data: dict[str, Any]) -> bool | None:
    """From the last observations of training. None if they do not tell."""
    seen, original = data.get("_last_obs"), data.get("_last_original_obs")
    if "gae_lambda" in data:  # On-policy algorithms keep an original observation only under VecNormalize.
        return None if seen is None and original is None else original is not None
    space = data["observation_space"]
    if seen is None or original is None or not isinstance(space, Box):
        return None
    # The others always keep one. But if only theirs lies within the bounds, the network saw something else.
    is_inside = [bool(((space.low <= each) & (each <= space.high)).all()) for each in (original, seen)]
    return True if is_inside == [True, False] else None


def _read_statistics(path: Path) -> VecNormalize:
    try:
        statistics = pickle.loads(path.read_bytes())
    except Exception as error:
        raise InputError(f"{path} cannot be read as VecNormalize statistics: {explain(error)}") from error
    if not isinstance(statistics, VecNormalize):
        raise InputError(f"{path} holds a {type(statistics).__name__}, not VecNormalize statistics.")
    return statistics


def _frozen(saved: VecNormalize, space: spaces.Space, name: str) -> Statistics:
    def scale(running: Any) -> Scale:
        return Scale(copy.copy(running.mean), np.sqrt(running.var + saved.epsilon), saved.clip_obs)

    if not saved.norm_obs:
        return Statistics(None)
    scales = trees.apply(scale, saved.obs_rms)
    parts = getattr(space, "spaces", {})
    pairs = (
        [(parts.get(key), each) for key, each in scales.items()]
        if isinstance(scales, dict)
        else [(space, scales)]
    )
    if any(part is None or part.shape != np.shape(each.mean) for part, each in pairs):
        raise InputError(
            f"The policy {name} is for observations in {space}, but its VecNormalize statistics are for "
            f"{saved.observation_space}."
        )
    return Statistics(scales)


def refuse_offset_actions(space: spaces.Space) -> None:
    if np.any(getattr(space, "start", 0)):
        raise InputError(
            f"Stable-Baselines3 counts actions from 0, but the action space is {space}. Shift it with a "
            "wrapper, such as gymnasium.wrappers.TransformAction."
        )


def _check_against_predict(policy: Policy, network: Any) -> None:
    """A class of the user's own may choose its actions in a method that we never call."""
    space = copy.deepcopy(network.observation_space)
    space.seed(0)
    seen = trees.stack([space.sample() for _ in range(_TRIALS)])
    actor = Actor(policy, network.action_space, "greedy")
    state = actor.initial_states(_TRIALS)
    try:
        with global_state_kept(), networks.inference(network):
            theirs = network.predict(seen, deterministic=True)[0]
            ours = actor(seen, state, None)[0].sample(np.empty(0))
    except Exception:  # It may refuse made-up observations. Real ones will show any fault.
        return
    if not np.allclose(ours, theirs, rtol=1e-3, atol=1e-3):
        raise InputError(
            f"The policy class {type(network).__name__} does not act by its distribution or its Q-values. "
            "Call its `predict` in a function of your own, and name that, with `output: actions`."
        )


def _policy(network: Any, saved: VecNormalize | None, name: str, *, is_live: bool) -> Policy:
    observed, acted = network.observation_space, network.action_space
    refuse_offset_actions(acted)
    statistics = None if saved is None else _frozen(saved, observed, name)
    general = LstmModel if hasattr(network, "lstm_actor") else TorchModel
    if not sb3_plain.is_stock(type(network)):
        _check_against_predict(
            Policy(general(network, None, is_live=True), output_of(network), name), network
        )
    model: Any = sb3_plain.of(network, statistics) or general(network, statistics, is_live=is_live)
    if _descends_from(type(network), "MaskableActorCriticPolicy"):
        model = MaskedModel(model, acted)
    known = None if has_images(observed) else observed
    return Policy(model, output_of(network), name, observation_space=known, action_space=acted)
