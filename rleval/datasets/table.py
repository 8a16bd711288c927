"""A log as a table, with a row per step."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rleval import files
from rleval.datasets import probabilities
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode, Info
from rleval.datasets.origin import Origin
from rleval.errors import InputError, brief, nearest
from rleval.trees import Array

_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_SPREAD_OVER_COLUMNS = {"obs": r"_.+", "next_obs": r"_.+", "action": r"_\d+", "action_mask": r"_\d+"}
# Read as an unrelated column, any of these would change what the table means without a word.
_NEAR_MISSES = {
    "episode": r"(episode|eps?|trajectory)(_id|_index)?|episodes",
    "step": r"t|time_?step",
    "obs": r"(observation|state)s?(_\d+)?|obs\.?\d+",
    "terminated": r"terminals?|terminateds|terminations|is_terminated|dones|is_done",
    "truncated": r"truncateds|truncations|timeouts?|is_truncated",
}


def comparable(name: object) -> str:
    """A column's name, whatever its letter case and spacing."""
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def named(columns: Mapping[Any, Any] | None, role: str) -> list[str]:
    given = (columns or {}).get(role, role)
    return [str(name) for name in given] if isinstance(given, list | tuple) and given else [str(given)]


class _Table:
    """The columns of a frame by role, as checked arrays."""

    def __init__(self, frame: pd.DataFrame, columns: Mapping[Any, Any] | None, source: str) -> None:
        self.frame, self.columns, self.source = frame.dropna(how="all"), columns or {}, source
        self.names = list(map(comparable, frame.columns))
        if self.frame.empty:
            raise InputError(f"{source} has no rows.")

    def place(self, row: int) -> str:
        return f"{self.source}, row {self.frame.index[row]}"

    def find(self, role: str, *, required: bool = False) -> list["pd.Series[Any]"]:
        wanted = list(map(comparable, named(self.columns, role)))
        if role not in self.columns and role not in self.names:
            pattern = role + _SPREAD_OVER_COLUMNS.get(role, "")
            wanted = [name for name in self.names if re.fullmatch(pattern, name)]
            if all(name.removeprefix(f"{role}_").isdecimal() for name in wanted):
                wanted.sort(key=lambda name: files.natural_order(Path(name)))
            if role == "next_obs":
                order = [f"next_{comparable(column.name)}" for column in self.find("obs")]
                wanted = order if sorted(order) == sorted(wanted) else wanted
        for name in wanted or ([role] if required else []):
            if self.names.count(name) > 1:
                raise InputError(f"{self.source} has several columns named {name!r}.")
            if name not in self.names:
                raise InputError(
                    f"{self.source} has no column {name!r}.{nearest(name, self.names)} Name the {role} "
                    f"column in `columns`. ({', '.join(map(str, self.frame.columns))})"
                )
        if not wanted:
            taken = {comparable(name) for other in self.columns for name in named(self.columns, other)}
            for name in self.names:
                if name not in taken and re.fullmatch(_NEAR_MISSES.get(role, "(?!)"), name):
                    raise InputError(
                        f"{self.source}: is {name!r} the {role} column? If so, name it in `columns`. "
                        "If not, drop it."
                    )
        return [self.frame.iloc[:, self.names.index(name)] for name in wanted]

    def numbers(self, role: str, *, required: bool = False) -> Array | None:
        """One column as a vector; several, or one that is numbered like `obs_0`, as a matrix."""
        found = self.find(role, required=required)
        if not found:
            return None
        is_single = len(found) == 1 and not isinstance(self.columns.get(role), list | tuple)
        if is_single and (role in self.columns or role in self.names):
            return self._numbers(found[0])
        return np.column_stack([self._numbers(column) for column in found])

    def per_step(self, role: str, *, required: bool = False) -> Array | None:
        values = self.numbers(role, required=required)
        if values is not None and values.size != len(self.frame):
            raise InputError(f"{self.source}: {role} needs one number per row.")
        return None if values is None else values.ravel()

    def flags(self, role: str) -> Array | None:
        values = self.per_step(role)
        if values is not None and (wrong := np.flatnonzero((values != 0) & (values != 1))).size:
            raise InputError(f"{self.place(wrong[0])}: {role} is {values[wrong[0]]}, not true or false.")
        return None if values is None else values.astype(bool)

    def _numbers(self, column: "pd.Series[Any]") -> Array:
        cells = (
            column.to_numpy()
            if column.dtype.kind in "biuf" and not column.hasnans
            else list(map(_value, column))
        )
        with suppress(ValueError):
            values = np.array(cells)
            if values.dtype.kind in "biuf" and np.isfinite(values).all():
                return values
        for row, cell in enumerate(cells):
            if np.asarray(cell).dtype.kind not in "biuf" or not np.isfinite(cell).all():
                problem = "is empty" if cell is None else f"is {brief(cell)}, not a finite number"
                raise InputError(f"{self.place(row)}: {column.name} {problem}.")
        raise InputError(f"{self.source}: the cells of {column.name} differ in shape.")

    def infos(self) -> list[Info]:
        found: list[Info] = [{} for _ in range(len(self.frame))]
        for place, name in enumerate(self.names):
            if name.startswith("info."):
                # A key keeps its case, unless the capitals of `INFO.COST` show that they are only a style.
                written = str(self.frame.columns[place]).strip()
                key = (written if written.startswith("info.") else written.lower()).removeprefix("info.")
                for info, value in zip(found, map(_value, self.frame.iloc[:, place]), strict=True):
                    if value is not None:
                        info[key] = value
        return found


