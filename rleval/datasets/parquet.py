"""rleval's own format: a folder of Parquet files with a row per step, and a manifest.

The manifest's name starts with an underscore, so `pandas.read_parquet(folder)` passes over it.
"""

import hashlib
import io
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from rleval import __version__, spaces
from rleval.datasets import infos, reset_options, runs
from rleval.datasets.digests import Digest, EncodedInfos, Excerpting, Stored, encoded_infos, extras_of
from rleval.datasets.episode import MAY_BE_LEFT_OUT, ByAgent, Episode, Info, LeftOut
from rleval.datasets.heads import seeds_of
from rleval.datasets.origin import Origin
from rleval.datasets.paging.bundles import known_runs
from rleval.datasets.paging.page_store import PageStore, size_of
from rleval.datasets.paging.spool import Spooled
from rleval.errors import InputError, explain
from rleval.runtime import files, notices
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree

VERSION = 5
"""Version 2 may leave observations or infos out, and has images as bytes. Version 3 has failed checks or
stated units, and version 4 scenarios or reset options, which an older reader would pass over. Version 5
has several agents. A dataset gets the lowest version that holds it."""
MANIFEST = "_manifest.json"
AGENTS = "_agents"
"""With several agents, this has a dataset for each that moved. The rows above it are the env's steps."""
PART_BYTES = 64 * 2**20
PART_STEPS = 200_000
GROUP_BYTES = 8 * 2**20
IMAGE_BYTES = 1024
"""Observations of this many uint8 values are stored as bytes, which is many times quicker than as lists."""
PARTS = "parts"
_FEWEST_BYTES_AHEAD = 2**18
"""Episodes that take less memory share a file with others."""

# Column -> the field of Episode that it holds. A column is null for an episode that lacks the field.
_STEP_COLUMNS = {
    "action": "actions",
    "reward": "rewards",
    "action_logp": "action_logp",
    "action_mask": "action_masks",
    "wrapped_reward": "wrapped_rewards",
    "point_mass": "point_mass",
    "turn": "turns",
}
# These are set on an episode's first row.
_EPISODE_COLUMNS = {
    "seed": pa.int64(),
    "noise": pa.list_(pa.int64()),
    "id": pa.string(),
    "fingerprint": pa.string(),
    "complete": pa.bool_(),
    "metrics": pa.large_string(),
    "reset_info": pa.large_string(),
    "reset_info_types": pa.large_string(),
}
_SCENARIO_COLUMNS = ("scenario", "options")
_GAME_COLUMNS = ("seat", "opponent", "returns", "agents")

Layout = dict[str, Any]
"""How to rebuild a tree of arrays from columns: its nesting, and each array's column, dtype and shape."""


class Contents(NamedTuple):
    complete: Sequence[Episode]
    unfinished: Sequence[Episode]
    spaces: dict[str, Space | None]
    """The `observation_space` and the `action_space`."""
    origin: Origin
    stored: Stored | None


class _Form(NamedTuple):
    """What all the files of a dataset have in common."""

    left_out: list[str]
    layouts: dict[str, Layout]
    has_scenarios: bool
    has_agents: bool

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "_Form":
        return cls(
            _left_out(episodes),
            _layouts(episodes),
            any(episode.scenario or episode.options for episode in episodes),
            any(episode.seat or episode.turns is not None for episode in episodes),
        )


class WrittenAhead(NamedTuple):
    """Files for a run of a dataset's episodes, from the worker that played them."""

    first: int
    form: _Form
    lost: set[str]
    content: Spooled
    """Each file with its checksum, and then their `Excerpt` of the digest."""


class Digested(Protocol):
    @property
    def digest(self) -> str: ...


def recognises(path: Path) -> bool:
    return (path / MANIFEST).is_file()


