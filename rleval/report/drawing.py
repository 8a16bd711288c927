"""The look of all plots, and their conversion to inline SVG. A `$` in a user's name is not read as LaTeX."""

import io
import os
import re
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rleval.spaces.trees import Array

INK, GREY, BLUE, GREEN, RED = "#1f2933", "#8a94a0", "#0072b2", "#00875f", "#c0392b"
PALETTE = ("#e69f00", BLUE, "#cc79a7", "#009e73", "#56b4e9", "#d55e00", "#7a5195")

_MOST_TICKS, _LONGEST_LABEL = 8, 24


def canvas(title: str, xlabel: str = "", ylabel: str = "") -> Axes:
    axes = Figure(figsize=(5.4, 3.3), layout="constrained").add_subplot()
    axes.set_title(title[:70], loc="left", fontsize=11, parse_math=False)
    axes.set_xlabel(xlabel, fontsize=9)
    axes.set_ylabel(ylabel, fontsize=9, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def set_x_labels(axes: Axes, labels: Sequence[str]) -> None:
    """Name the positions 0, 1, 2, ... along the x axis."""
    every = -(-len(labels) // _MOST_TICKS)
    shown = shortened(labels)[::every]
    slant = {"rotation": 20, "ha": "right"} if sum(map(len, shown)) > 50 else {}
    axes.set_xticks(range(0, len(labels), every), shown, parse_math=False, **slant)  # type: ignore[arg-type]
    axes.set_xlim(-0.5, len(labels) - 0.5)


def shortened(labels: Sequence[str]) -> list[str]:
    """Labels that fit under a plot, and still differ.

    Long ones lose the words that all share at either end, and then their middle. If two then read the
    same, all are numbered.
    """
    short = list(labels)
    if max(map(len, labels)) > _LONGEST_LABEL and len(set(labels)) > 1:
        split = [re.split("(?=[/_])", label) for label in labels]
        start = _shared([words[:-1] for words in split])
        end = _shared([words[:start:-1] for words in split])
        short = [
            "…" * (start > 0) + "".join(words[start : -end or None]) + "…" * (end > 0) for words in split
        ]
    half = _LONGEST_LABEL // 2
    short = [each if len(each) <= _LONGEST_LABEL else f"{each[:half]}…{each[1 - half :]}" for each in short]
    if len(set(short)) < len(set(labels)):
        return [f"#{number} {each}" for number, each in enumerate(short, start=1)]
    return short


def _shared(lists: list[list[str]]) -> int:
    return len(os.path.commonprefix(lists))  # noqa: RUF071 (These are lists of words, not strings.)


def untrusted(axes: Axes, positions: Array, values: Array, colour: str, span: tuple[float, float]) -> None:
    """Draw untrusted estimates as hollow dots. One outside `span` is an arrow at the edge, not a dot."""
    below, above = values < span[0], values > span[1]
    for marker, chosen in (("v", below), ("^", above), ("o", ~below & ~above)):
        shown = np.clip(values[chosen], *span)
        axes.plot(positions[chosen], shown, marker, color=colour, markerfacecolor="none", markersize=5)


def svg(axes: Axes, legend_columns: int = 5) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    if axes.get_legend_handles_labels()[0]:
        legend = figure.legend(
            loc="outside lower center",
            ncols=legend_columns,
            frameon=False,
            fontsize=9,
            columnspacing=1,
            handlelength=1.4,
        )
        for label in legend.get_texts():
            label.set_parse_math(False)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