def _value(cell: Any) -> Any:
    """A cell as the number or flag that it spells, or None if it is empty."""
    if not isinstance(cell, str):
        return None if pd.api.types.is_scalar(cell) and pd.isna(cell) else cell
    for kind in (int, float):
        with suppress(ValueError):
            return kind(cell)
    return _FLAGS.get(cell.strip().lower(), cell)


def read(frame: pd.DataFrame, columns: Mapping[Any, Any] | None, source: str = "The table") -> Dataset:
    table = _Table(frame, columns, source)
    rewards, actions = table.per_step("reward", required=True), table.numbers("action", required=True)
    assert rewards is not None
    assert actions is not None
    logp, doubts = probabilities.log_probabilities(
        table.per_step("action_prob"), table.per_step("action_logp"), actions, table.place
    )
    observations, following = table.numbers("obs"), table.numbers("next_obs")
    if observations is None:
        observations = np.zeros((len(rewards), 0), np.float32)
    if following is not None and following.shape != observations.shape:
        raise InputError(f"{source}: the next_obs columns do not match the obs columns.")
    terminated, truncated, done = map(table.flags, ("terminated", "truncated", "done"))
    has_flags = any(flags is not None for flags in (terminated, truncated, done))
    never = np.zeros(len(rewards), bool)
    truncated = never if truncated is None else truncated
    if terminated is None:
        terminated = never if done is None else done & ~truncated
    elif done is not None:
        truncated = truncated | (done & ~terminated)
    masks, point_mass, infos = table.numbers("action_mask"), table.flags("point_mass"), table.infos()
    complete: list[Episode] = []
    unfinished: list[Episode] = []
    for name, rows, has_start in _episodes(table, terminated | truncated if has_flags else None):
        episode = Episode(
            observations=np.concatenate(
                [observations[rows], (observations if following is None else following)[rows[-1:]]]
            ),
            actions=actions[rows],
            rewards=rewards[rows],
            terminated=terminated[rows[-1]] or not has_flags,
            truncated=truncated[rows[-1]],
            action_logp=None if logp is None else logp[rows],
            action_masks=None if masks is None else masks[rows],
            point_mass=None if point_mass is None else point_mass[rows],
            infos=[infos[row] for row in rows],
            id=name,
        )
        (complete if has_start and episode.ended else unfinished).append(episode)
    origin = Origin(
        format="table",
        final_observations=following is not None,
        observation_columns=tuple(comparable(column.name) for column in table.find("obs")),
        doubts=doubts,
    )
    return Dataset(complete, unfinished=unfinished, origin=origin)


def _episodes(table: _Table, ended: Array | None) -> Iterator[tuple[str, Array, bool]]:
    """Each episode's name, its rows in order, and whether its first step is among them."""
    ids = table.find("episode")
    steps = table.per_step("step") if ids or "step" in table.names or "step" in table.columns else None
    if not ids and ended is None and steps is not None and 1 < len(np.unique(steps)) < len(steps):
        raise InputError(
            f"{table.source}: `step` starts again, but no column names the episode. Name it in `columns`."
        )
    every_row = np.arange(len(table.frame))
    if ids:
        for column in ids:
            if column.hasnans:
                raise InputError(f"{table.place(int(np.argmax(column.isna())))}: {column.name} is empty.")
        by_name: dict[str, list[int]] = {}
        for row, parts in enumerate(zip(*ids, strict=True)):
            by_name.setdefault("/".join(map(str, parts)), []).append(row)
        groups = {name: np.array(rows) for name, rows in by_name.items()}
    else:
        pieces = np.split(every_row, every_row[1:] if ended is None else np.flatnonzero(ended[:-1]) + 1)
        groups = {str(number): rows for number, rows in enumerate(pieces)}
    if steps is None or (not ids and ended is None):
        steps = None
    else:
        groups = {name: rows[np.argsort(steps[rows], kind="stable")] for name, rows in groups.items()}
    # Steps count from 0 or 1 in each episode, or else run on through the table and say nothing of a start.
    restarts = steps is not None and (len(groups) == 1 or len(np.unique(steps)) < len(steps))
    first = steps.min() if steps is not None and restarts else None
    for name, rows in groups.items():
        if steps is not None:
            gaps = np.diff(steps[rows])
            if (wrong := np.flatnonzero(gaps != 1 if restarts else gaps == 0)).size:
                before, row = rows[wrong[0]], rows[wrong[0] + 1]
                raise InputError(
                    f"{table.place(row)}: in episode {name}, step {steps[row]} follows {steps[before]}."
                )
        if ended is not None and (early := np.flatnonzero(ended[rows[:-1]])).size:
            raise InputError(f"{table.place(rows[early[0]])}: episode {name} ends here, but has later steps.")
        yield name, rows, steps is None or first is None or steps[rows[0]] == first