def write(contents: Contents, folder: Path) -> None:
    episodes, complete = runs.joined(contents.complete, contents.unfinished), len(contents.complete)
    if not episodes:
        raise InputError("The dataset has no episodes to save.")
    spans, form = _plan(episodes, may_be_ahead=contents.stored is None)
    left_out, layouts, has_scenarios, has_agents = form
    version = _version(contents.origin, bool(left_out) or _has_images(layouts.get("obs")), has_scenarios)
    folder.mkdir(parents=True)
    is_ahead = any(ahead for _, ahead in spans)
    by_agent = {} if is_ahead else _write_agents(runs.of_each_form(episodes), folder)
    lost: set[str] = set()
    parts, digest = dict[str, str](), Digest(contents.spaces.values(), contents.stored)
    for numbers, ahead in spans:
        if ahead:
            made, excerpt = ahead.content.load()
            digest.extend(excerpt)
            lost |= ahead.lost
        else:
            made = _files(episodes[numbers.start : numbers.stop], numbers.start, complete, form, digest, lost)
        for content, checksum in made:
            (path := folder / f"part-{len(parts):05d}.parquet").write_bytes(content)
            parts[path.name] = checksum
    manifest = {
        "format": "rleval-dataset",
        "version": 5 if has_agents else version,
        "written_by": f"rleval {__version__}",
        "episodes": complete,
        "fragments": len(contents.unfinished),
        "steps": int(runs.lengths(contents.complete).sum()),
        "digest": digest.text(),
        **{name: None if each is None else spaces.to_json(each) for name, each in contents.spaces.items()},
        "origin": contents.origin.model_dump(mode="json"),
        "layouts": layouts,
        "parts": parts,
        "seeds": seeds_of(contents.complete),
    } | {name: value for name, value in (("left_out", left_out), ("agents", by_agent)) if value}
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")
    if lost:
        notices.warn(
            f"Infos hold objects that cannot be stored, under {', '.join(map(repr, sorted(lost)))}. Only the "
            "names of their types were saved. A writer of your own can keep them."
        )


def written_ahead(episodes: Sequence[Episode], first: int) -> WrittenAhead | None:
    """For complete episodes `first`, `first + 1`, ... Games have none, as each agent's are numbered apart."""
    if episodes[0].seat or not any(
        size >= _FEWEST_BYTES_AHEAD for size in accumulate(map(size_of, episodes))
    ):
        return None
    form, digest, lost = _Form.of(episodes), Excerpting(first), set[str]()
    made = list(_files(episodes, first, first + len(episodes), form, digest, lost))
    return WrittenAhead(first, form, lost, Spooled((made, digest.excerpt())))


def _plan(
    episodes: Sequence[Episode], *, may_be_ahead: bool
) -> tuple[list[tuple[range, WrittenAhead | None]], _Form]:
    """Files written ahead serve only if all are in their places, and all episodes have their form."""
    spans = known_runs(episodes, PARTS)
    ready = [(numbers, ahead) for numbers, ahead in spans if ahead]
    if may_be_ahead and ready and all(ahead.first == numbers.start for numbers, ahead in ready):
        others = [episodes[number] for numbers, ahead in spans if not ahead for number in numbers]
        forms = [ahead.form for _, ahead in ready] + ([_Form.of(others)] if others else [])
        if forms.count(forms[0]) == len(forms):
            return spans, forms[0]
    return [(range(len(episodes)), None)], _Form.of(runs.of_each_form(episodes))


