"""Models of Stable-Baselines3 and sb3-contrib, saved or live, with their VecNormalize statistics."""

import base64
import copy
import io
import json
import re
import sys
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from stable_baselines3.common.vec_env import VecNormalize

from rleval import spaces
from rleval.config import zoo
from rleval.config.fields import Output, keywords_of
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError, explain, missing_extra
from rleval.policies import networks
from rleval.policies.normalization import Scale, Statistics, statistics_of
from rleval.policies.policy import Actor, Policy
from rleval.policies.sb3 import inputs, pickles, plain
from rleval.policies.sb3 import weights as sb3_weights
from rleval.policies.sb3.models import LstmModel, MaskedModel, TorchModel, has_images, output_of
from rleval.runtime import notices
from rleval.runtime.randomness import global_state_kept
from rleval.spaces import trees

# The rest serves training only, and may be pickled functions that another Python cannot load.
_REQUIRED = ("policy_class", "policy_kwargs", "observation_space", "action_space")
_OPTIONAL = (
    *("use_sde", "sde_sample_freq", "exploration_rate", "exploration_final_eps"),
    *("gae_lambda", "model_class", "_last_obs", "_last_original_obs"),
)
_TRIALS = 16


def from_object(source: Any, config: PolicyConfig) -> Policy:
    """From a live algorithm, such as `PPO(...)`, or from its `policy`."""
    saved = _read_statistics(Path(config.normalization)) if config.normalization else None
    if config.normalization is None and hasattr(source, "get_vec_normalize_env"):
        saved = source.get_vec_normalize_env()
    network: Any = networks.on_device(getattr(source, "policy", source), config.device)
    statistics = _copy_statistics(saved, network.observation_space, type(source).__name__)
    return _policy(network, statistics, type(source).__name__, vars(source), is_live=True)


def load(path: Path, config: PolicyConfig) -> Policy:
    run = zoo.run_of(path)
    with global_state_kept():
        data, weights = _read(path)
        network: Any = networks.on_device(_network(data, weights), config.device)
    saved, name, seen = _saved_statistics(path, config, data, run), path.stem, network.observation_space
    if "model_class" in data and isinstance(seen, Box):  # Only the HER class of release 1.0 wrote that.
        policy = _policy(network, None, name, data, is_live=False)
        statistics = _copy_statistics(saved, saved.observation_space, name) if saved else None
        policy = replace(policy, model=inputs.GoalModel(policy.model, statistics), observation_space=None)
    elif run and run.normalizes and run.frame_stack > 1:
        policy = _policy(network, None, name, data, is_live=False)
        frame = inputs.frame_of(seen, run.frame_stack)
        statistics = _copy_statistics(saved, frame, name) or Statistics(None)
        model = inputs.StackedModel(policy.model, statistics, frame, run.frame_stack)
        policy = replace(policy, model=model, observation_space=frame)
    else:
        policy = _policy(network, _copy_statistics(saved, seen, name), name, data, is_live=False)
    return replace(policy, env=run.env()) if run else policy


def with_statistics(policy: Policy, file: Path) -> Policy:
    """Any network or function, behind saved statistics."""
    saved = _read_statistics(file)
    space = policy.observation_space or saved.observation_space
    kind = inputs.RecurrentNormalizedModel if policy.is_recurrent else inputs.NormalizedModel
    model = kind(policy.model, _copy_statistics(saved, space, policy.name))
    return replace(policy, model=model, observation_space=space)


def _saved_statistics(
    path: Path, config: PolicyConfig, data: dict[str, Any], run: zoo.ZooRun | None
) -> VecNormalize | None:
    file, was_normalised = statistics_of(path, config.normalization), _was_normalised(data)
    is_lacking = file is None and config.normalization is None
    if was_normalised and is_lacking and not (run and run.scales_only_rewards):
        lack = f"its {zoo.CONFIG} does not say `normalize`" if run else "no statistics file lies beside it"
        raise InputError(
            f"{path} was trained with VecNormalize, but {lack}. Name the file as `normalization`, or set "
            "that to false if only the rewards were normalised."
        )
    saved = _read_statistics(file) if file else None
    if saved is not None and saved.norm_obs and was_normalised is False:
        notices.warn(
            f"{path.name} was last trained without VecNormalize, yet it is played with the statistics in "
            f"{file}. If they are another model's, set `normalization` to false."
        )
    return saved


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
        system = archive.read("system_info.txt") if "system_info.txt" in archive.namelist() else b""
    if lacking := [key for key in _REQUIRED if key not in stored]:
        raise InputError(f"{path} is not a whole Stable-Baselines3 model: it lacks its {lacking[0]}.")
    python = re.search(rb"Python: (\d+\.\d+)", system)
    data = {}
    for key in (key for key in _REQUIRED + _OPTIONAL if key in stored):
        try:
            data[key] = _value(stored[key], python[1].decode() if python else None)
        except ModuleNotFoundError as error:
            if (error.name or "").partition(".")[0] == "sb3_contrib":
                raise missing_extra("sb3-contrib", str(path)) from error
            if key in _REQUIRED:
                raise InputError(
                    f"{path} was saved with the module {error.name}, which cannot be imported here. Install "
                    "it, or put it on the import path."
                ) from error
        except Exception as error:
            if key in _REQUIRED:
                raise InputError(f"{path}: its {key} cannot be read. {explain(error)}") from error
    return data, weights


