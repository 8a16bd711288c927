"""Collecting and evaluating online: the same act of playing episodes and keeping them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rleval.config.base import checked_options, written
from rleval.config.env import EnvConfig, EnvOverrides
from rleval.config.execution import Backend
from rleval.config.fields import Mode, Unit
from rleval.config.playing import Collection, Evaluation, Kept, evaluation_problems
from rleval.config.scenarios import playing_again
from rleval.datasets import Dataset
from rleval.errors import ConfigError, RlevalError
from rleval.metrics.result import EvaluationResult, Metrics, measured
from rleval.metrics.values import as_numbers
from rleval.policies.loading import as_policy
from rleval.policies.policy import Policy
from rleval.rollout import play, shared_workers
from rleval.rollout.recording import Hooks
from rleval.runtime import notices, progress
from rleval.usercode import references

EnvSource = str | Mapping[str, Any] | EnvConfig | Callable[..., Any]


@checked_options
def collect(
    policy: Any,
    env: EnvSource | None = None,
    *,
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
    """Play a behaviour policy and keep its episodes, with their infos and log-probabilities."""
    policy = as_policy(policy)
    settings = Collection.of_options(
        env=_limited(_env_for(policy, env), max_episode_steps),
        duration=duration,
        unit=unit,
        mode=mode,
        epsilon=epsilon,
        seed=seed,
        backend=backend,
        address=address,
        workers=workers,
        envs_per_worker=envs_per_worker,
        block_size=block_size,
        episode_timeout=episode_timeout,
        retries=retries,
        files=files,
    )
    return play(policy, settings)


@checked_options
def evaluate(
    policy: Any,
    env: EnvSource | None = None,
    *,
    duration: int = 100,
    unit: Unit = "episodes",
    mode: Mode = "greedy",
    epsilon: float = 0.0,
    seed: int = 0,
    gamma: float = 0.99,
    confidence: float = 0.95,
    metrics: Metrics = (),
    hooks: Sequence[Any] = (),
    seeds: Sequence[int] | None = None,
    scenarios: Any = None,
    variants: Mapping[str, Any] | None = None,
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

    With no `env` it plays the one that the policy was trained on, where its files say so. `scenarios` are
    episodes to play again, with their action noise: rows of `result.episodes`, a dataset, or episodes.
    """
    policy = as_policy(policy)
    chosen = playing_again(scenarios, seeds)
    is_unstated = chosen["seeds"] is not None and duration == Evaluation.model_fields["duration"].default
    settings = Evaluation.of_options(
        env=_limited(_env_for(policy, env), max_episode_steps),
        **({} if is_unstated else {"duration": duration}),
        unit=unit,
        mode=mode,
        epsilon=epsilon,
        seed=seed,
        gamma=gamma,
        confidence=confidence,
        metrics=metrics,
        hooks=hooks,
        **chosen,
        variants=variants or {},
        function=function,
        keep=keep,
        backend=backend,
        address=address,
        workers=workers,
        envs_per_worker=envs_per_worker,
        block_size=block_size,
        episode_timeout=episode_timeout,
        retries=retries,
        files=files,
    )
    return evaluated(policy, settings)


def _env_for(policy: Policy, env: EnvSource | None) -> EnvSource:
    if env is not None:
        return env
    if policy.env is None:
        raise ConfigError(
            f"env: name one, since the files of {policy.name} do not say what it was trained on."
        )
    return policy.env


def _limited(env: Any, max_episode_steps: int | None) -> Any:
    if max_episode_steps is None:
        return env
    stated = written(env) if isinstance(env, Mapping | EnvConfig) else {"id": env}
    return stated | {"max_episode_steps": max_episode_steps}


@dataclass(frozen=True)
class EvaluationContext:
    """What a custom evaluation function gets."""

    config: Evaluation
    """The resolved evaluation config. `config.env.kwargs` has the evaluation's overrides merged in."""
    policy: Policy
    result: EvaluationResult
    """The standard evaluation, which has already been played."""
    _extra: list[EvaluationResult] = field(default_factory=list, repr=False)

    def evaluate(self, *, policy: Any = None, **overrides: Any) -> EvaluationResult:
        """Play again on the same workers, with some of the options of `rleval.evaluate` changed."""
        env = overrides.pop("env", {})
        changes = _limited(
            env if isinstance(env, Mapping | EnvConfig) else {"id": env},
            overrides.pop("max_episode_steps", None),
        )
        settings = dict(self.config) | {"env": self.config.env.merged(EnvOverrides.parse(changes, "env"))}
        settings |= {"variants": {}, "function": None}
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
    """The main evaluation, then each variant, then the user's function."""
    if problems := list(evaluation_problems(settings)):
        raise ConfigError(*problems)
    with shared_workers(settings):
        result = _once(policy, settings)
        for name, overrides in settings.variants.items():
            with progress.stage(f"({name})"):
                try:
                    variant = settings.model_copy(update={"env": settings.env.merged(overrides)})
                    result.variants[name] = _once(policy, variant)
                except RlevalError as error:
                    raise type(error)(f"Variant {name!r}: {error}") from error
        if settings.function is not None:
            # The function may change its config at will without reaching the next checkpoint's.
            own = settings.model_copy(update={"env": settings.env.model_copy(deep=True)})
            context = EvaluationContext(own, policy, result, result.extra)
            with progress.stage("(custom)"):
                _keep(
                    result,
                    references.resolve(settings.function)(context),
                    references.name_of(settings.function),
                )
    return result


def _once(policy: Policy, settings: Evaluation) -> EvaluationResult:
    hooks = Hooks(settings.hooks)
    result = measured(play(policy, settings, hooks), settings)
    for on_result in hooks.result:
        _keep(result, on_result(result), references.name_of(on_result))
    return result


def _keep(result: EvaluationResult, returned: Any, who: str) -> None:
    for name, value in as_numbers(returned, who).items():
        if name in result.custom:
            notices.warn(f"{who} returned {name!r}, which replaces an earlier number of that name.")
        result.custom[name] = value
