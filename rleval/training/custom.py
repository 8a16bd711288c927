"""A trainer of the user's own: a function that yields (step, policy)."""

import copy
import shutil
from collections.abc import Iterable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from typing import Any

from rleval.config import PolicyConfig
from rleval.errors import RlevalError, brief
from rleval.policies import formats, loading, pickled, sources
from rleval.policies.checkpoints import Checkpoint
from rleval.policies.normalization import has_statistics
from rleval.runtime import files, progress, urls
from rleval.training.context import TrainingContext
from rleval.usercode import references


def train(context: TrainingContext) -> list[Checkpoint]:
    name = references.name_of(context.config.function)
    own = context.config.model_copy(update={"hyperparameters": copy.deepcopy(context.config.hyperparameters)})
    yielded = references.resolve(context.config.function)(replace(context, config=own))
    if not isinstance(yielded, Iterable):
        raise RlevalError(f"{name} returned {brief(yielded)}. It must yield (step, policy).")
    checkpoints: list[Checkpoint] = []
    earlier = -1
    for item in yielded:
        if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], Integral)):
            raise RlevalError(f"{name} yielded {brief(item)}, not (step, policy).")
        step = int(item[0])
        if step <= earlier:
            raise RlevalError(f"{name} yielded step {step}, but steps must rise, from 0 or above.")
        checkpoints.append(context.checkpoint(_save(item[1], context, step), step))
        progress.report(min(step, own.timesteps), own.timesteps, "timesteps")
        earlier = step
    if not checkpoints:
        raise RlevalError(f"{name} yielded no checkpoint.")
    return checkpoints


def _save(source: Any, context: TrainingContext, step: int) -> Path:
    """Saved at once, since the trainer goes on to change the network or write over the file."""
    policy = loading.as_policy(source)
    if (original := _single_file(source)) and policy.env is None and not has_statistics(policy.model):
        with files.atomically(path := context.path_at(step, original.suffix)) as draft:
            shutil.copyfile(original, draft)
        return path
    path = context.path_at(step, pickled.SUFFIX)
    pickled.save(replace(policy, name=path.stem), path)
    return path


def _single_file(source: Any) -> Path | None:
    """The file that `source` names, if a copy of it alone is the same policy."""
    if not isinstance(source, str | Path) or not sources.is_saved(str(source)) or urls.is_url(source):
        return None
    kind = formats.of(path := sources.only_model(PolicyConfig(source=source)))
    return None if kind.files or kind.is_exported else path
