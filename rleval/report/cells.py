"""Numbers and tables as text, the same in the terminal, in Markdown and in HTML."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from rleval.results import Row

_DECIMALS = ((1000, 0), (10, 1), (1, 2), (0.01, 3), (0.001, 4))
_MOST_FURTHER_DIGITS = 3


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def number(value: float, like: float | None = None, more: int = 0) -> str:
    """To three or four significant digits, or to the decimals that `like` would get. `more` adds decimals."""
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else f"{value}"
    size = abs(value if like is None else like)
    if size >= 1e7 or 0 < size < 1e-3:
        return f"{value:.{2 + more}e}"
    decimals = next((places for least, places in _DECIMALS if size >= least), 3)
    return f"{value:.{decimals + more}f}"


def difference_of(row: Row) -> str:
    """An estimate's difference from the behaviour policy, with its interval."""
    return with_interval(
        {"value": row["difference"], "low": row["difference_low"], "high": row["difference_high"]}
    )


def with_interval(row: Row) -> str:
    """A mean, an estimate or a difference, as in `1.50 [1.20, 1.80]`."""
    value = next(row[key] for key in ("mean", "value", "difference") if key in row)
    low, high = row["low"], row["high"]
    if not math.isfinite(value):
        return number(value)
    if not (math.isfinite(low) and math.isfinite(high)):
        return f"{number(value)} [no interval]"
    size = abs(value) or max(abs(low), abs(high))
    figures = (value, low, high)
    forms = [[number(each, size, more) for each in figures] for more in range(_MOST_FURTHER_DIGITS + 1)]
    shown = next(form for form in forms if _must_show(form) == _must_show(forms[-1]))
    return "{} [{}, {}]".format(*shown)


def _must_show(figures: list[str]) -> list[bool]:
    """What rounding must not hide: that the interval has a width, and that an end is not 0 or 1."""
    value, low, high = map(float, figures)
    return [low == high, low == 0, high == 0, value == high == 1]


def or_dash(value: float, form: Callable[[float], str] = number) -> str:
    return "-" if math.isnan(value) else form(value)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{seconds < 10:d}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
