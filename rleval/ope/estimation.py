"""From a policy and a dataset to a table of estimates."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from rleval.catalog import ESTIMATORS
from rleval.config.base import checked_options
from rleval.config.execution import Backend
from rleval.config.fields import Device, Estimator, Mode, Unit
from rleval.config.metrics import MetricConfig
from rleval.config.ope import BehaviourSource, Estimation, QModel
from rleval.datasets import Dataset, Origin, runs
from rleval.datasets.fitting import fitted
from rleval.datasets.one_agent import of_one_agent
from rleval.datasets.reading import DatasetSource
from rleval.envs.making import EnvMaker
from rleval.errors import InputError, RlevalError, explain
from rleval.metrics.result import Metrics
from rleval.ope import agents, trust
from rleval.ope.auditing import prepared
from rleval.ope.findings import Findings, recommended
from rleval.ope.logs.selection import Selection, select
from rleval.ope.segments import segments
from rleval.ope.study import Study
from rleval.ope.target import implied_action_space
from rleval.ope.weights.trust import WeightFigures
from rleval.policies.category_names import by_name
from rleval.policies.loading import as_policy
from rleval.policies.policy import Policy
from rleval.policies.trained_env import env_for
from rleval.rollout.checks.policy_checks import findings_on_log
from rleval.runtime import notices, progress
from rleval.runtime.threads import one_thread


@checked_options
def estimate(
    policy: Any,
    dataset: Dataset | DatasetSource,
    *,
    estimators: Sequence[Estimator] = tuple(ESTIMATORS),
    gamma: float = 0.99,
    mode: Mode = "sample",
    duration: int | None = None,
    unit: Unit = "episodes",
    batch_size: int = 4096,
    bandit: bool = False,
    horizon: int | None = None,
    of: str | Mapping[str, Any] | MetricConfig = "reward",
    metrics: Metrics = (),
    by: str | None = None,
    agent: str | int | None = None,
    baseline: Any = None,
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
    """Estimate a policy's expected discounted return from episodes that another policy played.

    Go by the row that is `recommended`. If there is none, each `reason` says what would help.

    Args:
        policy: A `Policy`, or what `load_policy` takes.
        dataset: A `Dataset`, or what `read_dataset` takes.
        estimators: By default all. `is`, `wis`, `pdis` and `wpdis` are importance sampling: plain or
            weighted, by episode or per decision. `fqe` is fitted Q evaluation, which needs no logged
            probabilities. `dr` and `wdr` are doubly robust, and use both.
        gamma: The discount.
        mode: Whether the policy would `sample` its actions, or take the `greedy` one.
        duration: How much of the log to use, in `unit`, drawn by the `seed`. By default all of it.
        unit: `episodes`, or `timesteps` to draw whole episodes until that many steps are reached.
        batch_size: Rows per call of the policy. It changes nothing but rounding.
        bandit: Treat each step as an episode of its own.
        horizon: The number of steps whose rewards count. By default the time limit or, where none is known,
            the length of the longest episode.
        of: What is estimated: the discounted sum of `reward` or of `info.<key>`, or a metric of whole
            episodes, given as a mapping or by its name in `metrics`. Only `is` and `wis` estimate a metric.
        metrics: Metrics that `of` may name, as `measure` takes them.
        by: `info.<key>`, to estimate each segment of episodes that start with the same value of that key.
            There may be 50, and `(missing)`. They share the horizon, and the episodes that `duration` draws.
        agent: For a log of several agents: the one whose policy changes, and whose rewards count. The others
            go on as they did in the log. Of a team, only that agent's policy is used.
        baseline: Another policy, which the `difference` is then taken from. It does not go with `by`.
        behaviour: `logged` uses the log's action probabilities, and `fit` estimates them.
        model: What FQE fits: `table`, `dynamics`, `ensemble`, `linear`, `trees`, `network` or `deep`. `auto`
            chooses from the log.
        confidence: The level of the intervals.
        seed: Fixes which episodes are drawn, the bootstrap and the models.
        env: An env as `evaluate` takes it. It is not played, and only gives the time limit and the spaces.
        device: Where a network is trained, if FQE needs one.
        workers: How many processes run the policy on a long log. The result does not depend on it.
        backend: Where the workers run: `local` or `ray`.
        address: The address of a Ray cluster.

    Returns:
        A DataFrame with a row per estimator or, with `by`, per `(segment, estimator)`. Whatever is undefined
        is NaN. Its columns are:

        - `value`, `low`, `high`: the estimate and its interval.
        - `trusted`, `reason`: whether it passed every test of reliability and, if not, why.
        - `recommended`: true for one trusted row, if there is any.
        - `behaviour_value`: the log's own mean. `difference`, `difference_low` and `difference_high` are the
          estimate minus that, or minus the estimate of the `baseline`, with its interval.
        - `comparable`: whether that interval can be trusted. It can where the values are trusted, and also
          where their only fault is a wide interval.
        - `episodes`, `steps`, `horizon`, `mode`, `behaviour` (`logged` or `estimated`): what was used.
        - `ess`, `mean_weight`, `max_weight`, `weight_tail`: the effective sample size of the importance
          weights, their mean, their maximum and the Pareto shape of their tail.
        - `model`, `unsupported`, `misfit`: what FQE fitted, the share of the policy's play that is unlike
          anything in the log, and the share of held-out variance that the model leaves unexplained.
        - `disagreement`: the relative distance from the median of all the estimates.
        - `agent`, `assumes`: only for one agent among several, its name and what is taken to stay the same.

    Raises:
        InputError: The log has no complete episode, does not fit the policy, or has several agents and
            none is named.

    Example:
        A coin chose between two actions, of which action 1 pays 1. The new policy takes it 80% of the time.

        >>> import numpy as np, pandas as pd, rleval
        >>> log = pd.DataFrame({"obs": 0.0, "action": [0, 1] * 100, "action_prob": 0.5})
        >>> log["reward"] = log["action"]
        >>> policy = rleval.load_policy(lambda obs: np.tile([0.2, 0.8], (len(obs), 1)), output="probs")
        >>> table = rleval.estimate(policy, log, estimators=["is", "wis"])
        >>> table["value"].round(3).to_dict()
        {'is': 0.8, 'wis': 0.8}
        >>> table.index[table["recommended"]].tolist()
        ['wis']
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
        by=by,
        agent=agent,
        behaviour=behaviour,
        model=model,
        confidence=confidence,
        seed=seed,
        env=env,
        device=device,
        execution={"workers": workers, "backend": backend, "address": address},
    )
    policy, quantity = as_policy(policy), settings.quantity(settings.of)
    log = of_one_agent(agents.read_for(dataset, settings.agent), settings.agent)
    if settings.by and baseline is not None:
        raise InputError("baseline: it does not go with `by`. Estimate each policy by segment on its own.")
    if settings.by:
        return table_by_segment(policy, log, settings)
    against = None
    if baseline is not None:
        with studying(as_policy(baseline), log, settings) as study:
            against = study.find(quantity)[0]
    with studying(policy, log, settings) as study:
        return table_of(study, quantity, settings, against)


