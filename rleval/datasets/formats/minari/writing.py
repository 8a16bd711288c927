"""Writing a dataset as Minari's, through Minari."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from rleval import spaces
from rleval.config.perturb import recorded_levels
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import OPTIONAL_STEP_ARRAYS, Episode, mask_filler
from rleval.datasets.formats.minari.reading import OWN_KEY, library
from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import notices
from rleval.spaces import Space, trees
from rleval.spaces.categorical import Columns, NamedActions
from rleval.spaces.trees import Array, Tree

DataFormat = Literal["hdf5", "arrow"]

Keys = tuple[Any, ...]
Fillers = dict[Keys, Array]
"""For each value in the infos: what stands in on a step that lacks it, in the column's dtype and shape."""

_LONGEST_ARROW_EPISODE = 2**15 - 1  # Minari reads back only Arrow's first batch of rows.


def write(dataset: Dataset, folder: Path, data_format: DataFormat, target: Path) -> None:
    """Into `folder`, which is to be renamed to `target`."""
    minari = library("Writing a Minari dataset")
    name = _dataset_id(target)
    if not len(dataset):
        raise InputError("The dataset has no complete episode to export.")
    if dataset.agents:
        raise InputError(
            f"Minari holds the episodes of one agent, and these have several: {', '.join(dataset.agents)}. "
            "Choose one with --agent, or with `dataset.of_agent(name)`."
        )
    if data_format == "arrow" and max(map(len, dataset)) > _LONGEST_ARROW_EPISODE:
        raise InputError(
            f"Minari cannot read an Arrow episode of over {_LONGEST_ARROW_EPISODE} steps. Use hdf5."
        )
    if dataset.fragments:
        notices.warn(
            f"Minari holds only whole episodes, so {dataset.fragments} unfinished ones were left out."
        )
    if not dataset.origin.final_observations:
        notices.warn(
            "The log lacks each episode's last observation. In the export, the one before stands in."
        )
    observed, acted = _observation_space(dataset), _action_space(dataset)
    dataset = _with_defaults_stated(dataset)
    fillers = _fillers(dataset)
    shared = [
        name for name in OPTIONAL_STEP_ARRAYS if all(getattr(each, name) is not None for each in dataset)
    ]
    if not all(
        np.array_equal(_cast(_received(each.actions, acted), acted), each.actions) for each in dataset
    ):
        shared.append("actions")  # The logged densities are those of the draws, from before clipping.
    buffers = (
        minari.data_collector.EpisodeBuffer(
            id=number,
            seed=episode.seed,
            observations=_cast(episode.observations, observed),
            actions=_cast(_received(episode.actions, acted), acted),
            rewards=episode.rewards,
            terminations=(np.arange(len(episode)) == len(episode) - 1) & episode.terminated,
            truncations=(np.arange(len(episode)) == len(episode) - 1) & episode.truncated,
            infos=_infos(episode, fillers, shared),
        )
        for number, episode in enumerate(dataset)
    )
    folder.mkdir()
    try:
        storage = minari.dataset.minari_storage.MinariStorage.new(
            folder / "data", observed, acted, _env_spec(dataset), data_format, jpeg_encoding=False
        )
        # Arrow's storage would add up the size of every file after each episode, which takes quadratic time.
        size, storage.get_size = storage.get_size, lambda: 0.0
        storage.update_episodes(buffers)
    except (ValueError, TypeError, AssertionError, NotImplementedError) as error:
        raise RlevalError(f"Minari cannot store this dataset: {explain(error)}") from error
    stated = (dataset.observation_space, dataset.action_space)
    storage.update_metadata(
        {
            "dataset_id": name,
            "dataset_size": size(),
            "minari_version": minari.__version__,
            OWN_KEY: {
                "origin": dataset.origin.model_dump(mode="json", exclude={"source"}),
                "spaces": [None if each is None else spaces.to_json(each) for each in stated],
                "fingerprints": [episode.fingerprint for episode in dataset],
            },
        }
    )


def _below_root(target: Path) -> str | None:
    """Minari's own function for its root would create that folder."""
    root = Path(os.environ.get("MINARI_DATASETS_PATH") or Path.home() / ".minari" / "datasets").resolve()
    below = [path for path in (target, target.resolve()) if root in path.parents]
    return below[-1].relative_to(root).as_posix() if below else None


def _dataset_id(target: Path) -> str:
    """Under Minari's root, it must be the folder's path from there."""
    if (path := _below_root(target)) is not None:
        if re.fullmatch(r"([-\w][-\w/]*[-\w]/)?[-\w]+-v(0|[1-9]\d*)", path) and "data" not in path.split("/"):
            return path
        notices.warn(
            f"{target} is under Minari's root, but Minari cannot list a dataset named {path!r}. Name it like "
            "`team/pole-v0`: letters, digits, `-` and `_`, and a version at the end."
        )
    name = re.sub(r"[^-\w]", "_", target.name)
    return name if re.search(r"-v\d+$", name) else f"{name}-v0"


def mark_namespaces(target: Path) -> None:
    """Make the folders above an export into namespaces, as Minari does for its own datasets."""
    depth = (_below_root(target) or "").count("/")
    for folder in target.parents[:depth]:
        if not (metadata := folder / "namespace_metadata.json").exists():
            metadata.write_text("{}", encoding="utf-8")


