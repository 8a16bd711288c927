"""The stages that give a night its checkpoints."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass
from pathlib import Path

from rleval import training
from rleval.config import Config
from rleval.errors import InputError
from rleval.metrics import EvaluationResult
from rleval.policies.checkpoints import Checkpoint, with_distinct_names
from rleval.policies.selection import Selector
from rleval.results import Metrics
from rleval.runtime import progress
from rleval.stages.storing import StageResult, as_of_agent, metric_rows, read_stored


@dataclass(frozen=True)
class Trained(StageResult):
    checkpoints: list[Checkpoint]
    iterations: dict[int, Metrics]
    """By step, the metrics of the episodes that ended in each iteration of online training."""


@dataclass(frozen=True)
class Found(StageResult):
    checkpoints: list[Checkpoint]


def train(
    config: Config, dataset: Path | None, folder: Path, on_iteration: Callable[[int, Metrics], None]
) -> Trained:
    iterations: dict[int, Metrics] = {}

    def note(step: int, result: EvaluationResult) -> None:
        iterations[step] = metric_rows(result, "sample")
        on_iteration(step, iterations[step])

    log = read_stored(config, dataset) if dataset else None
    if log is not None and config.train and config.train.dataset:
        log = as_of_agent(log, config.train.dataset.agent or config.train.agent)
    with progress.stage("train"):
        made = training.train(config, log, folder, note)
    return Trained(made, iterations)


def selects_new(config: Config) -> bool:
    return any(selection.select == "new" for selection in config.policies)


def find(config: Config, trained: Sequence[Checkpoint], seen: Set[str], folder: Path) -> Found:
    """The trained checkpoints and those that `policies` selects, each copied and under a name of its own."""
    selector = Selector(folder, seen, freezes_code=config.gate is not None or selects_new(config))
    found = [*selector.kept(trained), *selector.select(config.policies)]
    if not found and config.gate is None and {each.select for each in config.policies} == {"all"}:
        raise InputError("policies: every file is half-written or gone, so there is nothing to evaluate.")
    return Found(with_distinct_names(found))
