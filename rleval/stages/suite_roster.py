"""What a suite has to play, and which of its training runs are missing."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from rleval.config import Config, TaskConfig
from rleval.errors import ConfigError, InputError, not_allowed
from rleval.policies.checkpoints import Checkpoint
from rleval.results import SuiteRun
from rleval.runtime import files, notices
from rleval.stages.suite_finding import Sighting, implied_task, sightings

FINISHED = 0.9
"""A run that has not come this far, as a share of the steps of its method's longest run, is unfinished."""
_NAMED = 5
_NO_RUN = "the method has no run on this task."


@dataclass(frozen=True)
class Play:
    """One checkpoint on one task."""

    row: SuiteRun
    checkpoint: Checkpoint
    config: Config
    """With the task's env and the run's seed."""


@dataclass(frozen=True)
class Roster:
    tasks: dict[str, TaskConfig]
    methods: list[str]
    plays: list[Play]
    gaps: list[SuiteRun]
    """The runs that are missing, or that have failed before they could be played."""


def roster(config: Config) -> Roster:
    tasks, seen = _on_tasks(config, list(sightings(config.policies, config.suite or {})))
    methods = list(dict.fromkeys(each.method for each in seen))
    for role in ("candidate", "baseline") if config.gate else ():
        if (name := getattr(config.gate, role)) not in methods:
            raise ConfigError(f"gate.{role}: among the methods that have runs, {not_allowed(name, methods)}")
    by_run: dict[SuiteRun, list[Sighting]] = defaultdict(list)
    for each in sorted(seen, key=lambda each: (files.natural_order(each.run), each.step or 0)):
        by_run[SuiteRun(each.method, str(each.task), each.run)].append(each)
    furthest = Counter[tuple[str, str | None]]()
    for each in seen:
        furthest[each.method, each.task] = max(furthest[each.method, each.task], each.step or 0)
    plays, gaps = list[Play](), list(_absent(config, tasks, seen))
    for row, own in by_run.items():
        models = [(each.step, each.checkpoint) for each in own if each.checkpoint]
        if gap := _gap(row, own, furthest[row.method, row.task]):
            gaps.append(gap)
        if not gap or gap.state == "missing":
            on_task = config.on_task(tasks[row.task].env).model_copy(
                update={"seed": seed_of(config.seed, row)}
            )
            for step, model in models:
                is_final = not gap and step == models[-1][0]
                filled = replace(row, step=step, is_final=is_final, source=model.origin, seed=on_task.seed)
                plays.append(Play(filled, replace(model, name=filled.name, step=step), on_task))
    order = {name: place for place, name in enumerate(tasks)}
    plays.sort(key=lambda play: (order[play.row.task], methods.index(play.row.method)))
    return Roster(tasks, methods, plays, gaps)


def seed_of(seed: int, row: SuiteRun) -> int:
    """If all runs met the same episodes, the luck of those would not show in the spread between runs."""
    if row.run in ("", "1"):
        return seed
    return int.from_bytes(hashlib.sha256(repr((seed, row.task, row.run)).encode()).digest()[:6])


def some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:_NAMED]) + (f" and {len(listed) - _NAMED} more" if listed[_NAMED:] else "")


