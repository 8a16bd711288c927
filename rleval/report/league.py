"""A league in a report: its payoffs, ratings and rings or, for teams, its cross-play."""

from collections.abc import Iterator

import numpy as np

from rleval.report.cells import Table, number, with_interval
from rleval.report.drawing import BLUE, GREY, INK, canvas, shortened, svg
from rleval.results import Figures, LeagueResult
from rleval.verdict.league.standings import ring_in_words

_MOST_COLUMNS, _MOST_RINGS, _MOST_LABELLED = 8, 10, 8


def league_tables(league: LeagueResult | None) -> list[Table]:
    if league is None:
        return []
    seats = "" if league.cross_play else " in every seat"
    basis = (
        f"Each pair played {league.seeds} seeds{seats} (mode {league.mode}). Of these line-ups, "
        f"{league.played} were played in this run, and {league.kept} kept from earlier ones."
    )
    cells = (league.payoffs or league.cross_play).items()
    if any(
        each["low"] == each["high"] for name, row in cells for other, each in row.items() if other != name
    ):
        basis += " Where a pair's interval has no width, every seed gave the same result."
    if league.cross_play:
        note = f"The team's return, with the row's {league.seat} among the column's other members."
        return [_matrix("Cross-play", league.cross_play, league, f"{note} {basis}")]
    rows = [[_marked(name, league), with_interval(each)] for name, each in league.ratings.items()]
    notes = ["A rating is the mean lead in return over all the players of this league."]
    if not league.cycles:
        notes.append("The games show no ring of players that beat each other.")
    tables = [
        _matrix("Payoffs", league.payoffs, league, f"The row's mean return against the column. {basis}"),
        Table("Ratings", ["player", "rating"], rows, notes),
    ]
    return [*tables, _rings(league.cycles)] if league.cycles else tables


def _marked(name: str, league: LeagueResult) -> str:
    return f"{name} (candidate)" if name == league.candidate else name


def _matrix(title: str, figures: dict[str, Figures], league: LeagueResult, note: str) -> Table:
    """Of a large league, the columns of the candidate and the first players."""
    wanted = sorted(figures, key=lambda name: name != league.candidate)[:_MOST_COLUMNS]
    columns = [name for name in figures if name in wanted]
    rows = [
        [_marked(name, league), *(with_interval(row[each]) for each in columns)]
        for name, row in figures.items()
    ]
    if len(columns) < len(figures):
        note += f" This shows {len(columns)} of {len(figures)} columns, and result.json has all."
    return Table(title, ["player", *columns], rows, [note])


def _rings(cycles: list[list[str]]) -> Table:
    note = "Every win of a ring is shown by the games. Within a ring, a rating does not say who beats whom."
    if cycles[_MOST_RINGS:]:
        note += f" This shows {_MOST_RINGS} of {len(cycles)} rings, and result.json has all."
    rows = [[ring_in_words(ring), str(len(ring))] for ring in cycles[:_MOST_RINGS]]
    return Table("Rings", ["ring", "players"], rows, [note])


def league_plots(league: LeagueResult | None) -> Iterator[str]:
    if league and league.cross_play:
        yield _heat_map(f"Team's return with the row's {league.seat}", league.cross_play)
    elif league:
        yield _heat_map("Return of the row against the column", league.payoffs)
        yield _ratings_plot(league)


def _heat_map(title: str, figures: dict[str, Figures]) -> str:
    values = np.array([[row[name]["value"] for name in figures] for row in figures.values()])
    middle = values.mean()
    reach = np.abs(values - middle).max() or 1
    axes, labels, is_small = canvas(title), shortened(list(figures)), len(figures) <= _MOST_LABELLED
    axes.grid(False)
    # The scale is wider than the values, which keeps the colours light enough to write on.
    mesh = axes.pcolormesh(values, cmap="RdBu", vmin=middle - 2 * reach, vmax=middle + 2 * reach)
    axes.invert_yaxis()
    places, size = np.arange(len(labels)) + 0.5, 9 if is_small else min(9, 140 / len(labels))
    axes.set_xticks(
        places, labels, parse_math=False, fontsize=size, rotation=25 if is_small else 60, ha="right"
    )
    axes.set_yticks(places, labels, parse_math=False, fontsize=size)
    if is_small:
        for (row, column), value in np.ndenumerate(values):
            text = number(value, np.abs(values).max())
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", fontsize=8, color=INK)
    else:
        axes.figure.colorbar(mesh)
    return svg(axes)


def _ratings_plot(league: LeagueResult) -> str:
    axes, names = canvas("Ratings", "mean lead in return"), list(league.ratings)
    value, low, high = np.array(
        [[each["value"], each["low"], each["high"]] for each in league.ratings.values()]
    ).T
    places, colours = range(len(names)), [BLUE if name == league.candidate else INK for name in names]
    axes.axvline(0, color=GREY, linewidth=1)
    axes.hlines(places, low, high, colors=colours)
    axes.scatter(value, places, c=colours, s=22, zorder=3)
    axes.set_yticks(places, shortened(names), parse_math=False, fontsize=min(9, 170 / len(names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
    return svg(axes)
