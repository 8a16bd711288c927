"""Playing policies at each level of a sweep, and finding where they break."""

import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from rleval.config.checks import Criterion
from rleval.config.env import EnvConfig
from rleval.config.fields import plain
from rleval.config.playing import Evaluation
from rleval.config.sweeps import SweepConfig, is_number, nominal_of
from rleval.envs.calibration import random_play
from rleval.envs.making import EnvMaker
from rleval.errors import InputError, brief, explain
from rleval.metrics.result import column_for
from rleval.metrics.statistics import sign_of
from rleval.metrics.summary import column_of
from rleval.policies.policy import Policy
from rleval.results import SweepCurve, SweepPoint, SweepResult, SweepState
from rleval.rollout.engine import played_and_measured
from rleval.rollout.hooks import Hooks
from rleval.rollout.sharing import variants_at_once
from rleval.runtime import masking, notices, progress
from rleval.usercode.own_code import raised_at
from rleval.workers.shared import shared_workers
from rleval.workers.turns import side_by_side

_STEPS_TRIED = 3


class _Level(NamedTuple):
    value: Any
    env: EnvConfig | None
    """None for the nominal level."""


class _Played(NamedTuple):
    """What is kept of one policy's episodes at one level."""

    rows: Mapping[Any, Mapping[Any, Any]] = {}
    """The summary, by metric."""
    is_exact: bool = False
    """The env has no luck, so that one episode tells all."""
    failure: str | None = None


def _levels(sweep: SweepConfig, env: EnvConfig) -> list[_Level]:
    """The nominal level with the others: by size where all are numbers, and else before them."""
    nominal = plain(nominal_of(sweep, env))
    others = [each for each in sweep.values if nominal is None or plain(each) != nominal]
    levels = [
        _Level(nominal, None),
        *(_Level(plain(each), env.merged(sweep.overrides(each))) for each in others),
    ]
    return (
        sorted(levels, key=lambda each: each.value)
        if all(is_number(each.value) for each in levels)
        else levels
    )


def try_levels(settings: Evaluation, *, may_step: bool = True) -> None:
    """Refuse a level at which the env cannot be made or take a few random steps, if the nominal one can."""
    if not settings.sweeps or settings.episode_timeout:  # An env might hang, and nobody would be watching.
        return
    levels = [
        (f"evaluate.sweeps.{place}: at {sweep.over} = {brief(level.value)}", level.env)
        for place, sweep in enumerate(settings.sweeps)
        for level in _levels(sweep, settings.env)
        if level.env
    ]
    makers = map(EnvMaker, [settings.env, *(env for _, env in levels)])
    with shared_workers(settings) as workers, notices.gather():
        nominal, *errors = workers.map(partial(_error_of, steps=_STEPS_TRIED * may_step), makers)
    for (where, _), error in zip(levels, errors, strict=True):
        if error and not nominal:
            raise InputError(f"{where}: {error}")


def _error_of(maker: EnvMaker, steps: int) -> str | None:
    try:
        if maker.is_native:
            maker.facts()
        else:
            with closing(maker()) as env:
                list(islice(random_play(env, obeys_masks=maker.obeys_masks), steps))
    except Exception as error:
        return f"{explain(error)}{raised_at(error)}"
    return None


def swept(
    candidate: Policy, champion: Policy | None, settings: Evaluation, gate: Criterion | None = None
) -> list[SweepResult]:
    """Each of `settings.sweeps`, on the same seeds throughout. A level that fails costs only a warning."""
    if not settings.sweeps:
        return []
    criteria = [each.criterion(gate or Criterion()) for each in settings.sweeps]
    statistics = [each.statistic for each in criteria if each.statistic != "mean"]
    settings = settings.model_copy(update={"statistics": statistics})
    with shared_workers(settings) as workers:
        width, policies = (
            variants_at_once(workers, settings),
            [candidate, champion] if champion else [candidate],
        )
        nominal = [(policy, _played(policy, settings, "the nominal level")) for policy in policies]
        sweeps = zip(settings.sweeps, criteria, strict=True)
        return [_sweep(*each, nominal, settings, width) for each in sweeps]


