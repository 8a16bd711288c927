"""The options of `summarize_methods` and `compare_methods`."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from rleval.config.base import Problem, Settings
from rleval.config.checks import Margin
from rleval.config.fields import Flag, Number, ProperShare
from rleval.config.statistics import Direction

Aggregate = Literal["iqm", "mean", "median", "optimality_gap"]
Role = Literal["method", "task", "run", "score", "step"]


def _by_text(scales: Any) -> Any:
    return {str(task): ends for task, ends in scales.items()} if isinstance(scales, Mapping) else scales


class MethodSettings(Settings):
    statistic: Aggregate = "iqm"
    direction: Direction = "max"
    margin: Margin = 0.0
    confidence: ProperShare = 0.95
    normalize: Annotated[dict[str, tuple[Number, Number]] | None, BeforeValidator(_by_text)] = None
    shared_seeds: Flag = True
    columns: dict[Role, str] | None = None

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        if isinstance(scales := data.get("normalize"), Mapping):
            for task, ends in scales.items():
                match ends:
                    case [int() | float() as low, int() | float() as high] if low >= high:
                        yield ("normalize", str(task)), f"in [low, high], {low:g} must be below {high:g}."