def _with_defaults_stated(dataset: Dataset) -> Dataset:
    """An episode has no masks if all was allowed, and no wrapped rewards if they were the env's own."""
    masks_of = mask_filler(dataset)
    is_wrapped = any(each.wrapped_rewards is not None for each in dataset)

    def stated(episode: Episode) -> Episode:
        changes: dict[str, Any] = {}
        if episode.action_masks is None and (masks := masks_of(episode)) is not None:
            changes["action_masks"] = masks
        if is_wrapped and episode.wrapped_rewards is None:
            changes["wrapped_rewards"] = episode.rewards
        return replace(episode, **changes) if changes else episode

    return dataset.map_episodes(stated)


def _observation_space(dataset: Dataset) -> Space:
    def holding(tree: Tree) -> Space:
        if isinstance(tree, dict):
            return Dict([(key, holding(part)) for key, part in tree.items()])
        if isinstance(tree, tuple):
            return Tuple(map(holding, tree))
        return Box(-np.inf, np.inf, tree.shape[1:], np.float32 if tree.dtype == np.float32 else np.float64)

    if not all(leaf.size for leaf in trees.leaves(dataset[0].observations)):
        raise InputError("Minari needs observations, and this log has none. Name them in `columns`.")
    if dataset.observation_space is None or isinstance(dataset.observation_space, Columns):
        return holding(dataset[0].observations)
    return dataset.observation_space


def _action_space(dataset: Dataset) -> Space:
    if isinstance(dataset.action_space, NamedActions):
        return Discrete(dataset.action_space.n)
    if dataset.action_space is not None:
        return dataset.action_space
    actions = np.concatenate([episode.actions for episode in dataset])
    if actions.ndim == 1 and actions.dtype.kind in "biu" and actions.min() >= 0:
        return Discrete(int(actions.max()) + 1)
    if dataset.origin.rescales_actions:
        raise InputError(
            "RLlib logs actions before it rescales them, and this log has no bounds. Give `env`."
        )
    return Box(-np.inf, np.inf, actions.shape[1:], np.float64)


def _received(actions: Array, space: Space) -> Array:
    return actions.clip(space.low, space.high) if isinstance(space, Box) else actions


def _cast(tree: Tree, space: Space) -> Tree:
    return trees.apply(lambda like, part: part.astype(like.dtype), spaces.layout(space), tree)


def _env_spec(dataset: Dataset) -> Any:
    """Only where `recover_environment` would give the very env: a registered one, with nothing around it."""
    env = dataset.origin.env
    if not env or env.get("wrappers") or recorded_levels(env) or env["id"] not in gymnasium.registry:
        return None
    spec = gymnasium.registry[env["id"]]
    if not isinstance(spec.entry_point, str):
        return None
    return replace(
        spec, kwargs=spec.kwargs | env["kwargs"], max_episode_steps=dataset.origin.max_episode_steps
    )


def _leaves(info: dict[Any, Any], above: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    for key, value in info.items():
        if isinstance(value, dict):
            yield from _leaves(value, (*above, str(key)))
        elif value is not None:
            yield (*above, str(key)), value


def _form(value: Any) -> tuple[np.dtype[Any], tuple[int, ...]] | None:
    """None for what is neither text nor an array of numbers."""
    if isinstance(value, str):
        return None if "\0" in value else (np.dtype(object), ())
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    return (array.dtype, array.shape) if array.dtype.kind in "biuf" and array.size else None


def _fillers(dataset: Dataset) -> Fillers:
    """Minari needs every key on every step, with one type and shape. A missing number becomes NaN."""
    forms: dict[Keys, set[Any]] = {}
    counts: Counter[Keys] = Counter()
    for episode in dataset:
        for info in (episode.reset_info, *episode.infos):
            for keys, value in _leaves(info):
                forms.setdefault(keys, set()).add(_form(value))
                counts[keys] += 1
    groups = {keys[:depth] for keys in forms for depth in range(len(keys))}
    fillers = {}
    for keys, found in forms.items():
        is_odd = keys in groups or keys[0] == OWN_KEY or any("/" in key or key in ("", ".") for key in keys)
        if is_odd or None in found or len({(dtype.kind == "O", shape) for dtype, shape in found}) > 1:
            continue
        dtype, shape = np.result_type(*(dtype for dtype, _ in found)), next(iter(found))[1]
        if dtype.kind == "O":
            fillers[keys] = np.array("", object)
        elif counts[keys] == dataset.steps + len(dataset):
            fillers[keys] = np.zeros(shape, dtype)
        else:
            fillers[keys] = np.full(shape, np.nan, dtype if dtype.kind == "f" else float)
    if lost := sorted(".".join(keys) for keys in forms if keys not in fillers):
        notices.warn(f"Minari cannot hold the infos under {', '.join(map(repr, lost))}, which were left out.")
    return fillers


def _infos(episode: Episode, fillers: Fillers, shared: list[str]) -> dict[str, Any]:
    rows = [dict(_leaves(info)) for info in (episode.reset_info, *episode.infos)]
    columns = {
        keys: np.array([row.get(keys, filler[()]) for row in rows], filler.dtype)
        for keys, filler in fillers.items()
    }
    for name in shared:
        values = getattr(episode, name)
        columns[OWN_KEY, name] = np.concatenate([np.zeros_like(values[:1]), values])
    nested: dict[str, Any] = {}
    for (*above, key), column in columns.items():
        group = nested
        for each in above:
            group = group.setdefault(each, {})
        # Minari's Arrow storage reads scalars back only if it was given a list of them.
        group[key] = list(column) if column.ndim == 1 else column
    return nested
