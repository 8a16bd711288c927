"""Any policy as a file, for those that exist only in memory or as code. Loading one runs code."""

import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from rleval import spaces
from rleval.config.env import EnvConfig, WrapperConfig
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies import half_written, old_names
from rleval.policies.policy import Policy, warn_cannot_move
from rleval.policies.team import Team
from rleval.runtime import files
from rleval.spaces.categorical import NamedBox
from rleval.usercode import fingerprints
from rleval.usercode.pickling import with_own_code

SUFFIX = ".policy"
HEADER = b"rleval-policy 1\n"
_HEADER_WITH_ENV = b"rleval-policy 2\n"
_HEADER_OF_TEAM = b"rleval-policy 3\n"
_HEADERS = (HEADER, _HEADER_WITH_ENV, _HEADER_OF_TEAM)


def save(policy: Policy, path: Path) -> None:
    header = _HEADER_OF_TEAM if isinstance(policy, Team) else _HEADER_WITH_ENV if policy.env else HEADER
    with files.atomically(path) as draft:
        draft.write_bytes(header + with_own_code(_fields_of(policy)))


def _fields_of(policy: Policy) -> dict[str, Any]:
    if isinstance(policy, Team):
        members = {agent: _fields_of(each) for agent, each in policy.members.items()}
        return {"members": members, "name": policy.name, "trained_on": policy.trained_on}
    fields = vars(policy) | {
        name: None if getattr(policy, name) is None else spaces.to_json(getattr(policy, name))
        for name in ("observation_space", "action_space")
    }
    if isinstance(policy.observation_space, NamedBox):
        fields["columns"] = policy.observation_space.names
    del fields["env"]  # A policy with none keeps the bytes that it had, and so is known again.
    if env := policy.env:
        fields["env"] = env.model_dump()
    return fields


def fingerprint(policy: Policy) -> str:
    """Changes when the policy does, including what its modules hold, such as weights read on import."""
    nameless = replace(policy, name="")
    with suppress(Exception), tempfile.TemporaryDirectory() as scratch:
        save(nameless, path := Path(scratch) / "policy")
        return files.checksum(path)
    return fingerprints.of(nameless)


def fails_elsewhere(folder: Path) -> str | None:
    """Why a pickled policy in this folder does not load in a process that cannot see the user's files."""
    script = "import pathlib, sys; from rleval.policies.pickled import load; load(pathlib.Path(sys.argv[1]))"
    for path in folder.rglob(f"*{SUFFIX}"):
        done = subprocess.run([sys.executable, "-P", "-c", script, path], capture_output=True, text=True)
        if done.returncode:
            return done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    return None


def is_cut_off(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(100)
        is_ours = any(each.startswith(header) for each in _HEADERS)
        return is_ours and half_written.is_cut_pickle(file.read())


def load(path: Path, config: PolicyConfig | None = None) -> Policy:
    warn_cannot_move(path.name, config.device if config else None)
    with path.open("rb") as file:
        if (header := file.readline(100)) not in _HEADERS:
            raise InputError(
                f"{path} starts with {header[:20]!r}, but this rleval reads up to {_HEADERS[-1]!r}."
            )
        return _policy_of(old_names.Unpickler(file).load())


def _policy_of(fields: dict[str, Any]) -> Policy:
    if "members" in fields:
        return Team({agent: _policy_of(own) for agent, own in fields.pop("members").items()}, **fields)
    for name in ("observation_space", "action_space"):
        fields[name] = fields[name] and spaces.from_json(fields[name])
    if columns := fields.pop("columns", None):
        fields["observation_space"] = NamedBox(fields["observation_space"], columns)
    if env := fields.get("env"):  # Unchecked: its simulator and its wrappers are needed only to play.
        wrappers = [WrapperConfig.model_construct(**each) for each in env["wrappers"]]
        fields["env"] = EnvConfig.model_construct(**env | {"wrappers": wrappers})
    return Policy(**fields)
