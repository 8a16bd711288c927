"""Curves over checkpoints, as inline SVG."""

import io
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rleval.results import CheckpointResult, Row, RunResult

_INK, _GREY = "#1f2933", "#8a94a0"
_COLOURS = {"is": "#e69f00", "wis": "#0072b2", "pdis": "#cc79a7", "wpdis": "#009e73"}


def plots(result: RunResult) -> Iterator[str]:
    checkpoints = [each for each in result.checkpoints if each.online or each.ope]
    if any(each.online for each in checkpoints):
        yield _returns(checkpoints, result)
    if any(each.ope for each in checkpoints):
        yield _estimates(checkpoints)


def _returns(checkpoints: list[CheckpointResult], result: RunResult) -> str:
    mode = next(each.online["return"]["mode"] for each in checkpoints if each.online)
    figure, axes = _canvas(checkpoints, f"Online return, mode {mode}")
    _points(axes, [each.online.get("return") for each in checkpoints], "checkpoints", _INK, 0.0)
    if result.behaviour_is_comparable and (row := result.behaviour.get("return")):
        axes.axhline(row["mean"], color=_GREY, linestyle="--", label=f"behaviour policy ({row['mode']})")
        if np.isfinite(row["low"]):
            axes.axhspan(row["low"], row["high"], color=_GREY, alpha=0.2, linewidth=0)
    return _svg(figure)


def _estimates(checkpoints: list[CheckpointResult]) -> str:
    first = next(each.ope for each in checkpoints if each.ope)
    settings = next(iter(first.values()))
    figure, axes = _canvas(
        checkpoints, f"Off-policy estimates, mode {settings['mode']} (hollow: not trusted)"
    )
    if settings["of"] == "reward" and (
        mode := next((c.online["return"]["mode"] for c in checkpoints if c.online), None)
    ):
        online = [each.online.get("discounted_return") for each in checkpoints]
        _points(axes, online, f"online ({mode})", _INK, -0.2)
    for place, name in enumerate(first):
        _points(axes, [each.ope.get(name) for each in checkpoints], name, _COLOURS[name], 0.1 * place - 0.1)
    return _svg(figure)


def _canvas(checkpoints: list[CheckpointResult], title: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5.6, 3.5), layout="constrained")
    axes = figure.add_subplot()
    steps = [each.step for each in checkpoints]
    by_step = None not in steps and len(set(steps)) == len(steps) > 1
    labels = [f"{each.step:,}" if by_step else each.name[-24:] for each in checkpoints]
    every = len(labels) // 8 + 1
    slant = 0 if by_step or len(labels) < 3 else 20
    axes.set_xticks(range(0, len(labels), every), labels[::every], parse_math=False, rotation=slant)
    axes.set(xlabel="training step" if by_step else "", xlim=(-0.6, len(labels) - 0.4))
    axes.set_title(title, loc="left", fontsize=11)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.25)
    return figure, axes


def _points(axes: Axes, rows: list[Row | None], label: str, colour: str, shift: float) -> None:
    axes.plot([], [], "o", color=colour, label=label)
    for place, row in enumerate(rows):
        if row is not None:
            face = colour if row.get("trusted", True) else "white"
            axes.plot([place + shift] * 2, [row["low"], row["high"]], color=colour, linewidth=1.2)
            axes.plot(
                place + shift, row["mean" if "mean" in row else "value"], "o", color=colour, mfc=face, ms=5
            )


def _svg(figure: Figure) -> str:
    figure.legend(
        loc="outside lower center", ncols=5, frameon=False, fontsize=9, columnspacing=1, handletextpad=0.3
    )
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
