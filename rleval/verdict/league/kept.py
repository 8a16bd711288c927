"""The results of line-ups on disk, under the content of all that they depend on."""

import hashlib
import json
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from rleval.config.env import find_env
from rleval.config.playing import Evaluation
from rleval.errors import explain
from rleval.runtime import files, notices
from rleval.runtime.home import home
from rleval.usercode import fingerprints, own_code, references
from rleval.usercode.pickling import with_own_code

VERSION = 1


def default_folder() -> Path:
    return home() / "league"


@dataclass(frozen=True)
class Games:
    """What one line-up gave."""

    returns: dict[str, list[float]]
    """By agent and seed."""
    is_exact: bool
    """Whether the games had no luck, so that one tells all."""
    independent: int
    """How many of the seeds count. It is all of them, unless the env repeats its luck."""
    warnings: list[str]


class KeptGames:
    """A line-up is known by the content of each agent's policy, so names and paths may change."""

    def __init__(self, folder: Path, settings: Evaluation, kind: type) -> None:
        self._folder, self._conditions = folder, _conditions(settings, kind)

    def get(self, line_up: Mapping[str, str]) -> Games | None:
        with suppress(OSError):
            if content := files.read_sealed(path := self._path(line_up)):
                with suppress(OSError):
                    path.touch()  # `rleval clean` removes what has not been used.
                return Games(**json.loads(content))
        return None

    def put(self, line_up: Mapping[str, str], games: Games) -> None:
        try:
            files.write_sealed(self._path(line_up), json.dumps(asdict(games)).encode())
        except OSError as error:
            notices.warn(f"The games cannot be kept in {self._folder}: {error.strerror or explain(error)}")

    def _path(self, line_up: Mapping[str, str]) -> Path:
        return self._folder / fingerprints.of([VERSION, self._conditions, sorted(line_up.items())])


def _conditions(settings: Evaluation, kind: type) -> str:
    """The env with the code and the files behind it, the way of playing, and the installed software."""
    env = settings.env
    named = [
        *own_code.data_files(settings.files),
        *_files_among([env.kwargs, *(w.kwargs for w in env.wrappers)]),
    ]
    try:
        wrappers = [(references.resolve(each.id), each.kwargs) for each in env.wrappers]
        code = [find_env(env.id), env.kwargs, wrappers, kind]  # The maker may import that class as it runs.
        pickled = hashlib.sha256(with_own_code(code)).hexdigest()
    except Exception:
        pickled = uuid.uuid4().hex
    plain = {name: value for name, value in env if name not in ("id", "kwargs", "wrappers")}
    playing = [settings.seed, settings.duration, settings.mode, settings.epsilon]
    return fingerprints.of(
        [pickled, plain, playing, list(map(files.checksum, named)), fingerprints.software()]
    )


def _files_among(value: object) -> Iterator[Path]:
    if isinstance(value, str | Path):
        with suppress(OSError, ValueError):
            yield from [Path(value)] * Path(value).is_file()
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _files_among(part)
