"""Plots of how far off-policy estimates can be believed."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np

from rleval.ope.trust import MIN_EFFECTIVE_EPISODES
from rleval.report.drawing import BLUE, GREY, PALETTE, RED, canvas, svg, untrusted
from rleval.report.plots import over_checkpoints
from rleval.results import CheckpointResult, RunResult


def diagnostic_plots(result: RunResult) -> Iterator[str]:
    estimated = [each for each in result.checkpoints if each.ope]
    if checked := [each for each in estimated if each.truth and np.isfinite(each.truth["mean"])]:
        yield _backtest(checked)
    if any(np.isfinite(row["ess"]) for each in estimated for row in each.ope.values()):
        yield _weights(estimated)


def _backtest(checkpoints: list[CheckpointResult]) -> str:
    """The axes span the online and the trusted figures. An estimate far outside is an arrow at the edge."""
    axes = canvas("Backtest (hollow: not trusted; arrow: off the scale)", "online", "estimate")
    true = np.array([each.truth["mean"] for each in checkpoints if each.truth])
    ends = [
        row[end]
        for each in checkpoints
        for row in each.ope.values()
        if row["trusted"]
        for end in ("low", "high")
    ]
    least, most = min(*true, *ends, np.inf), max(*true, *ends, -np.inf)
    padding = 0.15 * (most - least or abs(most) or 1)
    least, most = least - padding, most + padding
    axes.plot([least, most], [least, most], color=GREY, linewidth=1)
    for name, colour in zip(checkpoints[0].ope, cycle(PALETTE)):
        value, trusted = (
            np.array([each.ope[name][key] for each in checkpoints]) for key in ("value", "trusted")
        )
        if not np.isnan(value).all():
            axes.plot(true[trusted], value[trusted], "o", color=colour, label=name, markersize=4)
            untrusted(axes, true[~trusted], value[~trusted], colour, (least, most))
    return svg(axes)


def _weights(checkpoints: list[CheckpointResult]) -> str:
    axes = over_checkpoints(checkpoints, "Effective sample size of the weights", "episodes")
    sizes = [next(iter(each.ope.values()))["ess"] for each in checkpoints]
    logged = max(row["episodes"] for each in checkpoints for row in each.ope.values())
    colours = [BLUE if size >= MIN_EFFECTIVE_EPISODES else GREY for size in sizes]
    axes.bar(range(len(sizes)), sizes, 0.5, color=colours)
    axes.axhline(logged, color=GREY, linestyle="--", linewidth=1, label="logged")
    axes.axhline(MIN_EFFECTIVE_EPISODES, color=RED, linestyle=":", label="needed for trust")
    axes.set_yscale("symlog", linthresh=1)
    axes.set_ylim(0, 2 * max(logged, MIN_EFFECTIVE_EPISODES))
    return svg(axes)
