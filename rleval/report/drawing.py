"""What all plots share: their look, and becoming inline SVG. Users' names are never read as formulas."""

import io
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rleval.spaces.trees import Array

INK, GREY, BLUE, GREEN, RED = "#1f2933", "#8a94a0", "#0072b2", "#00875f", "#c0392b"
PALETTE = ("#e69f00", BLUE, "#cc79a7", "#009e73", "#56b4e9", "#d55e00", "#7a5195")

_MOST_TICKS = 8


def canvas(title: str) -> Axes:
    axes = Figure(figsize=(5.4, 3.3), layout="constrained").add_subplot()
    axes.set_title(title[:70], loc="left", fontsize=11, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=9)
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
    return axes


def label_places(axes: Axes, labels: Sequence[str]) -> None:
    """Name the places 0, 1, 2, ... along the x axis."""
    every = -(-len(labels) // _MOST_TICKS)
    shown = [label[-24:] for label in labels[::every]]
    slant = {"rotation": 20, "ha": "right"} if sum(map(len, shown)) > 50 else {}
    axes.set_xticks(range(0, len(labels), every), shown, parse_math=False, **slant)  # type: ignore[arg-type]
    axes.set_xlim(-0.5, len(labels) - 0.5)


def untrusted(axes: Axes, places: Array, values: Array, colour: str, span: tuple[float, float]) -> None:
    """Hollow dots. One beyond the span is an arrow at its edge, so that nobody reads a value from it."""
    below, above = values < span[0], values > span[1]
    for marker, chosen in (("v", below), ("^", above), ("o", ~below & ~above)):
        shown = np.clip(values[chosen], *span)
        axes.plot(places[chosen], shown, marker, color=colour, markerfacecolor="none", markersize=5)


def svg(axes: Axes) -> str:
    figure = axes.get_figure(root=True)
    assert figure is not None
    if axes.get_legend_handles_labels()[0]:
        legend = figure.legend(
            loc="outside lower center", ncols=5, frameon=False, fontsize=9, columnspacing=1, handlelength=1.4
        )
        for label in legend.get_texts():
            label.set_parse_math(False)
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return "<svg" + text.getvalue().partition("<svg")[2]