@contextmanager
def studying(policy: Policy, dataset: Dataset, settings: Estimation) -> Iterator[Study]:
    """Fit the log to the policy, check it, and run the policy on it. Inside, numerics use one thread."""
    with selecting(policy, dataset, settings) as (selection, study_of):
        yield study_of(selection)


@contextmanager
def selecting(
    policy: Policy, dataset: Dataset, settings: Estimation
) -> Iterator[tuple[Selection, Callable[[Selection], Study]]]:
    """The episodes to use, and how to study them or a part of them."""
    dataset = of_one_agent(dataset, settings.agent)
    policy = agents.policy_of(policy, dataset)
    if settings.env:
        settings = settings.model_copy(update={"env": env_for(policy, settings.env)})
    facts = EnvMaker(settings.env).facts().for_log_of(dataset.origin.agent) if settings.env else None
    read_with, source = dataset.origin, dataset
    with one_thread():
        with _blaming(policy):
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

        def study_of(part: Selection) -> Study:
            with _blaming(policy):
                return Study(policy, part, settings, doubts, source)

        yield selection, study_of


@contextmanager
def _blaming(policy: Policy) -> Iterator[None]:
    try:
        yield
    except (RlevalError, Warning):
        raise
    except Exception as error:
        raise InputError(f"The policy {policy.name} fails on the log: {explain(error)}") from error


