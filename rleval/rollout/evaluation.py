"""Collecting and evaluating online: the same act of playing episodes and keeping them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from rleval.config.agents import AgentsConfig
from rleval.config.base import checked_options, written
from rleval.config.env import EnvConfig, EnvOverrides
from rleval.config.execution import Backend
from rleval.config.fields import Mode, Unit
from rleval.config.playing import Collection, Evaluation, Kept, evaluation_problems
from rleval.datasets import Dataset
from rleval.errors import ConfigError, RlevalError
from rleval.metrics.result import EvaluationResult, Metrics
from rleval.metrics.values import as_numbers
from rleval.policies.loading import as_policy
from rleval.policies.policy import Policy
from rleval.rollout.engine import play, played_and_measured
from rleval.rollout.hooks import Hooks
from rleval.rollout.multiagent.lineup import with_loaded_opponents
from rleval.rollout.scenarios import in_variant, playing_again
from rleval.rollout.sharing import variants_at_once
from rleval.rollout.sweeps import swept, try_levels
from rleval.runtime import notices, progress
from rleval.usercode import references
from rleval.workers.shared import shared_workers
from rleval.workers.turns import side_by_side

EnvSource = str | Mapping[str, Any] | EnvConfig | Callable[..., Any]
AgentsSource = Mapping[str, Any] | AgentsConfig | None


@checked_options
def collect(
    policy: Any,
    env: EnvSource | None = None,
    *,
    agents: AgentsSource = None,
    duration: int = 100,
    unit: Unit = "episodes",
    mode: Mode = "sample",
    epsilon: float = 0.0,
    seed: int = 0,
    max_episode_steps: int | None = None,
    backend: Backend = "local",
    address: str | None = None,
    workers: int | None = None,
    envs_per_worker: int | None = None,
    block_size: int | None = None,
    episode_timeout: float | None = None,
    retries: int = 2,
    files: Sequence[str | Path] = (),
) -> Dataset:
    """Play a behaviour policy and keep its episodes, with their infos and log-probabilities.

    Args:
        policy: A `Policy`, or anything that `load_policy` takes without further options. For a
            PettingZoo env it plays every agent, unless it is a dict of policies by agent.
        env: A Gymnasium id, an env config, or a function that makes a new env. By default the env that
            the policy was trained on, where its files say so.
        agents: For a PettingZoo env, `{"play": [...], "opponents": [...]}`: the policy takes each seat of
            `play` against each opponent on every seed, and `duration` counts seeds.
        duration: How much to play, in `unit`.
        unit: `"episodes"`, or `"timesteps"` for whole episodes until that many steps are reached.
        mode: `"sample"` draws actions from the policy, and `"greedy"` takes its most likely one.
        epsilon: The share of actions drawn uniformly. The logged probability is that of the mixture.
        seed: Episode `i` gets its reset seed and its action noise from this seed and `i`.
        max_episode_steps: The time limit of an episode, in place of the env's own.
        backend: `"local"` for processes on this machine, or `"ray"`.
        address: The Ray cluster to join. By default the one that this process has joined, or a new one.
        workers: How many processes play. By default this process alone, or on Ray one for each CPU.
        envs_per_worker: How many envs are played side by side. By default up to 64, or 1,024 if native.
        block_size: How many episodes a worker takes at a time. By default it grows with the duration.
        episode_timeout: The seconds that an episode may take.
        retries: How often a block is played again for an episode that raised, hung or ended its worker.
        files: Files, folders or globs that your code reads, for Ray's workers.

    Returns:
        The episodes in order, ready for `estimate`, `measure` or `Dataset.save`.

    Example:
        >>> import numpy as np
        >>> import rleval
        >>> coin = rleval.load_policy(lambda batch: np.full((len(batch), 2), 0.5), output="probs")
        >>> log = rleval.collect(coin, "CartPole-v1", duration=5)
        >>> len(log), float(np.exp(log[0].action_logp[0]))
        (5, 0.5)
    """
    policy, options = policy_and_options(locals())
    return play(policy, Collection.of_options(**options))


@checked_options
def evaluate(
    policy: Any,
    env: EnvSource | None = None,
    *,
    agents: AgentsSource = None,
    duration: int = 100,
    unit: Unit = "episodes",
    mode: Mode = "greedy",
    epsilon: float = 0.0,
    seed: int = 0,
    gamma: float = 0.99,
    confidence: float = 0.95,
    metrics: Metrics = (),
    statistics: Sequence[Any] = (),
    hooks: Sequence[Any] = (),
    seeds: Sequence[int] | None = None,
    scenarios: Any = None,
    variants: Mapping[str, Any] | None = None,
    sweeps: Sequence[Any] = (),
    function: "str | Callable[[EvaluationContext], Any] | None" = None,
    keep: Sequence[Kept] = ("observations", "infos"),
    max_episode_steps: int | None = None,
    backend: Backend = "local",
    address: str | None = None,
    workers: int | None = None,
    envs_per_worker: int | None = None,
    block_size: int | None = None,
    episode_timeout: float | None = None,
    retries: int = 2,
    files: Sequence[str | Path] = (),
) -> EvaluationResult:
    """Play a policy and measure its episodes. The result is the same for any number of workers.

    Args:
        policy: A `Policy`, or anything that `load_policy` takes without further options. For a
            PettingZoo env it plays every agent, unless it is a dict of policies by agent.
        env: A Gymnasium id, an env config, or a function that makes a new env. By default the env that
            the policy was trained on, where its files say so.
        agents: For a PettingZoo env, `{"play": [...], "opponents": [...]}`: the policy takes each seat of
            `play` against each opponent on every seed, and `duration` counts seeds.
        duration: How much to play, in `unit`.
        unit: `"episodes"`, or `"timesteps"` for whole episodes until that many steps are reached.
        mode: `"greedy"` takes the policy's most likely action, and `"sample"` draws from it.
        epsilon: The share of actions drawn uniformly.
        seed: Episode `i` gets its reset seed and its action noise from this seed and `i`.
        gamma: The discount of `discounted_return`.
        confidence: The level of every interval.
        metrics: What to measure beside the return and the length, as for `measure`.
        statistics: What the summary gives beside each mean, as for `measure`.
        hooks: Classes, objects or `module:Class` names with any of `on_episode_start`, `on_episode_step`
            and `on_episode_end`, which get a `RunningEpisode`, and `on_result`, which gets the result.
        seeds: The reset seed of each episode, in place of `duration`.
        scenarios: Episodes to play again with their action noise, in place of `duration`: rows of
            `result.episodes`, a dataset, or episodes. Or named scenarios, which get no interval: a YAML
            file, a list of dicts with a `name` and a `seed`, `options` or both, or a dict of those by name.
        variants: Changes to the env by name, such as `{"heavy": {"kwargs": {"g": 14}}}`. Each is evaluated
            too, into `result.variants`.
        sweeps: Settings of the env to take through several levels, such as
            `[{"over": "perturb.action_delay", "values": [1, 2, 4]}]`. The curves go into `result.sweeps`.
        function: A function or `module:function` name that gets an `EvaluationContext` after the
            evaluation. The numbers that it returns in a dict go into `result.custom`.
        keep: Which of `"observations"` and `"infos"` are kept beside actions and rewards.
        max_episode_steps: The time limit of an episode, in place of the env's own.
        backend: `"local"` for processes on this machine, or `"ray"`.
        address: The Ray cluster to join. By default the one that this process has joined, or a new one.
        workers: How many processes play. By default this process alone, or on Ray one for each CPU.
        envs_per_worker: How many envs are played side by side. By default up to 64, or 1,024 if native.
        block_size: How many episodes a worker takes at a time. By default it grows with the duration.
        episode_timeout: The seconds that an episode may take.
        retries: How often a block is played again for an episode that raised, hung or ended its worker.
        files: Files, folders or globs that your code reads, for Ray's workers.

    Returns:
        The result. Its `summary` has each metric's mean and interval, `episodes` a row for each episode,
        and `dataset` the episodes themselves.

    Example:
        >>> import rleval
        >>> lean = rleval.load_policy(lambda batch: (batch[:, 3] > 0).astype(int), output="actions")
        >>> result = rleval.evaluate(lean, "CartPole-v1", duration=10, max_episode_steps=20)
        >>> len(result.episodes), float(result.summary.loc["return", "mean"])
        (10, 20.0)
    """
    policy, options = policy_and_options(locals())
    options |= playing_again(options.pop("scenarios"), options.pop("seeds")) | {"variants": variants or {}}
    if options["seeds"] is not None and duration == Evaluation.model_fields["duration"].default:
        del options["duration"]
    return evaluated(policy, Evaluation.of_options(**options))


def policy_and_options(arguments: Mapping[str, Any]) -> tuple[Policy, dict[str, Any]]:
    """From all the arguments of `collect` or `evaluate`, which have the names of the settings."""
    options = dict(arguments)
    policy = as_policy(options.pop("policy"))
    if (env := policy.env if options["env"] is None else options["env"]) is None:
        raise ConfigError(
            f"env: name one, since the files of {policy.name} do not say what it was trained on."
        )
    options["env"] = _limited(env, options.pop("max_episode_steps"))
    return policy, options


def _limited(env: Any, max_episode_steps: int | None) -> Any:
    if max_episode_steps is None:
        return env
    stated = written(env) if isinstance(env, Mapping | EnvConfig) else {"id": env}
    return stated | {"max_episode_steps": max_episode_steps}


@dataclass(frozen=True)
class EvaluationContext:
    """What the `function` of an evaluation gets, after the standard evaluation has been played.

    Example:
        >>> import rleval
        >>> def episodes_played(context):
        ...     return {"played": len(context.result.episodes)}
        >>> lean = rleval.load_policy(lambda batch: (batch[:, 3] > 0).astype(int), output="actions")
        >>> rleval.evaluate(lean, "CartPole-v1", duration=3, function=episodes_played).custom
        {'played': 3.0}
    """

    config: Evaluation
    """The resolved evaluation config. `config.env.kwargs` has the evaluation's overrides merged in."""
    policy: Policy
    """The policy that is being evaluated."""
    result: EvaluationResult
    """The standard evaluation, which has already been played."""
    _extra: list[EvaluationResult] = field(default_factory=list, repr=False)

    def evaluate(self, *, policy: Any = None, **overrides: Any) -> EvaluationResult:
        """Play again on the same workers, with some of the options of `rleval.evaluate` changed.

        Args:
            policy: Another policy to play. By default `self.policy`.
            **overrides: Options of `rleval.evaluate`. An `env` is merged over the evaluation's env.

        Returns:
            The new result. It is also added to `self.result.extra`.

        Example:
            >>> import rleval
            >>> def short(context):
            ...     result = context.evaluate(max_episode_steps=5)
            ...     return {"short": result.summary.loc["return", "mean"]}
            >>> lean = rleval.load_policy(lambda batch: (batch[:, 3] > 0).astype(int), output="actions")
            >>> rleval.evaluate(lean, "CartPole-v1", duration=3, function=short).custom
            {'short': 5.0}
        """
        env = overrides.pop("env", {})
        changes = _limited(
            env if isinstance(env, Mapping | EnvConfig) else {"id": env},
            overrides.pop("max_episode_steps", None),
        )
        settings = dict(self.config) | {"env": self.config.env.merged(EnvOverrides.parse(changes, "env"))}
        settings |= {"variants": {}, "sweeps": [], "function": None}
        if overrides.keys() & {"seeds", "scenarios"}:
            overrides |= playing_again(overrides.get("scenarios"), overrides.get("seeds"))
        if overrides.get("seeds") is not None:
            del settings["duration"], settings["unit"]
        elif "duration" in overrides or "unit" in overrides:
            settings["seeds"] = settings["scenarios"] = None
        result = evaluated(
            self.policy if policy is None else as_policy(policy), Evaluation.parse(settings | overrides)
        )
        self._extra.append(result)
        return result