def _files(
    episodes: Sequence[Episode], first: int, complete: int, form: _Form, digest: Digest, lost: set[str]
) -> Iterator[tuple[bytes, str]]:
    """The content and the checksum of each, for episodes `first`, `first + 1`, ..."""
    for places in _parts(episodes):
        part = list(episodes[places.start : places.stop])
        numbers = range(first + places.start, first + places.stop)
        encoded = [encoded_infos(episode, lost) for episode in part]
        fingerprints = [
            digest.add(episode, texts, is_complete=number < complete)
            for number, episode, texts in zip(numbers, part, encoded, strict=True)
        ]
        table = _table(part, encoded, fingerprints, numbers, complete, form.layouts, form.has_scenarios)
        table = _with_games(table, part) if form.has_agents else table
        # Parquet takes several bytes for each number that it handles, so it gets few at a time.
        rows = max(len(table) * GROUP_BYTES // table.nbytes, 1)
        pq.write_table(table, file := io.BytesIO(), row_group_size=rows, compression="zstd")
        yield (content := file.getvalue()), hashlib.sha256(content).hexdigest()


def _write_agents(episodes: Sequence[Episode], folder: Path) -> dict[str, str]:
    """Gives the digest of each one's dataset. Their folders are numbered, as a name may be any text."""
    moved = [tuple(episode.agents or ()) for episode in episodes]
    if any(moved) and not all(moved):
        raise InputError("Only some of the episodes have several agents, so they cannot be saved together.")
    digests = {}
    for place, name in enumerate(dict.fromkeys(chain(*moved))):
        own = PageStore(found for each in episodes if (found := (each.agents or {}).get(name))).episodes()
        no_spaces: dict[str, Space | None] = {"observation_space": None, "action_space": None}
        write(Contents(own, [], no_spaces, Origin(agent=name), None), path := folder / AGENTS / str(place))
        digests[name] = json.loads((path / MANIFEST).read_bytes())["digest"]
    return digests


def _read_agents(folder: Path, digests: dict[str, str]) -> dict[str, Iterator[Episode]]:
    found: dict[str, Iterator[Episode]] = {}
    for place, (name, digest) in enumerate(digests.items()):
        own = read(path := folder / AGENTS / str(place), is_part=True)
        if own.stored is None or own.stored.digest != digest:
            raise InputError(f"{path} is not the dataset of {name!r} that the manifest names.")
        found[name] = map(replace, own.complete)  # Off its own page, as it goes onto its game's.
    return found


def _with_games(table: Any, episodes: Sequence[Episode]) -> Any:
    first = table["step"].to_numpy() == 0
    on_first_rows = pa.array(np.cumsum(first) - 1, mask=~first)
    heads = [
        (json.dumps(each.seat), each.opponent, json.dumps(each.returns), json.dumps(list(each.agents or ())))
        for each in episodes
    ]
    for column, cells in zip(_GAME_COLUMNS, zip(*heads, strict=True), strict=True):
        table = table.append_column(column, pa.array(cells, pa.large_string()).take(on_first_rows))
    return table


def _game_fields(head: dict[str, Any], by_agent: dict[str, Iterator[Episode]]) -> dict[str, Any]:
    fields = {"seat": tuple(json.loads(head["seat"])), "opponent": head["opponent"]}
    if not (names := json.loads(head["agents"])):
        return fields
    own = {name: next(by_agent[name], None) for name in names}
    if None in own.values():
        raise ValueError("an agent has fewer episodes than the games name")
    by_name = {name: ByAgent(name) for name in ("observations", "actions")}
    return fields | by_name | {"agents": own, "returns": json.loads(head["returns"])}


def _version(origin: Origin, needs_second: bool, has_scenarios: bool) -> int:
    if has_scenarios:
        return 4
    if origin.failures or origin.normalized_observations or origin.rescales_actions != origin.preprocessed:
        return 3
    return 2 if needs_second else 1


def read(folder: Path, *, is_part: bool = False) -> Contents:
    if not recognises(folder):
        raise InputError(f"{folder} is not an rleval dataset: it has no {MANIFEST}.")
    reading = folder / MANIFEST
    try:
        manifest = json.loads(reading.read_bytes())
        if manifest["version"] not in range(1, VERSION + 1):
            raise InputError(
                f"{folder} has format version {manifest['version']!r}, and rleval {__version__} reads "
                f"up to version {VERSION}. Upgrade rleval."
            )
        known = {
            name: None if manifest[name] is None else spaces.from_json(manifest[name])
            for name in ("observation_space", "action_space")
        }
        origin = Origin.model_validate(manifest["origin"])
        pages, is_complete = PageStore(), []
        by_agent = {} if is_part else _read_agents(folder, manifest.get("agents", {}))
        for name, checksum in manifest["parts"].items():
            reading = folder / Path(name).name
            if files.checksum(reading) != checksum:
                raise InputError(f"{reading} is damaged or was changed: its checksum is not the manifest's.")
            for episode, complete in _episodes(
                _read_part(reading), manifest["layouts"], manifest.get("left_out", ()), by_agent
            ):
                pages.append(episode)
                is_complete.append(complete)
        found: dict[bool, list[Episode]] = {True: [], False: []}
        for episode, complete in zip(pages.episodes(), is_complete, strict=True):
            found[complete].append(episode)
        if len(found[True]) != manifest["episodes"]:
            raise InputError(
                f"{folder} holds {len(found[True])} episodes, not its manifest's {manifest['episodes']}."
            )
        stored = Stored(manifest["digest"], extras_of(found[True], found[False], known.values()))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(f"{reading} cannot be read: {explain(error)}") from error
    return Contents(found[True], found[False], known, origin, stored)


def saved_digest(dataset: Digested, path: Path) -> str:
    """Of a dataset that was just saved there. The manifest spares a second pass over the episodes."""
    return str(json.loads((path / MANIFEST).read_bytes())["digest"]) if recognises(path) else dataset.digest


def _read_part(path: Path) -> Any:
    with pq.ParquetFile(path) as file:
        groups = range(file.num_row_groups)
        return pa.concat_tables(file.read_row_group(group, use_threads=False) for group in groups)


def _parts(episodes: Sequence[Episode]) -> Iterator[range]:
    """Runs of whole episodes, each small enough to convert in one piece."""
    start = size = steps = 0
    for number, episode in enumerate(episodes, start=1):
        size += size_of(episode)
        steps += len(episode)
        if size >= PART_BYTES or steps >= PART_STEPS or number == len(episodes):
            yield range(start, number)
            start, size, steps = number, 0, 0


def _left_out(episodes: Sequence[Episode]) -> list[str]:
    kept = {name: {episode.has(name) for episode in episodes} for name in MAY_BE_LEFT_OUT}
    for name, answers in kept.items():
        if len(answers) > 1:
            raise InputError(
                f"Only some of the episodes have their {name}, so they cannot be saved together."
            )
    return [name for name, answers in kept.items() if answers == {False}]


def _layouts(episodes: Sequence[Episode]) -> dict[str, Layout]:
    layouts = {}
    for column, field in ({"obs": "observations"} | _STEP_COLUMNS).items():
        forms = {}
        for episode in episodes:
            if (tree := getattr(episode, field)) is not None and not isinstance(tree, LeftOut):
                form = trees.apply(lambda array: (array.dtype.str, array.shape[1:]), tree)
                if (key := form if type(tree) is np.ndarray else repr(form)) not in forms:
                    forms[key] = trees.apply(lambda array: array[:0].copy(), tree)
        if forms:
            try:
                layouts[column] = _layout(trees.concatenate(list(forms.values())), column, set())
            except (ValueError, LookupError, TypeError) as error:
                raise InputError(f"The episodes' {field} are not arrays of one form: {error}") from error
    return layouts


def _layout(tree: Tree, column: str, taken: set[str]) -> Layout:
    if isinstance(tree, dict):
        return {"dict": [[key, _layout(part, f"{column}.{key}", taken)] for key, part in tree.items()]}
    if isinstance(tree, tuple):
        return {"tuple": [_layout(part, f"{column}.{place}", taken) for place, part in enumerate(tree)]}
    while column in taken:
        column += "'"
    taken.add(column)
    leaf = {"column": column, "dtype": infos.storable_dtype(tree.dtype.str).str, "shape": tree.shape[1:]}
    is_image = (
        column.startswith("obs") and tree.dtype == np.uint8 and math.prod(tree.shape[1:]) >= IMAGE_BYTES
    )
    return leaf | {"as_bytes": True} if is_image else leaf


def _has_images(layout: Layout | None) -> bool:
    if layout is None or "column" in layout:
        return layout is not None and "as_bytes" in layout
    return any(map(_has_images, layout["tuple"] if "tuple" in layout else dict(layout["dict"]).values()))


def _arrays(layout: Layout, tree: Tree) -> Iterator[tuple[Layout, Array]]:
    if "column" in layout:
        yield layout, tree.astype(layout["dtype"], copy=False)
    else:
        for key, part in layout["dict"] if "dict" in layout else enumerate(layout["tuple"]):
            yield from _arrays(part, tree[key])


def _column(rows: Array, layout: Layout, present: Array | None = None) -> Any:
    """Rows of any shape as scalars, flat lists or bytes. Given `present`, the other places are null."""
    offsets = np.arange(len(rows) + 1) * math.prod(rows.shape[1:])
    if "as_bytes" in layout:
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(rows.ravel())]
        column = pa.Array.from_buffers(pa.large_binary(), len(rows), buffers)
    else:
        column = pa.array(rows.ravel())
        column = pa.LargeListArray.from_arrays(offsets, column) if rows.ndim > 1 else column
    return column if present is None else column.take(pa.array(np.cumsum(present) - 1, mask=~present))


