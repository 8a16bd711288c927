"""A table with the rows of several agents, and those of one of them."""

import unicodedata
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets.failures import no_such_agent, several_agents
from rleval.datasets.formats.table import episodes
from rleval.datasets.formats.table.columns import Table
from rleval.datasets.formats.table.sheets import Column, Sheet
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.spaces.trees import Array

_NAMES = ("agent", "agent_id")


class AbsentAgentError(InputError):
    """No row is the agent's. Another file of the log may have some."""


def narrowed(table: Table, agent: str | None) -> tuple[Table, dict[str, Any]]:
    """The rows to read, and what the log's origin is to say of its agents."""
    if not (columns := _agent_columns(table)):
        if agent is None:
            return table, {}
        raise InputError(f"agent: {table.source} has no column `agent`. Name it in `columns`.")
    if agent is None:
        return table, _of_all(table, columns)
    by_name, keys = _agents(table, columns)
    if agent not in by_name:
        raise AbsentAgentError(no_such_agent(agent, by_name))
    if alike := [name for name in by_name if name != agent and _letters(name) == _letters(agent)]:
        notices.warn(
            f"{table.source}: the rows of {alike[0]!r} are left out, as another agent's than {agent!r}."
        )
    return _with_rows(table, keys == by_name[agent]), {"agent": agent}


def _letters(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip(" .*")


def _of_all(table: Table, columns: list[Column]) -> dict[str, Any]:
    """Refuse a table whose episodes would run through the rows of several agents."""
    is_stated = "agent" in table.columns
    is_filled = np.concatenate([piece.notna() for _, piece in columns[0].pieces()])
    if not is_stated and not is_filled.all():
        named = _with_rows(table, is_filled) if is_filled.any() else None
        return _of_all(named, _agent_columns(named)) if named else {}
    by_name, keys = _agents(table, columns)
    if len(by_name) == 1:
        return {}
    ids = table.find("episode")
    games = [each for each in ids if each not in columns]
    otherwise = f"If the column {columns[0].name!r} means something else, set `columns: {{agent: null}}`."
    if games and _meet(episodes.texts_of(table, games)[1], keys):
        if games == ids:
            raise several_agents(by_name, table.source, "" if is_stated else otherwise)
    elif games and not is_stated:
        notices.warn(
            f"{table.source} names several agents, but no two in one episode, so it is read as the log of "
            f"one. If they played together, choose one as `agent`. {otherwise}"
        )
        return {}
    return {"pooled_agents": tuple(by_name)}


def _agents(table: Table, columns: list[Column]) -> tuple[dict[str, int], Array]:
    """A number for each agent, and that of each row."""
    texts, keys = episodes.texts_of(table, columns)
    found, firsts = np.unique(keys, return_index=True)
    return dict(sorted(zip(texts[firsts], found.tolist(), strict=True))), keys


def _agent_columns(table: Table) -> list[Column]:
    if "agent" in table.columns:
        return [] if table.columns["agent"] is None else table.find("agent")
    taken = table.mapped - {each.key[0] for each in table.find("episode")}
    return [table.all[table.names.index(name)] for name in _NAMES if name in set(table.names) - taken][:1]


def _meet(games: Array, agents: Array) -> bool:
    """Whether any game has rows of two agents."""
    return bool((pd.Series(agents).groupby(games).nunique() > 1).any())


def _with_rows(table: Table, is_kept: Array) -> Table:
    """Without the columns that only other agents fill, since agents may differ in what they see and do."""
    sheets, start = [], 0
    for sheet in table.sheets:
        frame = sheet.frame().loc[is_kept[start : (start := start + len(sheet))]].dropna(axis=1, how="all")
        if len(frame):
            sheets.append(Sheet(frame, sheet.source, on_disk=sheet.on_disk))
    kept = Table(sheets, table.columns, table.source)
    kept.lacks_row = table.lacks_row[is_kept]
    return kept