def evaluated(policy: Policy, settings: Evaluation) -> EvaluationResult:
    """The main evaluation, then each variant and each sweep, then the user's function."""
    if problems := list(evaluation_problems(settings)):
        raise ConfigError(*problems)
    settings = with_loaded_opponents(settings)
    with shared_workers(settings) as workers:
        try_levels(settings)
        main, names = in_variant(settings, None), [None, *settings.variants]
        result, *others = side_by_side(
            partial(_in_variant, policy, settings), names, variants_at_once(workers, settings)
        )
        result.variants = dict(zip(settings.variants, others, strict=True))
        result.sweeps = {each.over: each for each in swept(policy, None, main)}
        if settings.function is not None:
            # The function may change its config at will without reaching the next checkpoint's.
            own = main.model_copy(update={"env": settings.env.model_copy(deep=True)})
            context = EvaluationContext(own, policy, result, result.extra)
            with progress.stage("(custom)"):
                _keep(
                    result,
                    references.resolve(settings.function)(context),
                    references.name_of(settings.function),
                )
    return result


def _in_variant(policy: Policy, settings: Evaluation, name: str | None) -> EvaluationResult:
    if name is None:
        return _once(policy, in_variant(settings, None))
    with progress.stage(f"({name})"):
        try:
            return _once(policy, in_variant(settings, name))
        except RlevalError as error:
            raise type(error)(f"Variant {name!r}: {error}") from error


def _once(policy: Policy, settings: Evaluation) -> EvaluationResult:
    hooks = Hooks(settings.hooks)
    result = played_and_measured(policy, settings, hooks)
    for on_result in hooks.result:
        _keep(result, on_result(result), references.name_of(on_result))
    return result


def _keep(result: EvaluationResult, returned: Any, who: str) -> None:
    for name, value in as_numbers(returned, who).items():
        if name in result.custom:
            notices.warn(f"{who} returned {name!r}, which replaces an earlier number of that name.")
        result.custom[name] = value