def _table(
    episodes: Sequence[Episode],
    encoded: list[EncodedInfos],
    fingerprints: list[str],
    numbers: range,
    complete: int,
    layouts: dict[str, Layout],
    has_scenarios: bool,
) -> Any:
    lengths = [len(episode) for episode in episodes]
    step = np.concatenate([np.arange(length) for length in lengths])
    first, last = step == 0, np.roll(step == 0, -1)
    columns = {"episode": np.repeat(numbers, lengths), "step": step}
    finals = {}
    if layout := layouts.get("obs"):
        seen = [episode.observations for episode in episodes]
        before, final = (
            trees.concatenate([trees.take(each, rows) for each in seen])
            for rows in (slice(-1), slice(-1, None))
        )
        columns |= {leaf["column"]: _column(rows, leaf) for leaf, rows in _arrays(layout, before)}
        finals = {
            f"final_{leaf['column']}": _column(rows, leaf, last) for leaf, rows in _arrays(layout, final)
        }
    for column, field in _STEP_COLUMNS.items():
        if layout := layouts.get(column):
            values = [getattr(episode, field) for episode in episodes]
            nothing = np.empty((0, *layout["shape"]), layout["dtype"])
            rows = np.concatenate([nothing, *(each for each in values if each is not None)])
            columns[column] = _column(rows, layout, np.repeat([each is not None for each in values], lengths))
    for flag in ("terminated", "truncated"):
        columns[flag] = last & np.repeat([getattr(episode, flag) for episode in episodes], lengths)
    if episodes[0].has("infos"):
        for place, column in enumerate(("info", "info_types")):
            texts = [pair[place] for pairs in encoded for pair in pairs[1:]]
            columns[column] = pa.array(texts, pa.large_string())
    columns |= finals
    heads = [
        (each.seed, each.noise, each.id, fingerprint, number < complete, json.dumps(each.metrics), *pairs[0])
        for number, each, pairs, fingerprint in zip(numbers, episodes, encoded, fingerprints, strict=True)
    ]
    on_first_rows = pa.array(np.cumsum(first) - 1, mask=~first)
    for (column, kind), cells in zip(_EPISODE_COLUMNS.items(), zip(*heads, strict=True), strict=True):
        columns[column] = pa.array(cells, kind).take(on_first_rows)
    if has_scenarios:
        starts = [(each.scenario, reset_options.as_text(each.options)) for each in episodes]
        for column, cells in zip(_SCENARIO_COLUMNS, zip(*starts, strict=True), strict=True):
            columns[column] = pa.array(cells, pa.large_string()).take(on_first_rows)
    return pa.table(columns)