def _on_tasks(config: Config, seen: list[Sighting]) -> tuple[dict[str, TaskConfig], list[Sighting]]:
    """The tasks, and the sightings on them, each once."""
    tasks = dict(config.suite or {})
    if not tasks:
        implied = [(each, *implied_task(each)) for each in seen if each.task is not None]
        having = {(each.method, each.task, each.run) for each in seen if each.checkpoint}
        implied = [
            (each, name, task)
            for each, name, task in implied
            if each.checkpoint or (each.method, each.task, each.run) not in having
        ]
        for _, name, task in sorted(implied, key=lambda each: (each[1], not each[0].checkpoint)):
            tasks.setdefault(name, task)
        seen = [replace(each, task=name) for each, name, _ in implied] + [s for s in seen if s.task is None]
    if not tasks:
        raise ConfigError("suite: name the tasks. Only an RL Zoo log folder or `{task}` can imply them.")
    others = sorted({each.task for each in seen if each.checkpoint and each.task and each.task not in tasks})
    if others:
        notices.warn(f"Runs on {some(others)} are left out, since `suite` has no task of that name.")
    spread = [replace(each, task=name) for each in seen for name in tasks if each.task in (None, name)]
    if not any(each.checkpoint for each in spread):
        why = spread[0].absence if spread else f"Its tasks are {some(tasks)}."
        found = f" There are runs on {some(others)}." if others else ""
        raise InputError(f"policies: there is no model for any task of the suite. {why}{found}")
    once = {(s.method, s.task, s.run, s.step, s.checkpoint and s.checkpoint.origin): s for s in spread}
    return tasks, list(once.values())


def _gap(row: SuiteRun, own: list[Sighting], furthest: int) -> SuiteRun | None:
    """Why a run that has left a trace has no score."""
    models = [(each.step, each.checkpoint.origin) for each in own if each.checkpoint]
    if not models:
        return replace(row, state="missing", reason=own[0].absence)
    for step, count in Counter(step for step, _ in models).items():
        if count > 1 or (step is None and models[1:]):
            rivals = some(origin for at, origin in models if step in (at, None))
            advice = "Name one in the pattern, or tell them apart with {run} or {step}."
            return replace(row, state="failed", reason=f"it has several models: {rivals}. {advice}")
    if (last := models[-1][0]) is not None and last < FINISHED * furthest:
        reason = f"it is unfinished: its last checkpoint is at step {last}, and another run's at {furthest}."
        return replace(row, state="missing", reason=reason)
    return None


def _absent(config: Config, tasks: dict[str, TaskConfig], seen: list[Sighting]) -> Iterator[SuiteRun]:
    """The runs that have left no trace. An algorithm of the RL Zoo owes none, unless the gate judges it."""
    runs: dict[str, dict[str, set[str]]] = defaultdict(lambda: {name: set() for name in tasks})
    for each in seen:
        runs[each.method][str(each.task)].add(each.run)
    judged = [config.gate.candidate, config.gate.baseline] if config.gate else []
    owing = [name for name in runs if name in {*judged, *(s.method for s in seen if not s.is_from_zoo)}]
    for task in tasks:
        if not any(own[task] for own in runs.values()) and not owing:
            yield from (SuiteRun(name, task, "", state="missing", reason=_NO_RUN) for name in runs)
    owed = [task for task in tasks if config.suite or any(runs[name][task] for name in owing)]
    for method in owing:
        yield from _lacking(method, {task: runs[method][task] for task in owed})
    _warn_of_fewer({method: set().union(*runs[method].values()) for method in owing})


def _lacking(method: str, runs: dict[str, set[str]]) -> Iterator[SuiteRun]:
    """Runs go by their names where tasks share names, and else by their number."""
    named = set[str]().union(*runs.values())
    shares_names, most = len(named) < sum(map(len, runs.values())), max(map(len, runs.values()))
    for task, own in runs.items():
        gap = SuiteRun(method, task, "", state="missing")
        if not own:
            yield replace(gap, reason=_NO_RUN)
        elif shares_names:
            for run in sorted(named - own, key=files.natural_order):
                yield replace(gap, run=run, reason="the method has this run on another task, but not here.")
        elif len(own) < most:
            yield replace(gap, reason=f"the method has {most} runs on another task, but {len(own)} here.")


def _warn_of_fewer(runs: dict[str, set[str]]) -> None:
    """A method may well have fewer runs than another, but they may also have been lost."""
    fullest = max(runs, key=lambda method: len(runs[method]), default="")
    for method, own in runs.items():
        if own < runs[fullest]:
            lacking = some(sorted(runs[fullest] - own, key=files.natural_order))
            notices.warn(
                f"{method} has no run {lacking} on any task, though {fullest} has. If runs were dropped for "
                f"going badly, {method} looks better than it is."
            )
