"""The curves of a sweep, with their bands, the limit, and a cross where each breaks."""

from collections.abc import Iterator

import numpy as np

from rleval.config.sweeps import is_number
from rleval.report.drawing import BLUE, GREY, INK, RED, canvas, set_x_labels, svg
from rleval.report.sweeps import label_of, measure_of
from rleval.results import RunResult, SweepResult

_COLOURS = {"candidate": BLUE, "champion": INK}
_STYLES = {"candidate": "o-", "champion": "s--"}
"""Where the two are alike, each shows through the other."""
_TICKS_APART = 0.08
"""The share of the axis between two levels that each get a tick."""


def sweep_plots(result: RunResult) -> Iterator[str]:
    return map(_plot, result.sweeps)


def _plot(sweep: SweepResult) -> str:
    points = sweep.candidate.points
    axes = canvas(f"Sweep over {sweep.over}", ylabel=measure_of(sweep))
    is_scale = len(points) > 1 and all(is_number(each.level) for each in points)
    places = np.array([each.level for each in points] if is_scale else range(len(points)), float)
    if is_scale:
        if np.diff(places).min() >= _TICKS_APART * np.ptp(places):
            axes.set_xticks(places, [f"{each:.4g}" for each in places])
        nominal = next(each.level for each in points if each.is_nominal)
        axes.axvline(nominal, color=GREY, linestyle=":", linewidth=1, label="nominal")
    else:
        set_x_labels(axes, list(map(label_of, points)))
    crosses = []
    for order, (who, curve) in enumerate(sweep.curves.items()):
        value, low, high = np.array([[each.value, each.low, each.high] for each in curve.points]).T
        at, colour = places if is_scale or not sweep.champion else places + 0.12 * order - 0.06, _COLOURS[who]
        style = _STYLES[who][: None if is_scale else 1]
        axes.plot(at, value, style, color=colour, label=who, markersize=6 - 3 * order, linewidth=2 - order)
        axes.vlines(at, low, high, color=colour, linewidth=1)
        if is_scale:
            axes.fill_between(at, low, high, color=colour, alpha=0.13, linewidth=0)
        crosses += [
            (x, each.value)
            for x, each in zip(at, curve.points, strict=True)
            if each.state == "broken" and each.level in curve.breaks
        ]
    if np.isfinite(sweep.limit):
        axes.axhline(sweep.limit, color=RED, linestyle="--", linewidth=1, label="limit")
    if crosses:
        axes.plot(
            *zip(*crosses, strict=True), "x", color=RED, markersize=9, markeredgewidth=1.8, label="breaks"
        )
    return svg(axes)
