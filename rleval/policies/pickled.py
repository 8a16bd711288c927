"""Any policy as a file, for checkpoints that exist only in memory. Loading one runs code."""

import pickle
from pathlib import Path
from typing import Any

import cloudpickle

from rleval import files, spaces
from rleval.errors import InputError
from rleval.policies.policy import Policy

SUFFIX = ".policy"
HEADER = b"rleval-policy 1\n"


def save(policy: Policy, path: Path) -> None:
    fields = vars(policy) | {
        name: None if getattr(policy, name) is None else spaces.to_json(getattr(policy, name))
        for name in ("observation_space", "action_space")
    }
    with files.atomically(path) as draft:
        draft.write_bytes(HEADER + cloudpickle.dumps(fields))


def load(path: Path) -> Policy:
    with path.open("rb") as file:
        if (header := file.readline(100)) != HEADER:
            raise InputError(f"{path} starts with {header[:20]!r}, but this rleval reads {HEADER!r}.")
        fields: dict[str, Any] = pickle.load(file)
    for name in ("observation_space", "action_space"):
        fields[name] = fields[name] and spaces.from_json(fields[name])
    return Policy(**fields)
