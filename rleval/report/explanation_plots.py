"""Plots of the starts that a rule holds for, and of the two episodes of a pair."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rleval.datasets import Episode
from rleval.report.drawing import BLUE, GREY, INK, RED, canvas, set_x_labels, svg
from rleval.spaces.trees import Array
from rleval.verdict.explanation.explaining import Evidence
from rleval.verdict.explanation.features import as_columns
from rleval.verdict.explanation.parting import Parting

_MOST_POINTS = 500
_JITTER = 0.2

_Panel = tuple[str, Array, Array]
"""A title, and by step the candidate's values and the champion's."""


def rule_plots(evidence: Evidence, metric: str) -> Iterator[str]:
    starts, gains = evidence.starts, evidence.gains
    shown = np.arange(len(gains))[:: -(-len(gains) // _MOST_POINTS)]
    for rule in evidence.rules:
        first, holds = rule.conditions[0], rule.holds(starts.values)[shown]
        feature, places = starts.features[first.column], starts.values[shown, first.column]
        axes = canvas(rule.text(starts), ylabel=f"gain in {metric}")
        axes.set_xlabel(feature.name[:70], fontsize=9, parse_math=False)
        if first.is_whole:
            places = places + np.random.default_rng(0).uniform(-_JITTER, _JITTER, len(places))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if feature.category is not None:
            set_x_labels(
                axes, [str("others" if feature.other is None else feature.other), str(feature.category)]
            )
        axes.axhline(0, color=INK, linewidth=0.8)
        for chosen, colour, label in ((~holds, GREY, "other pairs"), (holds, RED, "the rule holds")):
            axes.plot(places[chosen], gains[shown][chosen], ".", color=colour, alpha=0.7, label=label)
        yield svg(axes)


def pair_plot(candidate: Episode, champion: Episode, parting: Parting) -> str:
    panels = list(_panels(candidate, champion, parting))
    figure = Figure(figsize=(5.4, 3.6 if panels[2:] else 2.2), layout="constrained")
    for place, (title, mine, theirs) in enumerate(panels):
        axes = figure.add_subplot(-(-len(panels) // 2), 2, place + 1)
        axes.set_title(title[:35], loc="left", fontsize=9, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        hidden = "_" if place else ""  # The legend leaves out such labels, and so has each once.
        for values, colour, label in ((theirs, GREY, "champion"), (mine, BLUE, "candidate")):
            steps = np.unique(np.linspace(0, len(values) - 1, _MOST_POINTS).round().astype(int))
            style = {"color": colour, "linewidth": 1.2, "marker": "o", "markersize": 3, "markevery": [-1]}
            axes.plot(steps, values[steps], label=hidden + label, **style)  # type: ignore[arg-type]
        if parting.step is not None:
            label = f"{hidden}they part at step {parting.step}"
            axes.axvline(parting.step, color=RED, linestyle="--", linewidth=1, label=label)
    return svg(figure.axes[0])


def _panels(candidate: Episode, champion: Episode, parting: Parting) -> Iterator[_Panel]:
    pair = candidate, champion
    yield (
        "return so far, by step",
        np.append(0, candidate.rewards.cumsum()),
        np.append(0, champion.rewards.cumsum()),
    )
    if candidate.agents:
        return
    names, mine = as_columns(candidate.actions, "action")
    theirs = as_columns(champion.actions, "action")[1]
    if names and mine.shape[1] == theirs.shape[1]:
        steps = min(map(len, pair))
        widest = int(np.abs(mine[:steps] - theirs[:steps]).sum(0).argmax())
        yield names[widest], mine[:, widest], theirs[:, widest]
    if parting.features:
        (names, mine), (_, theirs) = (as_columns(each.observations, "obs") for each in pair)
        for name in parting.features:
            yield name, mine[:, names.index(name)], theirs[:, names.index(name)]
