"""An exported network as a policy: which input takes what, and which output is the policy's."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol
from zipfile import ZipFile

import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, Tuple

from rleval import spaces
from rleval.config.fields import OUTPUTS, Output
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies.policy import Policy
from rleval.runtime import notices
from rleval.spaces import Space, trees
from rleval.spaces.trees import Array, Tree

_NAMES: dict[Output, str] = {
    "logits": "logits?",
    "probs": "probs?|probabilities",
    "q_values": "q|q_?values?",
    "actions": "actions?",
}
_MEAN, _STD, LOG_STD, _MASK = "means?|mu|loc", "stds?|sigma|scale", "log_?(stds?|sigma|scale)", "masks?"
TRIAL_CALLS = 8


@dataclass(frozen=True)
class Slot:
    """An input or an output of a graph."""

    name: str
    shape: tuple[int | None, ...]
    """With the batch axis. None stands for any size."""
    dtype: np.dtype[Any]

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype}[{', '.join(str(size or 'any') for size in self.shape)}]"

    def is_named(self, pattern: str) -> bool:
        return re.fullmatch(f"(action_)?({pattern})", _snake_case(self.name)) is not None


class Graph(Protocol):
    inputs: list[Slot]
    outputs: list[Slot]
    rows: range
    """The batch sizes that it takes."""

    def __call__(self, inputs: list[Array]) -> list[Array]: ...


def policy_of(graph: Graph, path: Path, config: PolicyConfig) -> Policy:
    if all(len(slot.shape) == 1 and slot.shape[0] and slot.dtype.kind == "f" for slot in graph.inputs):
        graph = _Unbatched(graph)
    output, places = chosen(graph.outputs, config.output, config.output_name, str(path))
    model = ExportedModel(graph, output, places)
    if not model.is_deterministic():
        raise InputError(
            f"{path} does not always give one observation the same result: it draws random numbers, or mixes "
            "the rows of a batch. Export it in eval mode, with the distribution or its mode as the output, "
            "and if it is quantised, for a batch size of 1."
        )
    return Policy(model, output, path.stem)


def with_spread(values: Array, spread: list[Array], rows: int, *, is_log: bool) -> Tree:
    """The chosen output of a batch or, for a Gaussian, the means and the standard deviations."""
    if values.shape[:1] != (rows,):
        raise InputError(f"for {rows} observations the policy returned shape {values.shape}")
    stds = [np.broadcast_to(np.exp(each) if is_log else each, values.shape) for each in spread]
    return (values, *stds) if stds else values


def verify_checksums(archive: ZipFile) -> None:
    """Torch does not, and would play damaged weights."""
    if damaged := archive.testzip():
        raise InputError(f"{archive.filename} is damaged: the checksum of {damaged} is wrong.")


def _snake_case(name: object) -> str:
    return re.sub(r"[\W_]+", "_", str(name).lower())


def _listed(slots: Sequence[Slot]) -> str:
    return f"({'; '.join(map(str, slots))})"


def name_at(path: Any) -> str:
    """The name of an output, from its path through nested tuples and dicts."""
    return "".join(map(str, path)).strip("[].'").replace("']['", ".") or "0"


def chosen(slots: list[Slot], kind: Output | None, name: Any, file: str) -> tuple[Output, list[int]]:
    """What the policy returns, and the places of those outputs."""
    try:
        return _chosen(slots, kind, name)
    except InputError as error:
        raise InputError(f"{file} has the outputs {_listed(slots)}. {error}") from None


def _chosen(slots: list[Slot], kind: Output | None, name: Any) -> tuple[Output, list[int]]:
    """By the settings, else by the outputs' names, else the only one that could be meant."""
    names = [slot.name for slot in slots]
    given = name if isinstance(name, list) else [name]
    if unknown := [each for each in given if each not in (None, *names, *range(len(names)))]:
        raise InputError(f"output_name: {unknown[0]!r} is none of their names or positions.")
    picked = [names.index(each) if isinstance(each, str) else each for each in given if each is not None]
    places = picked or list(range(len(slots)))

    def named(pattern: str) -> list[int]:
        return [place for place in places if slots[place].is_named(pattern)]

    stated = [kind] if kind else [each for each, pattern in _NAMES.items() if named(pattern)]
    if len(stated) != 1:
        raise InputError(f"output: say what the policy returns. ({OUTPUTS})")
    output = stated[0]
    if "gaussian" in output:
        means, spreads = named(_MEAN), named(f"{_STD}|{LOG_STD}")
        pair = means + spreads if len(means) == len(spreads) == 1 else places
        if len(pair) != 2:
            raise InputError("A Gaussian needs two, the means and the standard deviations, as `output_name`.")
        return output, pair
    if len(places) > 1 and not picked:
        places = named(_NAMES[output]) or [place for place in places if _could_be(slots[place], output)]
    if len(places) != 1:
        raise InputError(f"Say which one holds the {output}: give its name or position as `output_name`.")
    return output, places