def _warn_of(origin: Origin, read_with: Origin, settings: Estimation) -> None:
    """Warn of corrections made since reading, which no `reason` shows, and of doubted probabilities."""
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
    if policy.is_recurrent and settings.bandit and runs.lengths(selection.episodes).max() > 1:
        yield f"As a bandit, {policy.name} starts every step with an empty memory, which it would not online."
    if (env := settings.env or policy.env) and (changed := env.differences(selection.dataset.origin.env)):
        yield f"The log comes from an env that differs in {changed[0]}, and the estimate is for that one."


def table_by_segment(policy: Policy, dataset: Dataset, settings: Estimation) -> pd.DataFrame:
    """The log is checked and drawn from once. Each segment then has its own weights, model and doubts."""
    by, tables, reasons = str(settings.by), {}, {}
    with notices.noting(), selecting(policy, dataset, settings) as (whole, study_of):
        for each in segments(whole, by):
            reasons[each.name] = each.doubts
            if each.selection:
                with progress.stage(f"{by} {each.name}"):
                    study = study_of(each.selection)
                    try:
                        tables[each.name] = table_of(study, settings.quantity(settings.of), settings)
                    except InputError as error:  # Such as a named model that needs more episodes.
                        reasons[each.name], refusal = [*each.doubts, str(error)], error
    if not tables:
        raise refusal
    blank = _blank(next(iter(tables.values())))
    found = [_doubted(tables.get(name, blank), own) for name, own in reasons.items()]
    index = pd.MultiIndex.from_product([pd.Index(list(reasons)), blank.index], names=["segment", "estimator"])
    return pd.concat(found).set_axis(index)


def _blank(table: pd.DataFrame) -> pd.DataFrame:
    unknown = dict.fromkeys(table.select_dtypes(float).columns, math.nan)
    return table.assign(**unknown, reason="", model="", episodes=0, steps=0)


def _doubted(table: pd.DataFrame, doubts: list[str]) -> pd.DataFrame:
    reasons = [" ".join([*doubts, each]).strip() for each in table["reason"]]
    return (
        table.assign(trusted=False, recommended=False, comparable=False, reason=reasons) if doubts else table
    )


def table_of(
    study: Study, of: str | MetricConfig, settings: Estimation, baseline: Findings | None = None
) -> pd.DataFrame:
    """The table that `estimate` returns."""
    findings, logged = study.find(of)
    best, log = recommended(findings, settings.confidence), study.log
    weights = study.weights.figures if study.weights else WeightFigures()
    values = [each.estimate.value for each in findings.values() if math.isfinite(each.estimate.value)]
    logged = logged[np.isfinite(logged)]
    rows = []
    for name, each in findings.items():
        low, high = each.estimate.interval(settings.confidence)
        difference = each.estimate - baseline[name].estimate if baseline else each.difference
        least, most = difference.interval(settings.confidence)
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
                "difference": difference.value,
                "difference_low": least,
                "difference_high": most,
                "comparable": each.is_comparable and (not baseline or baseline[name].is_comparable),
                **weights._asdict(),
                "model": each.fit.model if each.fit else "",
                "unsupported": each.fit.unsupported if each.fit else math.nan,
                "misfit": each.fit.misfit if each.fit else math.nan,
                "disagreement": trust.disagreement_with(each.estimate.value, values, logged),
            }
        )
    table = pd.DataFrame(rows, index=pd.Index(list(findings), name="estimator"))
    return agents.with_assumption(table, study.agent)
