"""The pipeline: collect, train, evaluate and estimate each checkpoint, report."""

from typing import Any

from rleval import tasks
from rleval.flows.launch import checked_flow
from rleval.results import CheckpointsFailedError, RunResult


@checked_flow
def pipeline(config: Any) -> RunResult:
    """Run the stages of a config: a path, a mapping or an `rleval.Config`."""
    with tasks.tracked_run(config) as run:
        collected = tasks.collect(run) if run.config.collect else None
        datasets = tasks.prepare_datasets(run, collected)
        trained = tasks.train(run, datasets.train) if run.config.train else []
        concluded = []
        for checkpoint in tasks.find_policies(run, trained):
            child = tasks.register(run, checkpoint)
            online = tasks.attempt(tasks.evaluate, run, child) if run.config.evaluate else None
            ope = tasks.attempt(tasks.estimate, run, child, datasets.ope) if datasets.ope else None
            concluded.append(tasks.conclude(child, online, ope))
        result = tasks.report(run, concluded, collected)
        if result.failures:
            raise CheckpointsFailedError(result)
        return result