def _could_be(slot: Slot, output: Output) -> bool:
    """A critic's value is a single float, so it is neither a whole number nor a score for each action."""
    if output == "actions":
        return slot.dtype.kind != "f"
    return slot.dtype.kind == "f" and _width(slot) != 1


def _width(slot: Slot) -> int | None:
    return math.prod(size or 0 for size in slot.shape[1:]) or None if slot.shape else None


class _Unbatched:
    """A graph that was exported for one observation, with no batch axis."""

    rows = range(1, 2)

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.inputs, self.outputs = (
            [Slot(slot.name, (1, *slot.shape), slot.dtype) for slot in slots]
            for slots in (graph.inputs, graph.outputs)
        )

    def __call__(self, inputs: list[Array]) -> list[Array]:
        return [np.asarray(each)[None] for each in self._graph([each.reshape(-1) for each in inputs])]


class ExportedModel:
    def __init__(self, graph: Graph, output: Output, places: list[int]) -> None:
        self._graph, self._output, self._places = graph, output, places
        self._has_log_std = len(places) == 2 and graph.outputs[places[1]].is_named(LOG_STD)

    def __call__(self, observations: Tree, masks: Array | None = None) -> Any:
        paths, leaves = zip(*_by_path(observations), strict=True)
        slots, rows = self._graph.inputs, len(leaves[0])
        sources = _input_sources(tuple(slots), paths)
        if sources is None or not all(
            at is None or _takes(slot, leaves[at].shape[1:], flat_too=True)
            for slot, at in zip(slots, sources, strict=True)
        ):
            shapes = trees.row_shapes(observations)
            raise InputError(f"the observations have shape {shapes}, but the policy takes {_listed(slots)}")
        return self._run(
            [
                _as_input(slot, _masks_for(slot, masks, rows) if at is None else leaves[at])
                for slot, at in zip(slots, sources, strict=True)
            ]
        )

    def unmet_need(self, what: str, space: Space) -> str | None:
        if what == "actions":
            slot = self._graph.outputs[self._places[0]]
            fits = _width(slot) in (None, _needed_width(space, self._output))
            return None if fits else f"whose {self._output} are ({slot})"
        paths, parts = zip(*_by_path(space), strict=True)
        slots = self._graph.inputs
        sources = _input_sources(tuple(slots), paths)
        if sources is None:
            return (
                f"that match the inputs {_listed(slots)} by name (to feed other inputs, such as a recurrent "
                "state, call the file from a model of your own)"
            )
        pairs = [(slot, parts[at]) for slot, at in zip(slots, sources, strict=True) if at is not None]
        return None if all(_takes(slot, part.shape) for slot, part in pairs) else f"like {_listed(slots)}"

    def is_deterministic(self) -> bool:
        """Whether a made-up observation always gives the same result, whatever else is in its batch."""
        generator, results = np.random.default_rng(0), []
        with suppress(Exception):  # A graph may refuse made-up inputs. Real ones will show any fault.
            for _ in range(TRIAL_CALLS):
                inputs = []
                for slot in self._graph.inputs:
                    shape: Any = (2, *slot.shape[1:])
                    values = generator.random(shape) * (255 if slot.dtype == np.uint8 else 1)
                    values[0] = 0.25
                    inputs.append((np.ones(shape) if slot.is_named(_MASK) else values).astype(slot.dtype))
                results.append(trees.flatten(self._run(inputs))[0].astype(float))
        return all(np.allclose(each, results[0], rtol=1e-4, atol=1e-6, equal_nan=True) for each in results)

    def _run(self, inputs: list[Array]) -> Any:
        """In pieces of a size that the graph takes. A short one is filled up with its last row."""
        sizes, pieces = self._graph.rows, []
        for start in range(0, len(inputs[0]), sizes[-1]):
            piece = [each[start : start + sizes[-1]] for each in inputs]
            if (rows := len(piece[0])) < sizes.start:
                piece = [each[np.minimum(np.arange(sizes.start), rows - 1)] for each in piece]
            returned = self._graph(piece)
            first, *spread = (np.asarray(returned[place]) for place in self._places)
            outputs = with_spread(first, spread, len(piece[0]), is_log=self._has_log_std)
            pieces.append(trees.take(outputs, slice(rows)))
        return pieces[0] if len(pieces) == 1 else trees.concatenate(pieces)


