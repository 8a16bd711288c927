"""From a file, a name or an object to a policy."""

import importlib
import inspect
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

from rleval.config import zoo
from rleval.config.base import checked_options
from rleval.config.fields import Device, Output
from rleval.config.policy import LOADER_ADVICE, POLICY_SUFFIXES, PolicyConfig, is_model_file, is_torchscript
from rleval.errors import InputError, RlevalError, brief, explain, not_allowed
from rleval.policies import bundle, pickled, unused, user_loader
from rleval.policies.normalization import statistics_of
from rleval.policies.policy import Policy
from rleval.policies.rllib import folders
from rleval.runtime import files, notices, remote
from rleval.usercode import references

_LOADERS = {
    ".zip": "sb3.loading",
    ".onnx": "exported.onnx_graph",
    ".pt2": "exported.torch_program",
    ".pt": "q_network",
    ".d3": "d3rlpy.model",
    pickled.SUFFIX: "pickled",
    "torchscript": "exported.torchscript",
    "folder": "rllib.loading",
}
"""The module with `load(path, config)` for each kind of saved model. Only the one needed is imported."""
_NO_NAMED_OUTPUTS = "output_name: this is for .onnx and .pt2 files, and for TorchScript."


@checked_options
def load_policy(
    source: Any,
    *,
    loader: str | Callable[[Path], Any] | None = None,
    output: Output | None = None,
    output_name: str | int | Sequence[str | int] | None = None,
    temperature: float | None = None,
    normalization: str | Path | Literal[False] | None = None,
    device: Device | None = None,
) -> Policy:
    """Load a policy from a saved model, the model registry, or your own code.

    Args:
        source: A saved model: a Stable-Baselines3 `.zip`, an `.onnx`, `.pt2`, TorchScript, `.d3` or
            `.policy` file, an RLlib checkpoint, or an RL Zoo folder (which gives its final model). Or a
            registered model, such as `models:/name@champion`. Or code: a function of a batch of
            observations, a torch module or a Stable-Baselines3 model, as an object or as `module:name`.
        loader: For any other file or folder: a function, or its `module:name`, that takes the path and
            returns a network or a function.
        output: What a function, a network or an exported file returns: `probs`, `logits`, `q_values`,
            `actions`, `gaussian` or `squashed_gaussian`. A Gaussian is a pair of means and standard
            deviations. Not needed where the saved model, or the code's attribute `output`, says so.
        output_name: Which of an exported file's outputs to use, by name or position. For a Gaussian, a pair.
        temperature: Divides logits, Q-values or log-probabilities before the softmax that `sample` mode
            draws from. By default 1, unless the policy was saved with another.
        normalization: A file of VecNormalize statistics, or False for none. By default a
            Stable-Baselines3 zip gets the file that lies beside it.
        device: Where the network computes: `cpu`, `cuda`, `mps`, or `auto` for any GPU. By default the CPU,
            or wherever a live network already is.

    Returns:
        The policy, which `evaluate`, `collect` and `estimate` take.

    Raises:
        InputError: The source cannot be loaded, or an option does not apply to it.

    Example:
        A function gets a batch of observations, and answers for each row.

        >>> import rleval
        >>> def follow_the_pole(observations):
        ...     return (observations[:, 2] + observations[:, 3] > 0).astype(int)
        >>> policy = rleval.load_policy(follow_the_pole, output="actions")
        >>> result = rleval.evaluate(policy, "CartPole-v1", duration=5)
        >>> bool(result.episodes["return"].min() > 100)
        True

        A file of your own format needs a `loader`.

        >>> import numpy as np
        >>> np.save("weights.npy", np.ones((4, 2)))
        >>> def load(path):
        ...     weights = np.load(path)
        ...     return lambda observations: observations @ weights
        >>> rleval.load_policy("weights.npy", loader=load, output="logits")
        Policy('weights', output='logits')
    """
    return load(
        PolicyConfig(
            source=source,
            loader=loader,
            output=output,
            output_name=output_name,
            temperature=temperature,
            normalization=normalization,
            device=device,
        )
    )


def as_policy(source: Any) -> Policy:
    """A policy as it is, or whatever a config's `policy` may be."""
    return source if isinstance(source, Policy) else load(PolicyConfig.parse(source, "policy"))


def policy_files(source: str, loader: Any = None) -> list[Path]:
    """The saved models, files or folders, that a path, a folder of them or a glob stands for.

    With a loader, each match is one.
    """
    if loader is not None:
        return files.matching(source)
    if Path(source).is_file():
        return [Path(source)]
    found = [
        each
        for path in files.matching(source)
        for each in (path.iterdir() if path.is_dir() and not _is_model(path) else [path])
    ]
    return sorted(set(filter(_is_model, found)), key=files.natural_order)


def _is_model(path: Path) -> bool:
    if path.is_file():
        return is_model_file(path) and path.name != zoo.HUB_METRICS
    return bundle.is_bundle(path) or folders.is_checkpoint(path)


def is_registered(source: Any) -> bool:
    return remote.scheme_of(source) == "models"


def is_code(source: Any) -> bool:
    return not isinstance(source, str) or references.is_reference(source)


def is_saved(source: Any) -> bool:
    return not is_code(source) and not is_registered(source)


