"""A gate that can be cut short anywhere, and resumed to the same verdict and the one promotion.

A resumed gate plays on the same seed, from its finished blocks, against the champion that it first met,
even where its own candidate has been crowned since.
"""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ParamSpec

from rleval.errors import RlevalError
from rleval.results import GateResult
from rleval.rollout.finished import keeping_blocks
from rleval.tasks.resuming import key_of
from rleval.tasks.run import Child, Run
from rleval.tracking import history, registry, store
from rleval.tracking.registry import Version

P = ParamSpec("P")

_ENTRY = "gate"


@dataclass(frozen=True)
class _Sitting:
    question: str
    champion: Version | None
    contenders: frozenset[str | None]
    """The digests of the checkpoints that had not failed."""
    settled: frozenset[str | None] = frozenset()
    """The contenders of earlier attempts that ended in a promotion. They get no second turn."""
    registered_from: str | None = None
    """The checkpoint's run, noted before a version is made of it."""
    is_crowned: bool = False


def resumable(gate: Callable[P, GateResult]) -> Callable[P, GateResult]:
    @functools.wraps(gate)
    def resumed(*args: P.args, **kwargs: P.kwargs) -> GateResult:
        call = inspect.signature(gate).bind(*args, **kwargs)
        run, children, results, *further = call.arguments.values()
        names = {each.name for each in results if not each.failures}
        sound = [child for child in children if child.checkpoint.name in names]
        sitting = _sitting(run, key_of(run, [sound, further]), sound)
        run.journal.write(_ENTRY, sitting)
        settled = sitting.settled - {sitting.champion and sitting.champion.tags.get(registry.DIGEST)}
        call.arguments["children"] = [each for each in children if each.checkpoint.digest not in settled]
        with keeping_blocks(run.journal.blocks(sitting.question)):
            return gate(*call.args, **call.kwargs)

    return resumed


def _sitting(run: Run, question: str, sound: list[Child]) -> _Sitting:
    present = registry.champion(run.config.name)
    new = _Sitting(question, present, frozenset(child.checkpoint.digest for child in sound))
    earlier: _Sitting | None = run.journal.read(_ENTRY)
    if earlier is None:
        return new
    own = _registered(run, earlier)
    was_crowned = own is not None and (earlier.is_crowned or _number(present) == own.number)
    if earlier.question == question and _number(present) == _number(own if was_crowned else earlier.champion):
        return earlier
    return replace(new, settled=earlier.settled | (earlier.contenders if was_crowned else frozenset()))


def champion(run: Run) -> Version | None:
    """The one that the gate is to judge against."""
    sitting: _Sitting = run.journal.read(_ENTRY)
    return sitting.champion


def promote(run: Run, child: Child, beaten: Version | None, probe: str) -> Version:
    """Register the checkpoint and crown it, doing only what an earlier attempt has not done."""
    with store.lock("champion"):
        sitting: _Sitting = run.journal.read(_ENTRY)
        version = _registered(run, sitting)
        if version and version.tags.get(registry.DIGEST) != child.checkpoint.digest:
            version = None
        if _number(registry.champion(run.config.name)) not in (_number(beaten), _number(version or beaten)):
            raise RlevalError(
                f"the champion changed during this run, so {child.checkpoint.name} must be judged anew."
            )
        if version is None:
            run.journal.write(_ENTRY, sitting := replace(sitting, registered_from=child.record.run_id))
            version = registry.register(run.config.name, child.record)
        version.tag(registry.PROBE, probe)
        registry.crown(version, beaten)
        run.journal.write(_ENTRY, replace(sitting, is_crowned=True))
    return version


def _registered(run: Run, sitting: _Sitting) -> Version | None:
    number = sitting.registered_from and history.version_from(run.config.name, sitting.registered_from)
    return registry.find(f"models:/{run.config.name}/{number}") if number else None


def _number(version: Version | None) -> str | None:
    return version.number if version else None
