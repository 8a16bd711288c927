"""Frozen observation statistics, and finding the VecNormalize file that belongs to a saved model."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from rleval.config import zoo
from rleval.errors import InputError
from rleval.spaces.trees import Array, Tree

Normalization = str | Literal[False] | None

_MARK = re.compile(r"[-_.]?vec_?norm[a-z]*", re.IGNORECASE)


@dataclass(frozen=True)
class Scale:
    mean: Array | float
    std: Array | float
    clip: float
    dtype: DTypeLike = np.float32

    def __call__(self, values: Array) -> Array:
        return np.asarray(((values - self.mean) / self.std).clip(-self.clip, self.clip), self.dtype)


@dataclass(frozen=True)
class Statistics:
    scales: Scale | dict[str, Scale] | None
    """For the whole observation, for some keys of a Dict, or for nothing if only rewards were normalised."""

    def normalize_obs(self, observations: Tree) -> Tree:
        if isinstance(self.scales, dict):
            return observations | {key: scale(observations[key]) for key, scale in self.scales.items()}
        return observations if self.scales is None else self.scales(observations)


def has_statistics(model: object) -> bool:
    return getattr(model, "statistics", None) is not None


def statistics_of(model: Path, normalization: Normalization) -> Path | None:
    """The VecNormalize file that belongs to a model. One that might belong to it is never passed over."""
    if normalization is not None:
        return Path(normalization) if normalization else None
    if model.suffix.lower() != ".zip":
        return None
    if (run := zoo.run_of(model)) is None:
        return _beside(model)
    if not run.normalizes:
        return None
    found = _beside(model) or _beside(model.resolve()) or _kept_by(run)
    if found is None:
        raise InputError(
            f"{run.folder / zoo.CONFIG} says that observations were normalised, but the statistics, "
            "vecnormalize.pkl, are not beside it. Name the file as `normalization`."
        )
    return found


def statistics_near(model: Path) -> Path | None:
    """Any VecNormalize file beside a model, in its folder, or with the settings of its RL Zoo run."""
    runs = [each.parent for each in zoo.configs_near(model)]
    folders = [model, model.parent / model.stem, model.parent, *runs]
    found = [path for folder in folders for path in sorted(folder.glob("*.pkl")) if path != model]
    return next(filter(_holds_statistics, found), None)


def _kept_by(run: zoo.ZooRun) -> Path | None:
    files = (run.folder / name for name in ("vecnormalize.pkl", "vec_normalize.pkl"))
    return next(filter(Path.is_file, files), None)


def _beside(model: Path) -> Path | None:
    nearby = [*model.parent.glob("*.pkl"), *(model.parent / model.stem).glob("*.pkl")]
    found = sorted(filter(_holds_statistics, nearby))

    def unmarked(path: Path) -> str:
        return _MARK.sub("", path.stem).strip("-_.")

    own = [path for path in found if unmarked(path) == model.stem or path.parent != model.parent]
    shared = [path for path in found if not unmarked(path)]
    of_run = _of_zoo_run(model)
    if len(own or shared or of_run) == 1:
        return (own or shared or of_run)[0]
    if unclaimed := [path for path in found if not (path.parent / f"{unmarked(path)}.zip").exists()] + of_run:
        raise InputError(
            f"{unclaimed[0].relative_to(model.parent)} lies beside {model} and may hold its observation "
            "statistics. Name the right file as `normalization`, or set that to false."
        )
    return None


def is_named_as_statistics(path: Path) -> bool:
    return _MARK.search(path.name) is not None


def _holds_statistics(path: Path) -> bool:
    """By its name, or by the class that its pickle starts with."""
    if is_named_as_statistics(path):
        return True
    with suppress(OSError), path.open("rb") as file:
        return b"VecNormalize" in file.read(128)
    return False


def _of_zoo_run(model: Path) -> list[Path]:
    """The RL Zoo keeps one file, in a folder named for the env, for all the models of a run."""
    has_zoo_name = re.fullmatch(r"best_model|rl_model_\d+_steps", model.stem)
    return [
        path
        for path in sorted(model.parent.glob("*/vecnormalize.pkl"))
        if (has_zoo_name or (path.parent / "args.yml").exists()) and not any(path.parent.glob("*.zip"))
    ]
