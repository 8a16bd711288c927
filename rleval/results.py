"""What a run found, as small plain values that tasks can pass and JSON can hold."""

import math
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from rleval.errors import RlevalError

if TYPE_CHECKING:
    import pandas as pd

VERSION = 1

Row = dict[str, Any]
Rows = dict[str, Row]
"""A summary by metric, or a table of estimates by estimator."""


def rows_of(table: "pd.DataFrame", **same_in_all: Any) -> Rows:
    return {
        str(name): {str(column): value for column, value in row.items()} | same_in_all
        for name, row in table.to_dict("index").items()
    }


@dataclass(frozen=True)
class Failure:
    stage: str
    reason: str
    is_bad_input: bool = False


@dataclass(frozen=True)
class CheckpointResult:
    name: str
    step: int | None
    run_id: str
    online: Rows = field(default_factory=dict)
    ope: Rows = field(default_factory=dict)
    variants: dict[str, Rows] = field(default_factory=dict)
    custom: dict[str, float] = field(default_factory=dict)
    failures: list[Failure] = field(default_factory=list)


@dataclass(frozen=True)
class RunResult:
    name: str
    run_id: str
    experiment_id: str
    tracking_uri: str
    url: str
    """The run's page in MLflow."""
    report: str
    """The path of report.html on this machine."""
    checkpoints: list[CheckpointResult]
    behaviour: Rows = field(default_factory=dict)
    """The metrics of the episodes that `collect` played."""
    behaviour_is_comparable: bool = True
    """False where `evaluate` changes the env."""
    warnings: list[str] = field(default_factory=list)
    outcome: str | None = None

    @property
    def failures(self) -> list[str]:
        return [
            f"{checkpoint.name} failed in {failure.stage}: {failure.reason}"
            for checkpoint in self.checkpoints
            for failure in checkpoint.failures
        ]

    def to_json(self) -> dict[str, Any]:
        return {"version": VERSION, **jsonable(asdict(self))}


def jsonable(value: Any) -> Any:
    """JSON has no NaN or infinity, so an undefined figure is null."""
    if isinstance(value, dict):
        return {key: jsonable(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [jsonable(part) for part in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class CheckpointsFailedError(RlevalError):
    """The run went to its end, but not with every checkpoint. `result` has all that it found."""

    def __init__(self, result: RunResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        return "\n".join(self.result.failures)
