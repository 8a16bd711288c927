"""Any policy as a file, for those that exist only in memory or as code. Loading one runs code."""

import io
import pickle
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from rleval import files, own_code, spaces
from rleval.categorical import NamedBox
from rleval.config.env import EnvConfig, WrapperConfig
from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies.policy import Policy

SUFFIX = ".policy"
HEADER = b"rleval-policy 1\n"
_HEADER_WITH_ENV = b"rleval-policy 2\n"


def save(policy: Policy, path: Path) -> None:
    fields = vars(policy) | {
        name: None if getattr(policy, name) is None else spaces.to_json(getattr(policy, name))
        for name in ("observation_space", "action_space")
    }
    if isinstance(policy.observation_space, NamedBox):
        fields["columns"] = policy.observation_space.names
    del fields["env"]  # A policy with none keeps the bytes that it had, and so is known again.
    if env := policy.env:
        fields["env"] = env.model_dump()
    with files.atomically(path) as draft:
        draft.write_bytes((_HEADER_WITH_ENV if env else HEADER) + with_own_code(fields))


def with_own_code(content: Any) -> bytes:
    """Installed packages are pickled by name. The user's modules go in whole, as they may change or go."""
    by_value = cloudpickle.list_registry_pickle_by_value()
    modules = {name: sys.modules.get(name) for name in own_code.loaded() if name not in by_value}
    own = [each for name, each in modules.items() if isinstance(each, ModuleType) and each.__name__ == name]
    with ExitStack() as stack:
        for module in own:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        RepeatablePickler(pickled := io.BytesIO()).dump(content)
    return pickled.getvalue()


class RepeatablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Gives one policy the same bytes in every process, so that an unchanged one is known as such."""

    def reducer_override(self, value: Any) -> Any:
        if (torch := sys.modules.get("torch")) and type(value) is torch.Tensor:
            with suppress(TypeError, RuntimeError):  # Torch's own way writes the tensor's address.
                return torch.tensor, (value.numpy().copy(),)
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and reduced[0].__name__.startswith("_make_skeleton"):
            *definition, _random_id, extra = reduced[1]
            return reduced[0], (*definition, None, extra), *reduced[2:]
        return reduced


def fails_elsewhere(folder: Path) -> str | None:
    """Why a pickled policy in this folder does not load in a process that cannot see the user's files."""
    for path in folder.glob(f"*{SUFFIX}"):
        script = (
            "import pathlib, sys; from rleval.policies.pickled import load; load(pathlib.Path(sys.argv[1]))"
        )
        done = subprocess.run([sys.executable, "-P", "-c", script, path], capture_output=True, text=True)
        if done.returncode:
            return done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    return None


def load(path: Path, config: PolicyConfig | None = None) -> Policy:
    with path.open("rb") as file:
        if (header := file.readline(100)) not in (HEADER, _HEADER_WITH_ENV):
            raise InputError(
                f"{path} starts with {header[:20]!r}, but this rleval reads up to {_HEADER_WITH_ENV!r}."
            )
        fields: dict[str, Any] = pickle.load(file)
    for name in ("observation_space", "action_space"):
        fields[name] = fields[name] and spaces.from_json(fields[name])
    if columns := fields.pop("columns", None):
        fields["observation_space"] = NamedBox(fields["observation_space"], columns)
    if env := fields.get("env"):  # Unchecked: its simulator and its wrappers are needed only to play.
        wrappers = [WrapperConfig.model_construct(**each) for each in env["wrappers"]]
        fields["env"] = EnvConfig.model_construct(**env | {"wrappers": wrappers})
    return Policy(**fields)