def fetched(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """A registered model, downloaded into `folder`."""
    return unbundled(config, remote.downloader(config.source)(config.source, folder))


def unbundled(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """A frozen policy keeps its own settings, but for those that `config` changes."""
    changes = config.model_dump(exclude={"source"}, exclude_defaults=True)
    return bundle.read(folder).model_copy(update=changes)


def no_model_in(source: str) -> InputError:
    kinds = f"saved model ({', '.join(POLICY_SUFFIXES)}) or RLlib checkpoint"
    return InputError(f"{source} holds no {kinds}. {LOADER_ADVICE}")


def load(config: PolicyConfig) -> Policy:
    if is_registered(config.source):
        with tempfile.TemporaryDirectory() as scratch:
            return replace(load(fetched(config, Path(scratch))), name=config.source)
    path = _only_model(config) if is_saved(config.source) else None
    if config.loader is not None and path:
        policy = _from_code(user_loader.call(config.loader, path), path.stem, config)
        _refuse_to_pass_over(path, policy, config)
        if policy.env is None:
            unused.warn_beside_network(path, config, has_statistics=_has_statistics(policy))
    elif path is None:
        policy = _from_code(references.resolve(config.source), references.name_of(config.source), config)
    elif bundle.is_bundle(path):
        return load(unbundled(config, path))
    else:
        policy = _from_file(path, config)
        bundle.warn_of_unused(config.model_copy(update={"source": str(path)}))
    if config.output not in (None, policy.output):
        raise InputError(
            f"output: {policy.name} returns {policy.output}, not {config.output}. Leave `output` out."
        )
    if config.normalization and not _has_statistics(policy):
        if not (path and (config.loader is not None or is_torchscript(path))):
            raise InputError(
                "normalization: this is for Stable-Baselines3 models, TorchScript files and what a `loader` "
                f"returns, and {policy.name} is none."
            )
        from rleval.policies.sb3 import loading as sb3

        policy = sb3.with_statistics(policy, Path(config.normalization))
    if config.temperature is None or config.temperature == policy.temperature:
        return policy
    if policy.output not in ("probs", "logits", "q_values"):
        raise InputError(f"temperature: it has no effect on a policy that returns {policy.output}.")
    return replace(policy, temperature=config.temperature)


def _has_statistics(policy: Policy) -> bool:
    return getattr(policy.model, "statistics", None) is not None


def _refuse_to_pass_over(path: Path, policy: Policy, config: PolicyConfig) -> None:
    """A loader that gives a bare Stable-Baselines3 model cannot have used what lies beside its zip."""
    if getattr(policy.model, "statistics", True) is not None or policy.env or path.is_dir():
        return
    if (run := zoo.run_of(path)) and run.changes_to_play():
        raise InputError(
            f"loader: {path} would be played without the settings in {run.folder}. Leave it out."
        )
    if config.normalization is None and (file := statistics_of(path, None)):
        raise InputError(
            f"loader: {path} would be played without the statistics in {file}. Name that file as "
            "`normalization`, or set that to false."
        )


def _only_model(config: PolicyConfig) -> Path:
    source = config.source
    found = policy_files(source, config.loader)
    if found[1:] and len(named := files.matching(source)) == 1 and (final := zoo.final_model(named[0])):
        return final
    if not found:
        raise no_model_in(source)
    path, *others = found
    if others:
        raise InputError(f"{source} holds {len(others) + 1} models, such as {path.name}. Name one.")
    return path


def _from_file(path: Path, config: PolicyConfig) -> Policy:
    kind = "folder" if path.is_dir() else "torchscript" if is_torchscript(path) else path.suffix.lower()
    if kind not in _LOADERS:
        raise InputError(f"{path}: the file type {not_allowed(kind, POLICY_SUFFIXES)}. {LOADER_ADVICE}")
    if config.output_name is not None and not bundle.is_exported(path):
        raise InputError(_NO_NAMED_OUTPUTS)
    if kind == pickled.SUFFIX:
        _warn_of_device(config, path.name)
    try:
        return cast(Policy, importlib.import_module(f"rleval.policies.{_LOADERS[kind]}").load(path, config))
    except RlevalError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be loaded: {explain(error)}") from error


def _from_code(source: Any, name: str, config: PolicyConfig) -> Policy:
    if inspect.isclass(source):
        source = source()
    torch = sys.modules.get("torch")
    if torch and isinstance(source, torch.jit.ScriptModule):
        from rleval.policies.exported import torchscript

        stated = config.output or getattr(source, "output", None)
        return torchscript.from_module(source, config.model_copy(update={"output": stated}), name)
    if config.output_name is not None:
        raise InputError(_NO_NAMED_OUTPUTS)
    if isinstance(source, Policy):
        _warn_of_device(config, name)
        return source
    if any(kind.__module__.startswith("stable_baselines3.") for kind in type(source).__mro__):
        from rleval.policies.sb3 import loading as sb3

        return sb3.from_object(source, config)
    if not callable(source):
        raise InputError(
            f"source: {brief(source)} is not a policy. Expected a function of a batch of observations."
        )
    output = config.output or getattr(source, "output", None)
    if not isinstance(output, str) or output not in get_args(Output):
        raise InputError(f"output: say what {name} returns. ({', '.join(get_args(Output))})")
    if torch and isinstance(source, torch.nn.Module):
        from rleval.policies import networks

        if getattr(source.forward, "__func__", None) is torch.nn.Module.forward:
            raise InputError(
                f"{name}: {type(source).__name__} has no `forward`. Give the part that acts, such as "
                "`agent.actor`, or a module whose `forward` calls it."
            )
        source = networks.as_model(networks.on_device(source, config.device))
    else:
        _warn_of_device(config, name)
    return Policy(source, cast(Output, output), name)


def _warn_of_device(config: PolicyConfig, name: str) -> None:
    if config.device not in (None, "cpu", "auto"):
        notices.warn(f"device: rleval cannot move {name}, so it computes where its own code puts it.")