def _value(stored: Any, python: str | None) -> Any:
    if not isinstance(stored, dict) or ":serialized:" not in stored:
        return stored
    content = base64.b64decode(stored[":serialized:"])
    if b"CodeType" in content and python not in (None, f"{sys.version_info.major}.{sys.version_info.minor}"):
        raise InputError(  # Running it could crash the interpreter.
            f"It holds code that was compiled by Python {python}. Use that Python, or save the model with "
            "its classes in a module that can be imported."
        )
    return pickles.load(content)


def _network(data: dict[str, Any], weights: dict[str, torch.Tensor]) -> Any:
    kind, (settings, weights) = data["policy_class"], sb3_weights.upgraded(data["policy_kwargs"], weights)
    if data.get("use_sde"):
        settings["use_sde"] = True
    arguments: list[Any] = [data["observation_space"], data["action_space"]]
    if not _descends_from(kind, "ARSPolicy"):
        arguments.append(lambda _: 0.0)
    if plain.is_stock(kind) and "optimizer_class" in keywords_of(kind):
        settings["optimizer_class"] = _no_optimizer
    network = kind(*arguments, **settings)
    sb3_weights.fill(network, weights)
    return network.eval()


def _no_optimizer(*_: Any, **__: Any) -> None:
    """Making torch's first optimizer takes seconds of imports."""


def _descends_from(kind: type, name: str) -> bool:
    return any(each.__name__ == name for each in kind.__mro__)


def _was_normalised(data: dict[str, Any]) -> bool | None:
    """Whether it was trained under VecNormalize, judged by its last observations. None if unclear."""
    seen, original = data.get("_last_obs"), data.get("_last_original_obs")
    if "gae_lambda" in data:  # On-policy algorithms keep an original observation only under VecNormalize.
        return None if seen is None and original is None else original is not None
    space = data["observation_space"]
    if not (isinstance(space, Box) and isinstance(seen, np.ndarray) and isinstance(original, np.ndarray)):
        return None
    if not seen.shape[1:] == original.shape[1:] == space.shape:  # Frames were stacked in between.
        return None
    # The others always keep one. But if only theirs lies within the bounds, the network saw something else.
    is_inside = [bool(((space.low <= each) & (each <= space.high)).all()) for each in (original, seen)]
    return True if is_inside == [True, False] else None


def _read_statistics(path: Path) -> VecNormalize:
    try:
        statistics = pickles.load(path.read_bytes())
    except Exception as error:
        raise InputError(f"{path} cannot be read as VecNormalize statistics: {explain(error)}") from error
    if not isinstance(statistics, VecNormalize):
        raise InputError(f"{path} holds a {type(statistics).__name__}, not VecNormalize statistics.")
    return statistics


def _copy_statistics(saved: VecNormalize | None, space: spaces.Space, name: str) -> Statistics | None:
    if saved is None:
        return None

    def scale(running: Any) -> Scale:
        return Scale(copy.copy(running.mean), np.sqrt(running.var + saved.epsilon), saved.clip_obs)

    if not saved.norm_obs:
        return Statistics(None)
    scales = trees.apply(scale, saved.obs_rms)
    if isinstance(scales, dict):
        pairs = [(getattr(space, "spaces", {}).get(key), each) for key, each in scales.items()]
    else:
        pairs = [(space, scales)]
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


def _sampling_note(output: Output, data: dict[str, Any]) -> str | None:
    """How `sample` differs from the library's `predict(deterministic=False)`."""
    if output == "q_values":
        epsilon = data.get("exploration_rate") or data.get("exploration_final_eps", 0.05)
        return (
            "In `sample` mode a DQN draws from the softmax of its Q-values, whereas Stable-Baselines3 takes "
            f"the best action, or with probability epsilon any. For that, set "
            f"`mode: greedy, epsilon: {epsilon:.3g}`."
        )
    if data.get("use_sde") and (steps := data.get("sde_sample_freq", -1)) != 1:
        kept = f"{steps} steps" if steps > 0 else "a whole rollout"
        return (
            "In `sample` mode the noise of a policy with gSDE is drawn anew at every step, whereas "
            f"Stable-Baselines3 kept it for {kept} in training (sde_sample_freq: {steps}). Each action has "
            "the same distribution, but the returns can differ."
        )
    return None


def _policy(
    network: Any, statistics: Statistics | None, name: str, data: dict[str, Any], *, is_live: bool
) -> Policy:
    observed, acted = network.observation_space, network.action_space
    refuse_offset_actions(acted)
    output = output_of(network)
    general = LstmModel if hasattr(network, "lstm_actor") else TorchModel
    if not plain.is_stock(type(network)):
        _check_against_predict(Policy(general(network, None, is_live=True), output, name), network)
    model: Any = plain.of(network, statistics) or general(network, statistics, is_live=is_live)
    model.sampling_note = _sampling_note(output, data)
    if _descends_from(type(network), "MaskableActorCriticPolicy"):
        model = MaskedModel(model, acted)
    known = None if has_images(observed) else observed
    return Policy(model, output, name, observation_space=known, action_space=acted)
