"""Plots of single episodes and of past nights."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np

from rleval.report.drawing import BLUE, GREEN, GREY, INK, RED, canvas, set_x_labels, svg
from rleval.report.plots import over_checkpoints
from rleval.report.review import Review
from rleval.results import Night, Row, RunResult, name_of
from rleval.spaces.trees import Array

_BINS = 30
_OUTCOME_STYLES = {
    "first": ("s", GREEN),
    "better": ("^", GREEN),
    "regressed": ("v", RED),
    "blocked": ("X", RED),
}


def match_plots(result: RunResult, review: Review) -> Iterator[str]:
    """Of the check that the candidate lost on, or else of the main one."""
    if not (check := result.gate and result.gate.focus) or review.episodes is None:
        return
    metric, gains = check["metric"], review.gains
    where = name_of({**check, "metric": "", "statistic": "mean"})
    if gains is not None:
        title = f"Gain over the champion in {metric}{where}"
        axes = canvas(title if "opponent" in check else f"{title}, by paired episode", ylabel="episodes")
        sides, colours = [gains[gains < 0], gains[gains == 0], gains[gains > 0]], [RED, GREY, GREEN]
        axes.hist(sides, _edges(gains.to_numpy()), color=colours, stacked=True, alpha=0.65, rwidth=0.9)
        axes.axvline(0, color=GREY, linewidth=1)
        axes.axvline(check["value"], color=INK, label=f"gain in the {check['statistic']}")
        axes.axvspan(check["low"], check["high"], color=INK, alpha=0.15, linewidth=0, label="its interval")
        if check["margin"]:
            axes.axvline(-check["margin"], color=RED, linestyle="--", label="margin")
        yield svg(axes)

    axes = canvas(f"{metric}{where} on the gate's episodes", ylabel="episodes")
    tables = {"candidate": review.episodes, "champion": review.champion}
    scores = {who: table[metric] for who, table in tables.items() if table is not None}
    edges = _edges(np.concatenate(list(scores.values())))
    for (label, values), colour in zip(scores.items(), (BLUE, GREY), strict=False):
        axes.hist(values, edges, color=colour, alpha=0.6, label=label)
    if check["kind"] == "requirement":
        axes.axvline(check["value"], color=INK, label=check["statistic"])
        for limit in {check["at_least"], check["at_most"]} - {None}:
            axes.axvline(limit or 0, color=RED, linestyle="--", label="limit")
    yield svg(axes)


def _edges(values: Array) -> list[float]:
    low, high = float(values.min()), float(values.max())
    padding = (
        max((high - low) / _BINS / 2, 1e-6 * max(abs(low), abs(high))) if high > low else max(abs(low), 1) / 2
    )
    return list(np.linspace(low - padding, high + padding, _BINS + 2))


def returns_plot(result: RunResult, review: Review) -> Iterator[str]:
    if played := [each for each in result.checkpoints if each.online]:
        axes = over_checkpoints(played, "Spread of returns (box: the middle half)")
        axes.boxplot(
            [review.returns[each.name] for each in played],
            positions=range(len(played)),
            manage_ticks=False,
            widths=0.45,
            patch_artist=True,
            boxprops={"facecolor": "#d6e8f4", "edgecolor": BLUE},
            medianprops={"color": INK},
            flierprops={"markersize": 3, "markeredgecolor": GREY},
        )
        yield svg(axes)


def trend_plot(result: RunResult, review: Review) -> Iterator[str]:
    if not review.nights:
        return
    nights = [*review.nights, _tonight(result)]
    judged = "discounted_return" if result.best_row.get("of") == "reward" else result.judged
    axes = canvas(f"{judged} over the last {len(nights)} runs", "started (UTC)")
    started = [datetime.fromtimestamp(night.started_ms / 1000, UTC) for night in nights]
    form = "%d %b" if len({moment.date() for moment in started}) == len(started) else "%d %b %H:%M"
    set_x_labels(axes, [*(f"{moment:{form}}" for moment in started[:-1]), "this run"])
    champion = np.array([night.champion for night in nights], float)
    if np.isfinite(champion).any():
        axes.plot(champion, "_-", color=GREY, markersize=14, markeredgewidth=2, linewidth=1, label="champion")
    for outcome in dict.fromkeys(night.outcome for night in nights if night.candidate is not None):
        values = np.array([night.candidate if night.outcome == outcome else None for night in nights], float)
        marker, colour = _OUTCOME_STYLES.get(outcome or "", ("o", BLUE))
        axes.plot(values, marker, color=colour, label=outcome or "best checkpoint")
    yield svg(axes)


def _tonight(result: RunResult) -> Night:
    best = result.best_row.get("mean", result.best_row.get("value")) if result.statistic == "mean" else None
    main: Row = result.gate.checks[0] if result.gate and result.gate.checks else {}
    return Night(
        result.run_id,
        int(time.time() * 1000),
        result.outcome,
        main.get("candidate", best),
        main.get("champion"),
    )
