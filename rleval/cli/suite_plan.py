"""`rleval plan` for a suite: what a run would play, and how long that would take."""

import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from rleval.config import Config
from rleval.errors import InputError, explain
from rleval.policies import loading
from rleval.report.cells import Table, duration
from rleval.resume import played
from rleval.resume.played import Kept
from rleval.rollout import play
from rleval.runtime import progress
from rleval.stages import suite_scores
from rleval.stages.suite_roster import Play, Roster, roster, some
from rleval.tracking import store

_PILOT = 10


@dataclass(frozen=True)
class TaskPlan:
    task: str
    runs: int
    missing: int
    kept: int
    """Checkpoints whose results an earlier run has left."""
    to_play: int
    seconds: float


def plan_suite(config: Config, size: int | None) -> tuple[dict[str, Any], Table]:
    """As plain values, and as a table."""
    found = roster(config)
    kept = Kept(store.subject_of(config), found.plays)
    known = [kept.get(each, played.digest_of(each)) for each in found.plays]
    new = [each for each, result in zip(found.plays, known, strict=True) if result is None]
    tasks = []
    for name in found.tasks:
        rows = [each.row for each in found.plays if each.row.task == name]
        own = [each for each in new if each.row.task == name]
        seconds = len(own) * _seconds(own[-1], size or _PILOT) if own else 0.0
        runs, gaps = sum(row.is_final for row in rows), sum(row.task == name for row in found.gaps)
        tasks.append(TaskPlan(name, runs, gaps, len(rows) - len(own), len(own), seconds))
    total = sum(each.seconds for each in tasks)
    notes = [f"A run plays {len(new)} checkpoints, in about {duration(total)} on one worker, plus recording."]
    notes += [f"Changed since the last run: {some(kept.changed)}."] * bool(kept.changed)
    notes += [f"{row.name} has no score: {row.reason}" for row in found.gaps]
    if config.gate and not new:
        results = zip(found.plays, filter(None, known), strict=True)
        rows = [suite_scores.scored(each.row, result.metrics, config.gate.metric) for each, result in results]
        verdict = suite_scores.judge(config, found, rows + found.gaps).verdict
        notes.append(
            f"The gate will say: {getattr(verdict, 'outcome', 'no verdict')}. {verdict and verdict.reason}"
        )
    elif config.gate:
        notes.append(_of_runs(config, found))
    body = [
        [each.task, *map(str, (each.runs, each.missing, each.kept, each.to_play)), duration(each.seconds)]
        for each in tasks
    ]
    table = Table(
        f"The suite {config.name}", ["task", "runs", "missing", "kept", "to play", "time"], body, notes
    )
    return {"tasks": list(map(asdict, tasks)), "to_play": len(new), "seconds": total, "notes": notes}, table


def _seconds(one: Play, size: int) -> float:
    """For one checkpoint, from a pilot in this process."""
    settings = one.config.evaluation()
    size = min(size, settings.duration) if settings.unit == "episodes" else size
    short = {
        "duration": size,
        "unit": "episodes",
        "seeds": None,
        "backend": "local",
        "address": None,
        "workers": 1,
    }
    try:
        policy = replace(loading.load(one.checkpoint.policy), name=one.row.name)
        started = time.perf_counter()
        with progress.stage(f"pilot {one.row.name}"):
            pilot = play(policy, settings.model_copy(update=short))
    except InputError as error:
        raise InputError(f"{one.row.name}: {explain(error)}") from error
    amount = size if settings.unit == "episodes" else pilot.steps
    return (time.perf_counter() - started) * settings.duration / amount


def _of_runs(config: Config, found: Roster) -> str:
    assert config.gate
    pair = (config.gate.candidate, config.gate.baseline)
    cells = [(each.row.method, each.row.task) for each in found.plays if each.row.is_final]
    fewest = min((cells.count(cell) for cell in cells if cell[0] in pair), default=0)
    return f"The gate counts training runs, not episodes. On each task, each method has at least {fewest}."
