"""What earlier runs of an experiment say. Only finished evaluations count."""

import functools
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from mlflow.entities import Run, ViewType

from rleval.config import GateConfig
from rleval.errors import InputError, nearest
from rleval.results import Night
from rleval.runtime import keys
from rleval.tracking import marks, store, titles
from rleval.tracking.marks import Mark
from rleval.tracking.record import PARENT, Record
from rleval.tracking.registry import DIGEST

SEEN, JUDGED = "rleval.seen", "rleval.judged"
"""On runs. They are copied into `marks`, which is what counts."""
RESUMES = "rleval.resumes"
NIGHTS_SHOWN = 30
_ATTEMPTS_NAMED = 150
_DEPTHS = ("evaluated", "reported", "gated")
"""How far a run takes a checkpoint: with no gate, with one that may not promote, with one that may."""


def _search(experiments: list[str], condition: str, **options: Any) -> Iterator[Run]:
    search = store.client().search_runs
    return store.every(search, experiments, condition, order_by=["start_time DESC"], **options)


def _experiments() -> list[str]:
    return [each.experiment_id for each in store.every(store.client().search_experiments)]


def depth(gate: GateConfig | None) -> str:
    return _DEPTHS[0 if gate is None else 1 + gate.promote]


def resuming(earlier: list[str]) -> dict[str, str]:
    """The tags of a run that resumes others. They are part of it, and so no part of its history."""
    return {RESUMES: " ".join(earlier[-_ATTEMPTS_NAMED:])} if earlier else {}


def _attempts(record: Record) -> list[str]:
    return [record.run_id, *record.tags.get(RESUMES, "").split()]


def is_as_deep(reached: str, wanted: str) -> bool:
    return _DEPTHS.index(reached) >= _DEPTHS.index(wanted)


def seen(record: Record, gate: GateConfig | None) -> set[str]:
    """The digests of checkpoints that earlier runs took at least as far. So a dry run uses none up."""
    return _digests(_marks_at_first(record), gate)


def seen_meanwhile(record: Record, gate: GateConfig | None) -> set[str]:
    """Those that other runs have added since this one first asked."""
    before = seen(record, gate)
    return _digests(_marks(record), gate) - before


def _digests(found: list[Mark], gate: GateConfig | None) -> set[str]:
    return {each.subject for each in found if each.state in _DEPTHS and is_as_deep(each.state, depth(gate))}


@functools.lru_cache(maxsize=4)
def _marks_at_first(record: Record) -> list[Mark]:
    _take_over(record.experiment_id)
    return _marks(record)


def _marks(record: Record) -> list[Mark]:
    own = _attempts(record)
    return [each for each in marks.read(record.experiment_id) if each.night not in own]


def _take_over(experiment_id: str) -> None:
    """The marks that only runs carry: the first release's, and those of a night that died in between."""

    def runs(condition: str) -> Iterator[Run]:
        return _search([experiment_id], condition, run_view_type=ViewType.ALL)

    found = [_as_seen(run, run.data.tags[SEEN]) for run in runs(f"tags.`{SEEN}` != ''")]
    found += map(_as_judged, runs(f"tags.`{JUDGED}` != '' and attributes.status = 'FINISHED'"))
    known = {each.key for each in marks.read(experiment_id)}
    marks.write(experiment_id, [each for each in found if each.key not in known])


def _as_seen(run: Run, reached: str) -> Mark:
    tags = run.data.tags
    return Mark(tags[DIGEST], tags.get(PARENT, run.info.run_id), reached, str(run.info.run_name))


def _as_judged(night: Run) -> Mark:
    return Mark(night.data.tags[JUDGED], night.info.run_id, marks.JUDGED, night.data.tags.get("best", ""))


def mark_seen(run_ids: Iterable[str], reached: str) -> None:
    """Of checkpoints' runs in one experiment."""
    runs = []
    for run_id in run_ids:
        with suppress(InputError):  # It has been deleted for good.
            record = Record.open(run_id)
            runs.append(run := store.client().get_run(run_id))
            if run.info.lifecycle_stage == "active":
                record.tag({SEEN: reached})
    if runs:
        marks.write(runs[0].info.experiment_id, [_as_seen(run, reached) for run in runs])


