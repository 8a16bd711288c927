"""The tasks that give a run its checkpoints."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rleval import training
from rleval.errors import InputError
from rleval.metrics import EvaluationResult
from rleval.policies import checkpoints
from rleval.policies.checkpoints import Checkpoint
from rleval.policies.selection import Selector
from rleval.results import rows_of
from rleval.runtime import progress
from rleval.tasks.resuming import resumable
from rleval.tasks.run import Run
from rleval.tasks.stage import stage
from rleval.tracking import history
from rleval.tracking.record import metric_figures


@stage("train")
@resumable(unaffected_by=("policies", "ope", "gate"), output=lambda run, *_, **__: run.folder / "checkpoints")
def train(run: Run, dataset: Path | None = None) -> list[Checkpoint]:
    """Train, and log the metrics of each online iteration's episodes."""

    def log_iteration(step: int, result: EvaluationResult) -> None:
        run.record.figures(metric_figures("train", rows_of(result.summary)), step)

    with progress.stage("train"):
        found = training.train(
            run.config, run.read(dataset) if dataset else None, run.folder / "checkpoints", log_iteration
        )
    is_custom = run.config.train is not None and run.config.train.function is not None
    return [replace(each, trained_on=dataset) for each in found] if is_custom else found


@stage("find policies")
def find_policies(run: Run, trained: Sequence[Checkpoint] = ()) -> list[Checkpoint]:
    """The trained checkpoints and those that `policies` selects, each copied and under a name of its own."""
    config = run.config
    selects = {selection.select for selection in config.policies}
    seen = history.seen(run.record, config.gate) if "new" in selects else set()
    selector = Selector(
        run.folder / "policies", seen, freezes_code=config.gate is not None or "new" in selects
    )
    found = [*selector.kept(trained), *selector.select(config.policies)]
    if not found and selects == {"all"} and config.gate is None:
        raise InputError("policies: every file is half-written or gone, so there is nothing to evaluate.")
    return checkpoints.with_distinct_names(found)
