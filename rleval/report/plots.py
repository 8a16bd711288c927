"""Curves over checkpoints, with their intervals as bands."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from rleval.config.metrics import BUILT_IN_METRICS
from rleval.report.drawing import GREY, INK, PALETTE, canvas, set_x_labels, svg, untrusted
from rleval.results import CheckpointResult, Row, RunResult

_MOST_METRICS = 8


def curves(result: RunResult) -> Iterator[str]:
    checkpoints = [each for each in result.checkpoints if each.online or each.ope]
    names = dict.fromkeys(name for each in checkpoints for name in each.online)
    if names:
        yield _metric(checkpoints, result, "return")
    if any(each.ope for each in checkpoints):
        yield _estimates(checkpoints)
    own_first = sorted(names, key=lambda name: name.startswith("return/"))
    for name in [name for name in own_first if name not in BUILT_IN_METRICS][:_MOST_METRICS]:
        yield _metric(checkpoints, result, name)


def over_checkpoints(checkpoints: list[CheckpointResult], title: str, ylabel: str = "") -> Axes:
    """Empty axes with a position for each checkpoint, labelled with its step or else with its name."""
    by_step = _is_one_training(checkpoints)
    axes = canvas(title, "training step" if by_step else "", ylabel)
    set_x_labels(axes, [f"{each.step:,}" if by_step else each.name for each in checkpoints])
    return axes


def _is_one_training(checkpoints: list[CheckpointResult]) -> bool:
    steps = [each.step for each in checkpoints if each.step is not None]
    return len(steps) == len(checkpoints) > 1 and steps == sorted(set(steps))


def _mode(checkpoints: list[CheckpointResult]) -> str | None:
    return next((str(each.online["return"]["mode"]) for each in checkpoints if each.online), None)


def _metric(checkpoints: list[CheckpointResult], result: RunResult, name: str) -> str:
    axes = over_checkpoints(checkpoints, f"Online {name}, mode {_mode(checkpoints)}")
    variants = dict.fromkeys(variant for each in checkpoints for variant in each.variants)
    series: dict[str, list[Row | None]] = {"online": [each.online.get(name) for each in checkpoints]}
    series |= {f"variant {v}": [each.variants.get(v, {}).get(name) for each in checkpoints] for v in variants}
    _draw(axes, series, _is_one_training(checkpoints))
    if result.behaviour_is_comparable and (row := result.behaviour.get(name)) and np.isfinite(row["low"]):
        axes.axhline(row["mean"], color=GREY, linestyle="--", label=f"behaviour policy ({row['mode']})")
        axes.axhspan(row["low"], row["high"], color=GREY, alpha=0.2, linewidth=0)
    return svg(axes)


def _estimates(checkpoints: list[CheckpointResult]) -> str:
    first = next(each.ope for each in checkpoints if each.ope)
    settings = next(iter(first.values()))
    quantity = "discounted return" if settings["of"] == "reward" else settings["of"]
    axes = over_checkpoints(
        checkpoints, f"Off-policy, mode {settings['mode']} (hollow: not trusted)", quantity
    )
    series: dict[str, list[Row | None]] = {"online": [each.truth for each in checkpoints]}
    series |= {name: [each.ope.get(name) for each in checkpoints] for name in first}
    _draw(axes, series, _is_one_training(checkpoints))
    return svg(axes)


def _draw(axes: Axes, series: dict[str, list[Row | None]], joined: bool) -> None:
    """Only trusted figures are joined or given their interval: an untrusted one's would mean little."""
    span = _span(series)
    for order, ((label, rows), colour) in enumerate(zip(series.items(), cycle((INK, *PALETTE)))):
        positions = np.arange(len(rows)) + (order - (len(series) - 1) / 2) * min(0.06, 0.5 / len(series))
        value, low, high = np.array(
            [
                [row.get("mean", row.get("value")), row["low"], row["high"]] if row else [np.nan] * 3
                for row in rows
            ]
        ).T
        if np.isnan(value).all():
            continue
        trusted = np.array([bool(row and row.get("trusted", True)) for row in rows])
        solid, low, high = (np.where(trusted, each, np.nan) for each in (value, low, high))
        axes.plot(
            positions, solid, "o-" if joined else "o", color=colour, label=label, markersize=4, linewidth=1.3
        )
        untrusted(axes, positions[~trusted], value[~trusted], colour, span)
        axes.vlines(positions, low, high, color=colour, linewidth=1)
        if joined:
            axes.fill_between(positions, low, high, color=colour, alpha=0.12, linewidth=0)


def _span(series: dict[str, list[Row | None]]) -> tuple[float, float]:
    """An untrusted estimate can be off by orders of magnitude, and must not flatten the others."""
    trusted = (row for rows in series.values() for row in rows if row and row.get("trusted", True))
    ends = [row[end] for row in trusted for end in ("low", "high") if np.isfinite(row[end])]
    if not ends:
        return -np.inf, np.inf
    reach = (max(ends) - min(ends) or abs(ends[0]) or 1) / 2
    return min(ends) - reach, max(ends) + reach
