"""The tasks that give a run its datasets."""

from rleval.errors import ConfigError
from rleval.policies import loading, pickled
from rleval.stages import datasets
from rleval.stages.datasets import Collected, Datasets
from rleval.tasks.run import Run, say
from rleval.tasks.stage import once, stage
from rleval.tracking import recording


@stage("collect")
def collect(run: Run) -> Collected:
    """Play the behaviour policy, and log its episodes and their metrics.

    Args:
        run: From `tracked_run`, of a config that has `collect`.

    Returns:
        The `path` of the episodes, and their `metrics` by name.

    Example:
        >>> from rleval import tasks
        >>> def behaviour_return(run):
        ...     return tasks.collect(run).metrics["return"]["mean"]
    """
    if run.config.collect is None:
        raise ConfigError("collect: the config has no such section.")
    behaviour, path = loading.load(run.config.collect.policy), run.folder / "datasets" / "collected"
    collected = once(
        run,
        lambda: datasets.collect(run.config, behaviour, path),
        "collect",
        pickled.fingerprint(behaviour),
        unaffected_by=("train", "policies", "evaluate", "ope", "gate"),
        output=path,
        by_block=True,
    )
    recording.collected(run.record, collected)
    return collected


@stage("prepare datasets")
def prepare_datasets(run: Run, collected: Collected | None = None) -> Datasets:
    """Read and log the datasets that offline training and off-policy estimation use.

    A window such as `since: 7d` counts back from the start of the night, even in a run that resumes it.

    Args:
        run: From `tracked_run`.
        collected: From `collect`. Where both stages would use these episodes, they are split.

    Returns:
        The paths `train` and `ope`. Each is None if the config has no use for it.

    Example:
        >>> from rleval import tasks
        >>> def log_to_estimate_from(run):
        ...     return tasks.prepare_datasets(run, tasks.collect(run)).ope
    """
    path, night = collected.path if collected else None, run.journal.manifest.started
    prepared = datasets.prepare(run.config, path, run.folder / "datasets", night)
    for name, time in prepared.windows.items():
        say(f"{name}: {time}")
    recording.datasets(run.record, prepared)
    return prepared