@lru_cache(maxsize=16)
def _input_sources(slots: tuple[Slot, ...], paths: tuple[tuple[Any, ...], ...]) -> list[int | None] | None:
    """For each input, the place of its part of the observation, or None if it takes the masks."""
    keys = [_snake_case("_".join(map(str, path))) for path in paths]
    sources: list[int | None] = []
    if any(isinstance(key, str) for path in paths for key in path):
        for slot in slots:  # Exporters put the name of the argument before a dict's keys.
            fitting = [key for key in keys if f"_{_snake_case(slot.name)}".endswith(f"_{key}")]
            if not fitting and not slot.is_named(_MASK):
                return None
            sources.append(keys.index(max(fitting, key=len)) if fitting else None)
        taken = [at for at in sources if at is not None]
        return sources if len({*taken}) == len(taken) and len({*keys}) == len(keys) else None
    observed = [slot for slot in slots if len(slots) == len(paths) or not slot.is_named(_MASK)]
    if len(observed) != len(paths):
        return None
    return [observed.index(slot) if slot in observed else None for slot in slots]


def _by_path(tree: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """The leaves of an observation or of its space, each with the keys that lead to it."""
    if isinstance(tree, dict | Dict | tuple | Tuple):
        for key, part in tree.items() if isinstance(tree, dict | Dict) else enumerate(tree):
            yield from _by_path(part, (*path, key))
    else:
        yield path, tree


def _takes(slot: Slot, shape: tuple[int, ...], *, flat_too: bool = False) -> bool:
    """Axes of size 1 do not count. A log that names no space has its observations flat."""
    mine = slot.shape[1:]
    if None in mine:
        sizes = zip(mine, shape, strict=True)
        return len(mine) == len(shape) and all(one in (None, other) for one, other in sizes)
    if flat_too and shape == (_width(slot),):
        return True
    return [size for size in mine if size != 1] == [size for size in shape if size != 1]


def _as_input(slot: Slot, values: Array) -> Array:
    shape: Any = values.shape if None in slot.shape[1:] else (len(values), *slot.shape[1:])
    fed = np.ascontiguousarray(values, slot.dtype)
    if slot.dtype.kind != "f" and values.dtype != slot.dtype and (fed != values).any():
        raise InputError(f"the observations have values that the policy's input ({slot}) cannot hold")
    return fed.reshape(shape)


def _masks_for(slot: Slot, masks: Array | None, rows: int) -> Array:
    if masks is None:
        notices.warn(f"The policy takes {slot.name}, but there are no action masks. All actions are allowed.")
        return np.ones((rows, _width(slot) or 1), bool)
    return masks


def _needed_width(space: Space, output: Output) -> int | None:
    if not isinstance(space, spaces.ARRAY_SPACES):
        return None
    if output == "actions" or isinstance(space, Box | MultiBinary):
        return math.prod(space.shape or ())
    return int(spaces.choices(space)[0].sum())
