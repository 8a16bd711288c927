"""From a policy and a dataset to a table of estimates."""

import math
from collections.abc import Sequence
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from gymnasium.spaces import Box

from rleval import notices
from rleval.config.base import checked_options
from rleval.config.fields import Estimator, Mode, Unit
from rleval.config.ope import Estimation
from rleval.datasets import Dataset
from rleval.datasets.fitting import fitted
from rleval.datasets.reading import DatasetSource, as_dataset
from rleval.errors import InputError, RlevalError, explain
from rleval.ope import bootstrap, ratios, trust
from rleval.ope.estimators import ESTIMATORS, WeightedSteps
from rleval.ope.log import Log, select
from rleval.policies.loading import as_policy
from rleval.policies.policy import Policy
from rleval.rollout.envs import EnvMaker
from rleval.threads import one_thread

_LEAST_VARIANCE_FIRST: tuple[Estimator, ...] = ("wpdis", "wis", "pdis", "is")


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
    of: str = "reward",
    behaviour: Literal["logged"] = "logged",
    confidence: float = 0.95,
    seed: int = 0,
    env: Any = None,
) -> pd.DataFrame:
    """Estimate E[sum_{t<horizon} gamma^t r_t] for `policy`, with a row per estimator.

    `episodes` and `steps` say how much data was used. An undefined value is NaN, with a `reason`. `env`
    is never played: it gives the time limit, and the spaces of a log that names none.
    """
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
        behaviour=behaviour,
        confidence=confidence,
        seed=seed,
        env=env,
    )
    return estimated(as_policy(policy), as_dataset(dataset), settings)


def estimated(policy: Policy, dataset: Dataset, settings: Estimation) -> pd.DataFrame:
    facts = EnvMaker(settings.env).facts() if settings.env else None
    if facts:
        dataset = fitted(dataset, facts.observation_space, facts.action_space)
    dataset = fitted(dataset, policy.observation_space, policy.action_space)
    policy.check_fit(dataset.observation_space, dataset.action_space, "log")
    try:
        with one_thread():
            if dataset.action_space is None and dataset.with_unfinished:
                dataset = fitted(dataset, None, ratios.implied_action_space(policy, dataset))
            log = select(dataset, settings, facts.time_limit if facts else None)
            rows = _rows(policy, dataset, log, settings)
    except RlevalError:
        raise
    except Exception as error:
        raise InputError(f"The policy {policy.name} fails on the log: {explain(error)}") from error
    table = pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name="estimator"))
    table.insert(3, "trusted", table["reason"] == "")
    best = next((name for name in _LEAST_VARIANCE_FIRST if name in rows and not rows[name]["reason"]), None)
    table.insert(5, "recommended", table.index == best)
    return table.assign(
        episodes=len(log.lengths), horizon=log.horizon, steps=len(log.rewards), mode=settings.mode
    )


def _row(
    reason: str, ess: float, value: float = math.nan, ends: tuple[float, float] = (math.nan,) * 2
) -> dict[str, Any]:
    return {"value": value, "low": ends[0], "high": ends[1], "reason": reason, "ess": ess}


def _rows(
    policy: Policy, dataset: Dataset, log: Log, settings: Estimation
) -> dict[Estimator, dict[str, Any]]:
    doubts = list(log.doubts)
    for doubt in dataset.origin.doubts:
        notices.warn(doubt)
    if policy.trained_on and (
        seen := sum(episode.fingerprint in policy.trained_on for episode in log.sources)
    ):
        doubts.append(
            f"{policy.name} was trained on {seen} of these episodes, which flatters it. Use held-out ones."
        )
        notices.warn(doubts[-1])
    if settings.env and (differences := settings.env.differences(dataset.origin.env)):
        doubts.append(
            f"The log comes from an env that differs in {differences[0]}, and the estimate is for that one."
        )
        notices.warn(doubts[-1])
    if log.logp is None:
        reason = "The log has no column action_prob or action_logp, and importance sampling needs one."
        return dict.fromkeys(settings.estimators, _row(reason, math.nan))
    assert dataset.action_space is not None
    log_ratios = ratios.log_ratios(policy, log, dataset.action_space, settings.mode, settings.batch_size)
    steps = WeightedSteps(log.lengths, log_ratios, log.rewards, settings.gamma)
    if np.isneginf(steps.final_log_weights).all():
        reason = (
            f"There is no overlap: every logged episode has an action that the target never takes in mode "
            f"{settings.mode}. Sampling, a shorter horizon, or a log from a nearer policy would help."
        )
        return dict.fromkeys(settings.estimators, _row(reason, 0.0))
    is_mass = not isinstance(dataset.action_space, Box) if log.point_mass is None else log.point_mass
    doubts += trust.weight_doubts(steps, is_mass & (log.logp > -1e-9))
    estimates = {name: ESTIMATORS[name](steps) for name in settings.estimators}
    episodes = len(log.lengths)
    ends = bootstrap.intervals(
        estimates, episodes, int(log.lengths.max()), settings.confidence, settings.seed
    )
    rows = {}
    for name, function in estimates.items():
        value = float(function(np.ones((1, episodes)))[0])
        if math.isfinite(value):
            rows[name] = _row(" ".join(doubts), steps.effective_sample_size, value, ends[name])
        else:
            reason = (
                f"The estimate overflowed: a weight reaches 1e{steps.log_weights.max() / math.log(10):.0f}."
            )
            rows[name] = _row(" ".join([reason, *doubts]), steps.effective_sample_size)
    return rows
