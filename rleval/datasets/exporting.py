"""Exporting a dataset to Minari."""

import os
from functools import partial
from pathlib import Path
from typing import Any, get_args

from rleval.config.base import checked_options
from rleval.config.env import EnvConfig
from rleval.datasets import Dataset
from rleval.datasets.fitting import fitted
from rleval.datasets.formats.minari import writing
from rleval.datasets.formats.minari.writing import DataFormat
from rleval.datasets.reading import DatasetSource, as_dataset
from rleval.envs.making import EnvMaker
from rleval.errors import InputError, not_allowed
from rleval.runtime import notices


@checked_options
def export_minari(
    dataset: Dataset | DatasetSource,
    path: str | os.PathLike[str],
    *,
    data_format: DataFormat = "hdf5",
    env: Any = None,
) -> Path:
    """Write a dataset's complete episodes as a Minari dataset. It needs the `minari` extra.

    Args:
        dataset: A `Dataset`, or what `read_dataset` takes.
        path: A new folder. Minari lists it if it is named like `~/.minari/datasets/cartpole-v0`.
        data_format: Minari's storage: `hdf5` or `arrow`.
        env: An env as `evaluate` takes it. It only gives the spaces of a log that names none.

    Returns:
        The absolute path of the folder.

    Example:
        >>> import rleval
        >>> episode = rleval.Episode(observations=[[0.0], [1.0]], actions=[1], rewards=[2], terminated=True)
        >>> folder = rleval.export_minari(rleval.Dataset([episode]), "toy-v0")
        >>> rleval.read_dataset(folder).origin.format
        'minari'
    """
    if data_format not in get_args(DataFormat):
        raise InputError(f"data_format: {not_allowed(data_format, get_args(DataFormat))}")
    found = as_dataset(dataset)
    if env is not None:
        facts = EnvMaker(EnvConfig.parse(env, "env")).facts()
        found = fitted(found, facts.observation_space, facts.action_space)
        for failure in found.origin.failures:
            if failure.check == "action_units":
                notices.warn(failure.detail)
    target = Path(path).expanduser().absolute()
    found.save(target, writer=partial(writing.write, data_format=data_format, target=target))
    writing.mark_namespaces(target)
    return target
