"""From a file, a name or an object to a policy."""

import importlib
import inspect
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

from rleval import files, notices, references
from rleval.config.base import checked_options
from rleval.config.fields import Device, Output
from rleval.config.policy import POLICY_SUFFIXES, PolicyConfig
from rleval.errors import InputError, RlevalError, brief, explain, not_allowed
from rleval.policies import bundle, pickled, rllib_folders
from rleval.policies.policy import Policy

_LOADERS = {
    ".zip": "sb3",
    ".onnx": "onnx_graph",
    ".pt2": "torch_program",
    ".pt": "q_network",
    pickled.SUFFIX: "pickled",
    "folder": "rllib",
}
"""The module with `load(path, config)` for each kind of saved model. Only the one needed is imported."""


@checked_options
def load_policy(
    source: Any,
    *,
    output: Output | None = None,
    output_name: str | int | Sequence[str | int] | None = None,
    temperature: float | None = None,
    normalization: str | Path | Literal[False] | None = None,
    device: Device | None = None,
) -> Policy:
    """A policy from a file, `models:/name@champion`, `module:name`, a torch module or a batched function.

    `output` says what a bare function, a network or an exported file returns, and `output_name` which of
    such a file's outputs that is. `normalization` names a file of VecNormalize statistics; by default the
    one beside the model is used. `temperature` is 1, unless the policy was saved with another.
    """
    return load(
        PolicyConfig(
            source=source,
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


def policy_files(source: str) -> list[Path]:
    """The saved models, files or folders, that a path, a folder of them or a glob stands for."""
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
        return path.suffix.lower() in POLICY_SUFFIXES
    return bundle.is_bundle(path) or rllib_folders.is_checkpoint(path)


def is_registered(source: Any) -> bool:
    return isinstance(source, str) and source.startswith("models:/")


def is_code(source: Any) -> bool:
    return not isinstance(source, str) or references.is_reference(source)


def is_saved(source: Any) -> bool:
    return not is_code(source) and not is_registered(source)


def fetched(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """A registered model, downloaded into `folder`."""
    from rleval.tracking import registry

    return unbundled(config, registry.download(config.source, folder))


def unbundled(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """A frozen policy keeps its own settings, but for those that `config` changes."""
    changes = config.model_dump(exclude={"source"}, exclude_defaults=True)
    return bundle.read(folder).model_copy(update=changes)


def no_model_in(source: str) -> InputError:
    return InputError(f"{source} holds no saved model ({', '.join(POLICY_SUFFIXES)}) or RLlib checkpoint.")


def load(config: PolicyConfig) -> Policy:
    if is_registered(config.source):
        with tempfile.TemporaryDirectory() as scratch:
            return replace(load(fetched(config, Path(scratch))), name=config.source)
    path = _only_model(config.source) if is_saved(config.source) else None
    if path and bundle.is_bundle(path):
        return load(unbundled(config, path))
    if config.output_name is not None and not (path and bundle.is_exported(path)):
        raise InputError("output_name: this is for .onnx and .pt2 files.")
    if path and path.suffix.lower() == pickled.SUFFIX:
        _warn_of_device(config, path.name)
    policy = _from_file(path, config) if path else _from_code(config)
    if config.output not in (None, policy.output):
        raise InputError(
            f"output: {policy.name} returns {policy.output}, not {config.output}. Leave `output` out."
        )
    if config.normalization and getattr(policy.model, "statistics", None) is None:
        raise InputError(f"normalization: this is for Stable-Baselines3 models, and {policy.name} is none.")
    if config.temperature is None or config.temperature == policy.temperature:
        return policy
    if policy.output not in ("probs", "logits", "q_values"):
        raise InputError(f"temperature: it has no effect on a policy that returns {policy.output}.")
    return replace(policy, temperature=config.temperature)


def _only_model(source: str) -> Path:
    if not (found := policy_files(source)):
        raise no_model_in(source)
    path, *others = found
    if others:
        raise InputError(f"{source} holds {len(others) + 1} models, such as {path.name}. Name one.")
    return path


def _from_file(path: Path, config: PolicyConfig) -> Policy:
    if (kind := "folder" if path.is_dir() else path.suffix.lower()) not in _LOADERS:
        raise InputError(f"{path}: the file type {not_allowed(kind, POLICY_SUFFIXES)}")
    try:
        return cast(Policy, importlib.import_module(f"rleval.policies.{_LOADERS[kind]}").load(path, config))
    except RlevalError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be loaded: {explain(error)}") from error


def _from_code(config: PolicyConfig) -> Policy:
    name, source = references.name_of(config.source), references.resolve(config.source)
    if inspect.isclass(source):
        source = source()
    if isinstance(source, Policy):
        _warn_of_device(config, name)
        return source
    if any(kind.__module__.startswith("stable_baselines3.") for kind in type(source).__mro__):
        from rleval.policies import sb3

        return sb3.from_object(source, config)
    if not callable(source):
        raise InputError(
            f"source: {brief(source)} is not a policy. Expected a function of a batch of observations."
        )
    output = config.output or getattr(source, "output", None)
    if not isinstance(output, str) or output not in get_args(Output):
        raise InputError(f"output: say what {name} returns. ({', '.join(get_args(Output))})")
    if "torch" in sys.modules and isinstance(source, sys.modules["torch"].nn.Module):
        from rleval.policies import networks

        source = networks.as_model(networks.on_device(source, config.device))
    else:
        _warn_of_device(config, name)
    return Policy(source, cast(Output, output), name)


def _warn_of_device(config: PolicyConfig, name: str) -> None:
    if config.device not in (None, "cpu", "auto"):
        notices.warn(f"device: rleval cannot move {name}, so it computes where its own code puts it.")
