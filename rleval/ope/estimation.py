"""From a policy and a dataset to a table of estimates."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, get_args

import numpy as np
import pandas as pd

from rleval.config.base import checked_options
from rleval.config.execution import Backend
from rleval.config.fields import Device, Estimator, Mode, Unit
from rleval.config.metrics import MetricConfig
from rleval.config.ope import BehaviourSource, Estimation, QModel
from rleval.datasets import Dataset, Origin
from rleval.datasets.fitting import fitted
from rleval.datasets.reading import DatasetSource, as_dataset
from rleval.envs.making import EnvMaker
from rleval.errors import InputError, RlevalError, explain
from rleval.metrics.result import Metrics
from rleval.ope import trust
from rleval.ope.auditing import prepared
from rleval.ope.diagnostics import WeightFigures
from rleval.ope.findings import recommended
from rleval.ope.selection import Selection, select
from rleval.ope.study import Study
from rleval.ope.target import implied_action_space
from rleval.policies.loading import as_policy
from rleval.policies.naming import by_name
from rleval.policies.policy import Policy
from rleval.policies.trained_env import env_for
from rleval.rollout.checks.policy_checks import findings_on_log
from rleval.runtime import notices
from rleval.runtime.threads import one_thread


@checked_options
def estimate(
    policy: Any,
    dataset: Dataset | DatasetSource,
    *,
    estimators: Sequence[Estimator] = get_args(Estimator),
    gamma: float = 0.99,
    mode: Mode = "sample",
    duration: int | None = None,
    unit: Unit = "episodes",
    batch_size: int = 4096,
    bandit: bool = False,
    horizon: int | None = None,
    of: str | Mapping[str, Any] | MetricConfig = "reward",
    metrics: Metrics = (),
    behaviour: BehaviourSource = "logged",
    model: QModel = "auto",
    confidence: float = 0.95,
    seed: int = 0,
    env: Any = None,
    device: Device = "cpu",
    workers: int | None = None,
    backend: Backend = "local",
    address: str | None = None,
) -> pd.DataFrame:
    """Estimate E[sum_{t<horizon} gamma^t r_t] for `policy`, with a row per estimator.

    `of` puts an info key in the reward's place, or is a metric of whole episodes, or the name of one in
    `metrics`. `episodes` and `steps` say how much data was used. An undefined value is NaN, with a
    `reason`. `env` gives only the time limit, and the spaces of a log that names none.
    """
    if isinstance(of, Mapping | MetricConfig):
        metric = MetricConfig.parse({"name": "metric", **of} if isinstance(of, Mapping) else of)
        of, metrics = metric.name, [metric]
    settings = Estimation.of_options(
        estimators=estimators,
        gamma=gamma,
        mode=mode,
        duration=duration,
        unit=unit,
        batch_size=batch_size,
        bandit=bandit,
        horizon=horizon,
        of=of,
        metrics=metrics,
        behaviour=behaviour,
        model=model,
        confidence=confidence,
        seed=seed,
        env=env,
        device=device,
        execution={"workers": workers, "backend": backend, "address": address},
    )
    with studying(as_policy(policy), as_dataset(dataset), settings) as study:
        return table_of(study, settings.quantity(settings.of), settings)


@contextmanager
def studying(policy: Policy, dataset: Dataset, settings: Estimation) -> Iterator[Study]:
    if settings.env:
        settings = settings.model_copy(update={"env": env_for(policy, settings.env)})
    facts = EnvMaker(settings.env).facts() if settings.env else None
    read_with = dataset.origin
    with one_thread():
        try:
            policy, dataset = prepared(policy, dataset, facts)
            policy, origin = by_name(policy, dataset), dataset.origin
            if dataset.action_space is None and dataset.with_unfinished:
                dataset = fitted(dataset, None, implied_action_space(policy, dataset))
            selection = select(dataset, settings, facts.time_limit if facts else None)
            doubts = [
                *(() if settings.bandit else origin.affecting("episodes")),
                *origin.affecting("all"),
                *_provenance_doubts(policy, selection, settings),
            ]
            _warn_of(dataset.origin, read_with, settings)
            for doubt in doubts:
                notices.warn(doubt)
            study = Study(policy, selection, settings, doubts)
        except (RlevalError, Warning):
            raise
        except Exception as error:
            raise InputError(f"The policy {policy.name} fails on the log: {explain(error)}") from error
        yield study


def _warn_of(origin: Origin, read_with: Origin, settings: Estimation) -> None:
    """Of new corrections, which no `reason` shows, and again of the probabilities that reading doubted."""
    for failure in origin.failures:
        if failure.affects == "nothing" and failure not in read_with.failures:
            notices.warn(failure.detail)
    for doubt in read_with.doubts if settings.behaviour == "logged" else ():
        notices.warn(doubt)


def _provenance_doubts(policy: Policy, selection: Selection, settings: Estimation) -> Iterator[str]:
    if policy.trained_on and (
        seen := sum(each.fingerprint in policy.trained_on for each in selection.episodes)
    ):
        yield f"{policy.name} was trained on {seen} of these episodes, which flatters it. Use held-out ones."
    if (space := selection.dataset.action_space) is not None:
        findings = findings_on_log(policy, selection.episodes, space, settings.batch_size)
        yield from (str(each) for each in findings if each.mixes_episodes)
    if policy.is_recurrent and settings.bandit and max(map(len, selection.episodes)) > 1:
        yield f"As a bandit, {policy.name} starts every step with an empty memory, which it would not online."
    if (env := settings.env or policy.env) and (changed := env.differences(selection.dataset.origin.env)):
        yield f"The log comes from an env that differs in {changed[0]}, and the estimate is for that one."


def table_of(study: Study, of: str | MetricConfig, settings: Estimation) -> pd.DataFrame:
    findings, logged = study.find(of)
    best, log = recommended(findings, settings.confidence), study.log
    weights = study.weights.figures if study.weights else WeightFigures()
    values = [each.estimate.value for each in findings.values() if math.isfinite(each.estimate.value)]
    logged = logged[np.isfinite(logged)]
    rows = []
    for name, each in findings.items():
        low, high = each.estimate.interval(settings.confidence)
        least, most = each.difference.interval(settings.confidence)
        basis = each.fit if name == "fqe" and each.fit else log
        rows.append(
            {
                "value": each.estimate.value,
                "low": low,
                "high": high,
                "trusted": not each.doubts,
                "reason": " ".join(each.doubts),
                "recommended": name == best,
                "ess": weights.ess,
                "episodes": basis.episodes,
                "horizon": log.horizon,
                "steps": basis.steps,
                "mode": settings.mode,
                "behaviour": "estimated" if settings.behaviour == "fit" else "logged",
                "behaviour_value": float(logged.mean()) if logged.size else math.nan,
                "difference": each.difference.value,
                "difference_low": least,
                "difference_high": most,
                **weights._asdict(),
                "model": each.fit.model if each.fit else "",
                "unsupported": each.fit.unsupported if each.fit else math.nan,
                "misfit": each.fit.misfit if each.fit else math.nan,
                "disagreement": trust.disagreement_with(each.estimate.value, values, logged),
            }
        )
    return pd.DataFrame(rows, index=pd.Index(list(findings), name="estimator"))
