"""The stages of a suite: find the training runs, play those that are new, compare the methods, report."""

from rleval.results import CheckpointsFailedError, RunResult
from rleval.tasks import suite
from rleval.tasks.run import Run


def suite_stages(run: Run) -> RunResult:
    roster = suite.find_runs(run)
    outcomes = suite.play_runs(run, roster)
    result = suite.report_suite(run, outcomes, suite.judge_methods(run, roster, outcomes))
    if result.failures:
        raise CheckpointsFailedError("\n".join(result.failures), result)
    return result
