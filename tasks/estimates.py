"""The task that estimates one checkpoint off-policy."""

from dataclasses import replace
from pathlib import Path

from rleval import progress
from rleval.ope.estimation import estimated
from rleval.results import Rows, rows_of
from rleval.tasks.checkpoints import Child
from rleval.tasks.resuming import resumable
from rleval.tasks.run import Run
from rleval.tasks.stage import stage
from rleval.tracking.record import estimate_figures


@stage("estimate {child.checkpoint.name}")
@resumable(unaffected_by=("collect", "train", "policies", "gate"))
def estimate(run: Run, child: Child, dataset: Path) -> Rows:
    """Estimate the checkpoint's value from a stored dataset, and log the estimates."""
    settings, policy = run.config.estimation(), child.load()
    if seen := child.checkpoint.trained_on:
        policy = replace(
            policy, trained_on=frozenset(each.fingerprint for each in run.read(seen).with_unfinished)
        )
    with progress.stage(f"estimate {child.checkpoint.name}"):
        rows = rows_of(estimated(policy, run.read(dataset), settings), of=settings.of)
    child.record.params({"ope": settings.model_dump(mode="json", exclude={"env"})})
    child.record.tag({f"ope.{name}.reason": row["reason"] for name, row in rows.items() if row["reason"]})
    child.log(estimate_figures(rows))
    return rows
