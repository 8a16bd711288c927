"""How wide a table must be. Where the page is narrower, page.css shows each of its rows as a card."""

from dataclasses import dataclass
from itertools import zip_longest

from rleval.report.cells import Table

_PANE = 60
"""The characters that fit on a line of MLflow's artifact pane, on a laptop."""
_LONGEST_FIGURE = 48
_LONGEST_WORD = 20
_GAP = 2


@dataclass(frozen=True)
class Cell:
    label: str
    lines: list[str]
    width: int
    """That of its column, in characters."""
    is_figure: bool
    """A number with its interval, which breaks only between its lines."""
    is_long: bool
    """Its column holds text that may break anywhere. In a card, it gets a line to itself."""


@dataclass(frozen=True)
class Layout:
    header: list[Cell]
    rows: list[list[Cell]]
    width: int


def layout(table: Table) -> Layout:
    columns = list(zip_longest(table.header, *table.rows, fillvalue=""))
    fits = sum(max(map(len, column)) + _GAP for column in columns) <= _PANE
    laid = [_column(label, cells, one_line=fits) for label, *cells in columns]
    header, *rows = map(list, zip(*laid, strict=True))
    return Layout(header, rows, sum(cell.width + _GAP for cell in header))


def _column(label: str, cells: list[str], *, one_line: bool) -> list[Cell]:
    """Its name, and then its cells."""
    figures = {text: [text] if one_line else _in_lines(text) for text in cells if _is_figure(text)}
    words = [word for text in (label, *cells) if text not in figures for word in text.split()]
    widths = [len(line) for lines in figures.values() for line in lines]
    widths += [min(len(word), _LONGEST_WORD) for word in words]
    is_long = any(len(text) > _LONGEST_WORD for text in cells if text not in figures)
    width = max([*widths, _LONGEST_WORD if is_long else 1])
    name = Cell(label, [label], width, False, any(len(word) > _LONGEST_WORD for word in label.split()))
    return [
        name,
        *(Cell(label, figures.get(text, [text]), width, text in figures, is_long) for text in cells),
    ]


def _is_figure(text: str) -> bool:
    return text.partition(" [")[0].lstrip("-")[:1].isdigit() and " [" in text and len(text) <= _LONGEST_FIGURE


def _in_lines(figure: str) -> list[str]:
    value, _, rest = figure.partition(" [")
    return [value, f"[{rest}"]
