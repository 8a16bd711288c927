"""From a file, a name or an object to a policy. Nothing that this module calls comes back to it."""

import inspect
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, get_args

from rleval.config.base import checked_options
from rleval.config.fields import OUTPUTS, Device, Output
from rleval.config.policy import FOR_RLLIB, PolicyConfig, is_registered, settings_of
from rleval.config.policy_formats import RLLIB
from rleval.errors import InputError, brief
from rleval.policies import bundle, fetching, formats, sources, unused_files, user_loader
from rleval.policies.normalization import has_statistics
from rleval.policies.policy import Policy, warn_cannot_move
from rleval.policies.team import Team
from rleval.runtime import mirror
from rleval.usercode import references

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
    modules: Mapping[str, str] | None = None,
) -> Policy:
    """Load a policy from a saved model, the model registry, or your own code.

    Args:
        source: A saved model: a Stable-Baselines3 `.zip`, an `.onnx`, `.pt2`, TorchScript, `.d3` or
            `.policy` file, an RLlib checkpoint, or an RL Zoo folder (which gives its final model), by its
            path or by a URL such as `s3://bucket/model.zip`. Or a registered model, such as
            `models:/name@champion`. Or code: a function of a batch of observations, a torch module or a
            Stable-Baselines3 model, as an object or as `module:name`.
            Or a team: a mapping of agents, or of patterns such as `adversary_*`, to any of these or to a
            dict of a `source` and its options. The options here hold for members that state none.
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
        modules: For an RLlib checkpoint of several agents, the module that plays each agent or pattern. It
            is needed unless there is one module, or the modules have the names of the agents.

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
    options = {name: value for name, value in locals().items() if name != "source" and value is not None}
    stated = settings_of(source) if isinstance(source, Mapping) else {"source": source}
    return load(PolicyConfig.parse({**stated, **options}))


def as_policy(source: Any) -> Policy:
    """A policy as it is, a mapping of agents to policies, or whatever a config's `policy` may be."""
    return source if isinstance(source, Policy) else load(PolicyConfig.parse(settings_of(source), "policy"))


def load(config: PolicyConfig) -> Policy:
    with mirror.naming_urls():
        return _load(fetching.listed(config))


def _load(config: PolicyConfig) -> Policy:
    if config.agents is not None:
        return _team(config.agents, "team")
    if not sources.is_saved(config.source):
        fetching.fetch(config)
    if sources.is_code(config.source):
        policy = _from_code(references.resolve(config.source), references.name_of(config.source), config)
        return _with_settings(policy, config, takes_statistics=False)
    if is_registered(config.source):
        with tempfile.TemporaryDirectory() as scratch:
            copy = sources.downloaded(config, Path(scratch))
            return replace(load(copy) if copy.agents else _from_file(copy), name=config.source)
    config = sources.narrowed_to(config, model := sources.only_model(config))
    if config.agents is not None:
        return _team(config.agents, model.name)
    fetching.fetch(config)
    return _from_file(config) if config.loader is None else _from_user_loader(config)


def _team(configs: Mapping[str, PolicyConfig], name: str) -> Team:
    members = {}
    for agent, config in configs.items():
        try:
            members[agent] = load(config)
        except InputError as error:
            raise InputError(f"The policy for {agent!r}: {error}") from error
    return Team(members, name)


def _from_file(config: PolicyConfig) -> Policy:
    kind = formats.of(path := Path(config.source))
    if config.output_name is not None and not kind.is_exported:
        raise InputError(_NO_NAMED_OUTPUTS)
    if config.modules is not None and kind is not RLLIB:
        raise InputError(f"modules: {FOR_RLLIB}")
    policy = formats.load(path, config)
    if not bundle.is_bundle(path.parent):  # Whatever lies around a bundle is not its own.
        unused_files.warn_beside_model(config)
    return _with_settings(policy, config, takes_statistics=kind.takes_statistics)


def _from_user_loader(config: PolicyConfig) -> Policy:
    path = Path(config.source)
    policy = _from_code(user_loader.call(config.loader, path), path.stem, config)
    unused_files.check_after_user_loader(policy, config)
    return _with_settings(policy, config, takes_statistics=True)


def _with_settings(policy: Policy, config: PolicyConfig, *, takes_statistics: bool) -> Policy:
    """Apply `output`, `normalization` and `temperature`, which mean the same for every source."""
    if isinstance(policy, Team):
        members = {
            agent: _with_settings(each, config, takes_statistics=takes_statistics)
            for agent, each in policy.members.items()
        }
        return replace(policy, members=members)
    if config.output not in (None, policy.output):
        raise InputError(
            f"output: {policy.name} returns {policy.output}, not {config.output}. Leave `output` out."
        )
    if config.normalization and not has_statistics(policy.model):
        if not takes_statistics:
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


def _from_code(source: Any, name: str, config: PolicyConfig) -> Policy:
    """The imports wait until they are needed, since torch takes seconds to import."""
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
        warn_cannot_move(name, config.device)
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
        raise InputError(f"output: say what {name} returns. ({OUTPUTS})")
    if torch and isinstance(source, torch.nn.Module):
        from rleval.policies import networks

        if getattr(source.forward, "__func__", None) is torch.nn.Module.forward:
            raise InputError(
                f"{name}: {type(source).__name__} has no `forward`. Give the part that acts, such as "
                "`agent.actor`, or a module whose `forward` calls it."
            )
        source = networks.as_model(networks.on_device(source, config.device))
    else:
        warn_cannot_move(name, config.device)
    return Policy(source, cast(Output, output), name)