def _sweep(
    sweep: SweepConfig,
    criterion: Criterion,
    nominal: Sequence[tuple[Policy, _Played]],
    settings: Evaluation,
    width: int,
) -> SweepResult:
    """The last of the policies sets the limit."""
    levels, limit = _levels(sweep, settings.env), _limit(sweep.breaks_at, criterion, nominal[-1][1])
    curves, is_flat = [], True
    for policy, at_nominal in nominal:
        points = []
        at_levels = side_by_side(partial(_at_level, policy, settings, sweep, at_nominal), levels, width)
        for level, played in zip(levels, at_levels, strict=True):
            is_flat = is_flat and played.failure is None and repr(played) == repr(at_nominal)
            points.append(_point(level, played, criterion, limit))
        curves.append(SweepCurve(policy.name, points, _breaks(points)))
        if any(each.failure is None and not each.n for each in points):
            notices.warn(f"The sweep over {sweep.over} has levels with no value of {criterion.metric!r}.")
    if is_flat and nominal_of(sweep, settings.env) is None:  # An env that takes any keyword may ignore it.
        notices.warn(
            f"Every figure is the same at each level of {sweep.over}. Does the env use that argument?"
        )
    measure = criterion.metric, str(criterion.summed_by), criterion.direction, settings.stated_mode
    return SweepResult(sweep.over, *measure, sweep.breaks_at, limit, *curves)


def _at_level(
    policy: Policy, settings: Evaluation, sweep: SweepConfig, nominal: _Played, level: _Level
) -> _Played:
    if level.env is None:
        return nominal
    return _played(
        policy, settings.model_copy(update={"env": level.env}), f"{sweep.over} = {brief(level.value)}"
    )


def _played(policy: Policy, settings: Evaluation, level: str) -> _Played:
    try:
        with progress.stage(f"(sweep {policy.name} at {level})"):
            result = played_and_measured(policy, settings, Hooks(settings.hooks))
    except Exception as error:
        notices.warn(f"The sweep of {policy.name} failed at {level}: {explain(error)}")
        return _Played(failure=masking.masked(explain(error)))
    is_exact = result.dataset.origin.luck == "none" and result.episodes.attrs["independent"] == 1
    return _Played(result.summary.to_dict("index"), is_exact)


def _figures(played: _Played, criterion: Criterion) -> dict[str, Any]:
    """Those of a point. There are none where no episode has the metric."""
    if not (row := played.rows.get(column_for(criterion.metric, played.rows))):
        return {}
    column = column_of(criterion.summed_by, criterion.direction)
    stem = "" if column == "mean" else f"{column}_"
    ends = {end: row[stem + end] for end in ("low", "high")}
    return {"value": row[column], **ends, "n": row["n"], "missing": row["missing"]}


def _limit(breaks_at: float | str, criterion: Criterion, nominal: _Played) -> float:
    if not isinstance(breaks_at, str):
        return breaks_at
    figures = _figures(nominal, criterion)
    value = float(figures["value"]) if figures and not figures["missing"] else math.nan
    return value - sign_of(criterion.direction) * Criterion(margin=breaks_at).margin_for(value)


def _point(level: _Level, played: _Played, criterion: Criterion, limit: float) -> SweepPoint:
    figures, sign = _figures(played, criterion), sign_of(criterion.direction)
    state: SweepState = "unclear" if played.failure is None else "failed"
    if figures and not figures["missing"]:  # A figure of only the episodes that have a value shows nothing.
        ends = [figures["value"]] if played.is_exact else [figures["low"], figures["high"]]
        if all(sign * end >= sign * limit for end in ends):
            state = "holds"
        elif all(sign * end < sign * limit for end in ends):
            state = "broken"
    return SweepPoint(level.value, level.env is None, state, **figures, failure=played.failure)


def _breaks(points: Sequence[SweepPoint]) -> list[Any]:
    """The broken level that is nearest to the nominal one, on each side of that."""
    nominal = next(each for each in points if each.is_nominal)
    if nominal.state == "broken":
        return [nominal.level]
    broken = [each.level for each in points if each.state == "broken"]
    if not all(is_number(each.level) for each in points):
        return broken
    below = [each for each in broken if each < nominal.level]
    return below[-1:] + broken[len(below) :][:1]
