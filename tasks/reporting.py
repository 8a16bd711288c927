"""The task that sums a run up."""

from prefect.artifacts import create_markdown_artifact

from rleval import files, masking
from rleval.report import page, tables
from rleval.results import CheckpointResult, RunResult
from rleval.tasks.checkpoints import online_figures
from rleval.tasks.datasets import Collected
from rleval.tasks.run import Run
from rleval.tasks.stage import stage
from rleval.tracking.record import estimate_figures


@stage("report")
def report(run: Run, checkpoints: list[CheckpointResult], collected: Collected | None = None) -> RunResult:
    """Log the curves over checkpoints, the report and the result."""
    record, path = run.record, run.folder / "report.html"
    result = RunResult(
        name=run.config.name,
        run_id=record.run_id,
        experiment_id=record.experiment_id,
        tracking_uri=masking.without_passwords(record.uri),
        url=record.url,
        report=str(path),
        checkpoints=checkpoints,
        behaviour=collected.metrics if collected else {},
        behaviour_is_comparable=not run.config.evaluate or run.config.evaluation().env == run.config.env,
        warnings=list(run.warnings),
    )
    # A policy with no step has no place on a curve over steps. Where none has one, their order serves.
    has_steps = any(each.step is not None for each in checkpoints)
    for place, each in enumerate(checkpoints):
        if each.step is not None or not has_steps:
            figures = online_figures(each.online, each.variants) | estimate_figures(each.ope)
            record.figures(figures, each.step if has_steps else place)
    with files.atomically(path) as draft:
        draft.write_text(page.render(result, run.config), encoding="utf-8")
    record.file(path)
    record.data("result.json", result.to_json())
    if result.warnings:
        record.tag({"rleval.warnings": "\n".join(result.warnings)})
    lines = [tables.as_text(line) for line in (tables.headline(result), *result.failures, *result.warnings)]
    if run.links:
        lines.insert(1, f"[This run in Prefect]({run.links['prefect.flow_run_url']})")
        create_markdown_artifact(
            f"[This run in MLflow]({record.url})\n\n{tables.markdown(result)}", description="Results"
        )
    record.describe("\n\n".join(lines))
    return result
