"""The files of an RLlib checkpoint that make up its policies."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgpack

from rleval.datasets.formats import safe_unpickling
from rleval.datasets.formats.rllib import arrays
from rleval.errors import InputError, explain
from rleval.policies.half_written import HalfWrittenError, is_cut_pickle
from rleval.policies.rllib.values import as_array, as_dict

ARGUMENTS = "class_and_ctor_args.pkl"
TO_MODULE, TO_ENV, FILTER = "env_to_module_connector", "module_to_env_connector", "MeanStdFilter"
WORKAROUND = (
    "Load it with RLlib in a function or class of your own and name that as 'module:name', or export the "
    "network with all its preprocessing to ONNX or with torch.export."
)
_MODULES = ("learner_group/learner/rl_module/*", "learner/rl_module/*", "rl_module/*", "rl_module", "*", ".")


def is_checkpoint(path: Path) -> bool:
    return any((path / name).is_file() for name in (ARGUMENTS, "rllib_checkpoint.json", "module_state.pkl"))


def root_of(path: Path) -> Path:
    """The outermost checkpoint that this folder is part of. Its connectors belong to every module in it."""
    root = path.resolve() if path.is_symlink() or path.name == ".." else path
    while root != root.parent and (root.parent / ARGUMENTS).is_file():
        root = root.parent
    return root


@dataclass(frozen=True)
class Folders:
    root: Path
    module: Path

    def connector(self, name: str) -> Path | None:
        places = (self.root / "env_runner" / name, self.root / name)
        return next((place for place in places if (place / ARGUMENTS).is_file()), None)

    def files(self) -> list[Path]:
        """RLlib writes the root's state last, so with that the checkpoint is whole."""
        found = [file for each in (self.module, self.root) for file in (each / ARGUMENTS, state_file(each))]
        for folder in filter(None, map(self.connector, (TO_MODULE, TO_ENV))):
            found.append(folder / ARGUMENTS)
            if (folder / FILTER).is_dir():
                found.append(state_file(folder / FILTER))
        return list(dict.fromkeys(found))


def find(path: Path) -> dict[str, Folders]:
    """Each module at or below this folder, by its name."""
    if not (path / ARGUMENTS).is_file():
        if (path / "policies").is_dir() or any(path.glob("policy_state.*")):
            raise InputError(
                f"{path} is a checkpoint of RLlib's old API stack, not an RLModule. {WORKAROUND}"
            )
        raise HalfWrittenError(f"{path} is not a whole RLlib checkpoint: it lacks {ARGUMENTS}.")
    for pattern in _MODULES:
        folders = [path] if pattern == "." else sorted(path.glob(pattern))
        modules = [each for each in folders if any(each.glob("module_state.*"))]
        if modules:
            root = root_of(path)
            inside = [root / each.resolve().relative_to(root.resolve()) for each in modules]
            return {each.name: Folders(root, each) for each in inside}
    raise HalfWrittenError(f"{path} is not a whole RLlib checkpoint: it has no module_state.pkl.")


def state_file(folder: Path) -> Path:
    if not (found := [*folder.glob("*state.pkl"), *folder.glob("*state.msgpack")]):
        raise HalfWrittenError(f"{folder} is not a whole RLlib checkpoint: it lacks its state file.")
    return found[0]


def files(path: Path) -> dict[Path, Path]:
    return {file.relative_to(each.root.parent): file for each in find(path).values() for file in each.files()}


def is_cut_off(path: Path) -> bool:
    return any(map(_is_cut_file, files(path).values()))


def _is_cut_file(path: Path) -> bool:
    if path.suffix == ".pkl":
        return is_cut_pickle(path.read_bytes())
    unpacker = msgpack.Unpacker(max_buffer_size=0)
    unpacker.feed(path.read_bytes())
    try:
        unpacker.skip()
    except (msgpack.UnpackException, ValueError) as error:
        return isinstance(error, msgpack.OutOfData)
    return False


def read(path: Path) -> dict[Any, Any]:
    try:
        if path.suffix == ".pkl":
            return as_dict(safe_unpickling.load(path.read_bytes(), only_arrays=False))
        return dict(arrays.from_msgpack(path.read_bytes()))
    except Exception as error:
        raise InputError(f"{path} is damaged or cut off: {explain(error)}") from error


def step_of(path: Path) -> int | None:
    with suppress(Exception):  # Loading it will say what is wrong.
        state = read(state_file(root_of(path) / "env_runner"))
        return int(as_array(state["num_env_steps_sampled_lifetime"]))
    return None