def _tree(table: Any, layout: Layout, prefix: str = "") -> Tree:
    """The rows of a tree's columns that are not null."""
    if "dict" in layout:
        return {key: _tree(table, part, prefix) for key, part in layout["dict"]}
    if "tuple" in layout:
        return tuple(_tree(table, part, prefix) for part in layout["tuple"])
    column = table[prefix + layout["column"]].drop_null()
    if "as_bytes" in layout:
        joined = b"".join([cell.as_buffer() for cell in column])
        return np.frombuffer(joined, np.uint8).reshape(len(column), *layout["shape"])
    column = column.combine_chunks()
    values = (column.flatten() if layout["shape"] else column).to_numpy(zero_copy_only=False)
    return values.astype(infos.storable_dtype(layout["dtype"])).reshape(len(column), *layout["shape"])


def _info(values: str, notes: str | None) -> Info:
    return {} if values == "{}" else infos.decode(values, notes)


def _episodes(
    table: Any, layouts: dict[str, Layout], left_out: Sequence[str], by_agent: dict[str, Iterator[Episode]]
) -> Iterator[tuple[Episode, bool]]:
    starts = np.flatnonzero(table["step"].to_numpy() == 0)
    stops = np.append(starts[1:], len(table))
    if "observations" not in left_out:
        observed, final = _tree(table, layouts["obs"]), _tree(table, layouts["obs"], "final_")
    if "infos" not in left_out:
        texts, notes = (table[column].to_numpy().tolist() for column in ("info", "info_types"))
    of_heads = (*_EPISODE_COLUMNS, *_SCENARIO_COLUMNS, *_GAME_COLUMNS)
    heads = table.select([name for name in of_heads if name in table.column_names]).take(starts).to_pylist()
    tails = table.select(["terminated", "truncated"]).take(stops - 1).to_pylist()
    fields: list[dict[str, Any]] = [{name: LeftOut(name) for name in left_out} for _ in starts]
    for column, field in _STEP_COLUMNS.items():
        if column in layouts:
            having = np.flatnonzero(table[column].is_valid().to_numpy()[starts]).tolist()
            pieces = np.split(_tree(table, layouts[column]), np.cumsum((stops - starts)[having]))
            for index, piece in zip(having, pieces[:-1], strict=True):
                fields[index][field] = piece
    for index, (start, stop, head) in enumerate(zip(starts, stops, heads, strict=True)):
        own, fields[index] = fields[index], {}
        if "observations" not in left_out:
            seen = [trees.take(observed, slice(start, stop)), trees.take(final, slice(index, index + 1))]
            own["observations"] = trees.concatenate(seen)
        if "infos" not in left_out:
            own["infos"] = list(map(_info, texts[start:stop], notes[start:stop]))
        if "seat" in head:
            own |= _game_fields(head, by_agent)
        episode = Episode(
            reset_info=_info(head["reset_info"], head["reset_info_types"]),
            seed=head["seed"],
            noise=tuple(head["noise"]) if head.get("noise") else None,
            options=reset_options.from_text(head.get("options", "{}")) or None,
            scenario=head.get("scenario"),
            id=head["id"],
            metrics=json.loads(head["metrics"]),
            **own,
            **tails[index],
        )
        episode.fingerprint = head["fingerprint"]
        yield episode, head["complete"]