def mark_judged(record: Record) -> None:
    """Once a night has finished, the question that its gate answered is not put again."""
    if JUDGED in (night := store.client().get_run(record.run_id)).data.tags:
        marks.write(record.experiment_id, [_as_judged(night)])


def was_judged(record: Record, question: str) -> bool:
    _marks_at_first(record)
    return any((each.subject, each.state) == (question, marks.JUDGED) for each in _marks(record))


def forget(name: str, checkpoints: Iterable[str]) -> None:
    """Make checkpoints new again, under whatever other names they have been seen too."""
    if (experiment := store.existing_client().get_experiment_by_name(name)) is None:
        raise InputError(f"No config named {name!r} has run in this MLflow store.")
    _take_over(experiment.experiment_id)
    found, names = marks.read(experiment.experiment_id), set(checkpoints)
    known = sorted({each.checkpoint for each in found})
    for unknown in sorted(names.difference(known)):
        raise InputError(f"{name} has seen no checkpoint named {unknown!r}.{nearest(unknown, known)}")
    subjects = {each.subject for each in found if each.checkpoint in names}
    aliases = {each.checkpoint for each in found if each.subject in subjects}
    subjects |= {each.subject for each in found if each.state == marks.JUDGED and each.checkpoint in aliases}
    marks.forget(experiment.experiment_id, [each for each in found if each.subject in subjects])


def nights(record: Record, metric: str) -> list[Night]:
    """Oldest first."""
    condition = "tags.`rleval.record_version` != '' and attributes.status = 'FINISHED'"
    runs = list(islice(_search([record.experiment_id], condition, max_results=NIGHTS_SHOWN), NIGHTS_SHOWN))
    found = []
    for run in reversed(runs):
        tags = run.data.tags
        figures = run.data.metrics if tags.get("rleval.metric") == metric else {}
        candidate = figures.get("gate/candidate", figures.get(f"best/{keys.key(metric)}"))
        found.append(
            Night(
                run.info.run_id,
                run.info.start_time,
                tags.get("outcome"),
                candidate,
                figures.get("gate/champion"),
            )
        )
    return found


def config_before(earlier: list[Night]) -> dict[str, Any] | None:
    with suppress(InputError):  # The artifacts of an old run may have been cleared away.
        return config_of(earlier[-1].run_id) if earlier else None
    return None


def config_of(run_id: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        return dict(yaml.safe_load(Record.open(run_id).download("config.yaml", Path(scratch)).read_bytes()))


def latest_experiment() -> str | None:
    """The one that rleval last ran in."""
    latest = next(_search(_experiments(), "tags.`rleval.record_version` != ''", max_results=1), None)
    return str(latest.info.experiment_id) if latest else None


def open_runs(*, flow_run_id: str | None = None) -> list[Run]:
    """rleval's runs that are RUNNING, in any experiment."""
    condition = "attributes.status = 'RUNNING' and tags.`prefect.flow_run_id` "
    condition += f"= '{flow_run_id}'" if flow_run_id else "!= ''"
    condition += " and tags.`rleval.process` != ''"
    return list(_search(_experiments(), condition))


def close(runs: list[Run], ending: str, reason: str) -> None:
    for run in runs:
        if store.client().get_run(run.info.run_id).info.status != "RUNNING":
            continue  # It has ended by itself meanwhile.
        record = Record(store.tracking_uri(), run.info.experiment_id, run.info.run_id)
        record.tag({"rleval.error": reason})
        record.describe(reason)
        if PARENT not in run.data.tags:
            titles.show_ending(record, ending)
        record.end("KILLED")


def record_of(run_id: str) -> Record | None:
    """None for a run that has been deleted."""
    with suppress(InputError):
        record = Record.open(run_id)
        return record if store.client().get_run(run_id).info.lifecycle_stage == "active" else None
    return None


def withdraw_outcome(run_id: str) -> None:
    """A run that died as it gave its verdict gives it up to the run that repeats it."""
    if (record := record_of(run_id)) and "outcome" in record.tags:
        if store.client().get_run(run_id).info.status == "FINISHED":
            record.end("KILLED")
        titles.show(record, "killed")
        store.client().delete_tag(run_id, "outcome")
