"""The task that says why a night's candidate lost."""

from rleval import errors
from rleval.policies import Policy, load_policy
from rleval.results import GateResult
from rleval.runtime import notices
from rleval.stages import explanation
from rleval.stages.explanation import Explained, Loss
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import once, stage
from rleval.tracking import explanation as recording


@stage("explain")
def explain(run: Run, children: list[Child], verdict: GateResult) -> Explained | None:
    """Find the starts on which a candidate that lost does worse than the champion, and film its worst pairs.

    It may play more episodes than the gate did. They never change the verdict.

    Args:
        run: From `tracked_run`.
        children: From `register`.
        verdict: From `gate`.

    Returns:
        What to pass to `report`. Its `result` has the `segments` and the worst `pairs`. None unless the
        candidate played a champion and lost. None too if explaining fails, and a warning then says why.

    Example:
        >>> from rleval import tasks
        >>> def report_with_reasons(run, children, results):
        ...     verdict = tasks.gate(run, children, results)
        ...     why = tasks.explain(run, children, verdict)
        ...     return tasks.report(run, results, verdict=verdict, explained=why)
    """
    try:
        if (loss := explanation.loss_of(run.config, verdict)) is None:
            return None
        found = _found(run, children, verdict, loss)
        recording.explained(run.record, found)
    except Exception as error:
        notices.warn(f"The report cannot say why the candidate lost. {errors.explain(error)}")
        return None
    return found


def _found(run: Run, children: list[Child], verdict: GateResult, loss: Loss) -> Explained:
    def policies() -> list[Policy]:
        """The very copies that met at the gate."""
        checkpoint = next(each.checkpoint for each in children if each.checkpoint.name == verdict.candidate)
        sources = checkpoint.bundle, f"models:/{run.config.name}/{verdict.champion}"
        return [load_policy(each, device=checkpoint.policy.device) for each in sources]

    folder = run.folder / "explanation"
    return once(
        run,
        lambda: explanation.explain_loss(run.config, loss, policies, folder),
        "explain",
        [loss.candidate, verdict.champion, loss.metric, loss.direction],
        unaffected_by=("collect", "train", "policies", "ope"),
        output=folder,
        by_block=True,
    )
