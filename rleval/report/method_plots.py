"""Plots of methods: aggregates, performance profiles, learning curves, and the gain on each task."""

from collections.abc import Iterator, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rleval.report.drawing import BLUE, GREEN, GREY, INK, PALETTE, RED, canvas, shortened, svg
from rleval.report.method_tables import LABELS
from rleval.verdict.methods import MethodSummary, MethodVerdict
from rleval.verdict.methods.summary import MOST_POINTS

_OUTCOMES = {"better": GREEN, "regressed": RED, "suspected": PALETTE[0]}
_MOST_TASKS, _INCHES_A_ROW = 30, 0.17
_LEGEND_WIDTH = 72
"""In characters."""
_LONG_TAIL = 8
"""Beyond this many times the middle of the scores, a profile's axis turns logarithmic."""


def method_plots(summary: MethodSummary) -> Iterator[str]:
    """Each as inline SVG."""
    if not len(summary.aggregates):
        return
    colours, scale = _colours(summary), "normalised score" if summary.settings.normalize else "score"
    legend_columns = min(_LEGEND_WIDTH // (max(map(len, shortened(list(colours)))) + 6), 5)
    yield _aggregates(summary, colours)
    axes = canvas(
        "Performance profiles", scale, f"share of runs {'above' if summary.direction == 'max' else 'below'}"
    )
    is_thinned = len(summary.profiles.index.unique("threshold")) == MOST_POINTS
    steps = None if is_thinned else "post" if summary.direction == "max" else "pre"
    _bands(axes, summary.profiles, colours, steps)
    sizes = np.abs(summary.profiles.index.get_level_values("threshold").to_numpy())
    if sizes.max() > _LONG_TAIL * np.median(sizes) > 0:
        axes.set_xscale("symlog", linthresh=10 ** np.round(np.log10(np.median(sizes))))
        axes.xaxis.set_major_formatter("{x:g}")
    yield svg(axes, legend_columns)
    if len(summary.curves):
        axes = canvas("Learning curves", "step", f"{LABELS[summary.statistic]} of the {scale}")
        _bands(axes, summary.curves, colours)
        yield svg(axes, legend_columns)
    if isinstance(summary, MethodVerdict):
        yield _improvement(summary)
        if len(summary.tasks) > 1:
            yield _tasks(summary, scale)


def _colours(summary: MethodSummary) -> dict[str, str]:
    methods = list(summary.aggregates.index.unique("method"))
    if not isinstance(summary, MethodVerdict):
        return dict(zip(methods, cycle(PALETTE), strict=False))
    judged = {summary.candidate_name: BLUE, summary.baseline_name: INK}
    others = [each for each in methods if each not in judged]
    return judged | dict(zip(others, cycle(each for each in PALETTE if each != BLUE), strict=False))


def _bars(axes: Axes, rows: pd.DataFrame, labels: Sequence[str], colours: Sequence[str]) -> None:
    """From the top down, a dot for each row's value, on a bar for its interval."""
    places = np.arange(len(rows))
    for place, (low, high), colour in zip(places, rows[["low", "high"]].to_numpy(), colours, strict=True):
        axes.plot([low, high], [place, place], color=colour, linewidth=5, alpha=0.35, solid_capstyle="butt")
    axes.scatter(rows["value"], places, c=list(colours), s=16, zorder=3)
    axes.set_yticks(places, shortened(labels), parse_math=False)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(False, axis="y")
    axes.grid(axis="x", alpha=0.25)


def _aggregates(summary: MethodSummary, colours: dict[str, str]) -> str:
    height = max(3.3, 1.4 + 2 * _INCHES_A_ROW * len(colours))
    panels = Figure(figsize=(5.4, height), layout="constrained").subplots(2, 2, sharey=True).ravel()
    for axes, (statistic, label) in zip(panels, LABELS.items(), strict=True):
        rows = summary.aggregates.loc[[(method, statistic) for method in colours]]
        _bars(axes, rows, list(colours), list(colours.values()))
        axes.set_title(label[0].upper() + label[1:], loc="left", fontsize=11)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
        axes.locator_params(axis="x", nbins=4)
    return svg(panels[0])


def _bands(axes: Axes, table: pd.DataFrame, colours: dict[str, str], steps: str | None = None) -> None:
    drawn = [each for each in colours if each in table.index.unique("method")]
    for place, (method, label) in enumerate(zip(drawn, shortened(drawn), strict=True)):
        rows, colour = table.xs(method), colours[method]
        axes.plot(
            rows.index,
            rows["value"],
            "-" if place < len(PALETTE) else "--",
            color=colour,
            label=f" {label}",  # Matplotlib hides a label that starts with an underscore.
            drawstyle=f"steps-{steps}" if steps else "default",
        )
        axes.fill_between(
            rows.index, rows["low"], rows["high"], color=colour, alpha=0.13, linewidth=0, step=steps
        )  # type: ignore[arg-type]


def _improvement(verdict: MethodVerdict) -> str:
    axes = canvas("Probability of improvement", "chance that a run beats the other's on a random task")
    value, low, high = verdict.probability_of_improvement, verdict.probability_low, verdict.probability_high
    rows = pd.DataFrame({"value": [value, 1 - value], "low": [low, 1 - high], "high": [high, 1 - low]})
    _bars(axes, rows, [verdict.candidate_name, verdict.baseline_name], [BLUE, INK])
    axes.axvline(0.5, color=GREY, linestyle=":")
    axes.set_xlim(-0.02, 1.02)
    return svg(axes)


def _tasks(verdict: MethodVerdict, scale: str) -> str:
    """Of many tasks, those that regressed or are suspected to have, and then the worst."""
    rows = verdict.task_verdicts.rename(columns={"difference": "value"})
    rows["outcome"] = rows["outcome"].mask(rows["suspected"], "suspected")
    rows["is_fine"] = ~rows["outcome"].isin(["regressed", "suspected"])
    rows = rows.sort_values(["is_fine", "value"]).head(_MOST_TASKS).sort_values("value")
    worst = f": the worst {len(rows)}" if len(rows) < len(verdict.tasks) else ""
    axes = canvas(f"Gain by task{worst}", f"gain in the mean {scale}")
    figure = axes.get_figure(root=True)
    assert figure is not None
    figure.set_figheight(max(3.3, 1 + _INCHES_A_ROW * len(rows)))
    _bars(axes, rows, list(rows.index), [_OUTCOMES.get(each, GREY) for each in rows["outcome"]])
    axes.axvline(0, color=INK, linewidth=0.8)
    usual = (rows["high"] - rows["low"]).quantile(0.75)  # One wide bar must not squeeze the others.
    if usual > 0:
        left, right = axes.get_xlim()
        axes.set_xlim(
            max(left, min(rows["value"].min(), 0) - usual), min(right, max(rows["value"].max(), 0) + usual)
        )
    for outcome in (each for each in _OUTCOMES if each in set(rows["outcome"])):
        axes.plot([], [], "o", color=_OUTCOMES[outcome], markersize=4, label=outcome)
    return svg(axes)
