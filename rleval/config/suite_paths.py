"""Where the training runs of a suite lie: at paths that follow a pattern, or in an RL Zoo log folder."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rleval.config import policy_urls
from rleval.config.fields import as_glob
from rleval.errors import InputError, not_allowed
from rleval.runtime import files, urls
from rleval.runtime.stores import Store

PLACEHOLDERS = ("method", "task", "run", "step")
_PLACEHOLDER = re.compile(r"\{(\w+)(?::[^{}/]*)?\}")
_TOKEN = re.compile(rf"{_PLACEHOLDER.pattern}|\*\*/|\[!?[^/][^]/]*]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:[^/]+/)*", "*": "[^/]*?", "?": "[^/]"}
_ZOO_RUN = re.compile(r"(.+-v\d+)_(\d+(?:_[0-9a-f-]{36})?)")


def is_pattern(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and bool(set(PLACEHOLDERS) & set(_names_in(str(source))))


def as_wildcards(source: str) -> str:
    """A pattern as a glob. Any other source stays as it is."""
    return _PLACEHOLDER.sub("*", source) if is_pattern(source) else source


def _names_in(text: str) -> list[str]:
    return _PLACEHOLDER.findall(text)


@dataclass(frozen=True)
class PathPattern:
    """An absolute glob in which each placeholder stands for a part of one name."""

    text: str

    @classmethod
    def checked(cls, source: str | os.PathLike[str]) -> "PathPattern":
        for name in _names_in(str(source)):
            if name not in PLACEHOLDERS:
                raise InputError(f"the placeholder {not_allowed(name, PLACEHOLDERS)}")
        if "}{" in str(source):
            raise InputError("two placeholders need some text between them, as in {method}_{run}.")
        if urls.is_url(source := urls.as_given(source)):
            return cls(urls.checked(str(source)))
        return cls(str(as_glob(Path(source).expanduser())))._matching()

    def _matching(self) -> "PathPattern":
        if next(self.matches(), None) is None:
            raise InputError(f"{self.text} matches no file.")
        return self

    def listed(self) -> "PathPattern":
        """For a URL, the same pattern in a view of its store, with the folder of each training run."""
        if not urls.is_url(self.text):
            return self
        store = Store(self.text)
        texts = (store.path, PathPattern(store.path).of_runs().text)
        models, runs = (store.matching(_PLACEHOLDER.sub("*", each)) for each in texts)
        view = policy_urls.view_of(store, models, [each for each in runs if each.is_folder])
        return PathPattern(str(Path(glob.escape(str(view.folder)), store.path)))._matching()

    @property
    def names(self) -> set[str]:
        return set(_names_in(self.text))

    @property
    def start(self) -> Path:
        """The folders before the first placeholder."""
        return Path(_PLACEHOLDER.split(self.text)[0].rpartition("/")[0])

    def of_runs(self) -> "PathPattern":
        """As far as the last name that tells one training run from another."""
        parts = Path(self.text).parts
        depth = max(
            (n for n, part in enumerate(parts) if set(_names_in(part)) - {"step"}), default=len(parts)
        )
        return PathPattern(str(Path(*parts[: depth + 1])))

    def matches(self, tasks: list[str] | None = None) -> Iterator[tuple[Path, dict[str, str]]]:
        """Each path with what its placeholders stand for. `{task}` is one of `tasks`, if any of them fits."""
        forms = [self._regex("[^/]+")]
        if tasks:
            forms.insert(0, self._regex("|".join(map(re.escape, sorted(tasks, key=len, reverse=True)))))
        for path in files.matching(_PLACEHOLDER.sub("*", self.text)):
            if found := next(filter(None, (form.fullmatch(str(path)) for form in forms)), None):
                yield path, found.groupdict()

    def _regex(self, task: str) -> re.Pattern[str]:
        # In `{method}_{run}`, the method of `ppo_lstm_1` is `ppo_lstm`.
        unmet = {"method": "[^/]+", "task": task, "run": "[^/]+?", "step": "[0-9]{1,18}"}

        def part(token: re.Match[str]) -> str:
            text, name = token[0], token[1]
            if name:
                return f"(?P<{name}>{unmet.pop(name)})" if name in unmet else f"(?P={name})"
            if len(text) > 1 and text.startswith("["):
                inside = re.escape(text[1:-1]).replace(r"\-", "-")
                return f"[^{inside[1:]}]" if inside.startswith("!") else f"[{inside}]"
            return _WILDCARDS.get(text) or re.escape(text)

        try:
            return re.compile(_TOKEN.sub(part, self.text))
        except re.error as error:
            raise InputError(f"{self.text} is no valid glob: {error.msg}.") from None


class ZooFolder(NamedTuple):
    """A folder `ALGORITHM/ENV_RUN`."""

    path: Path
    algorithm: str
    env: str
    run: str

    @classmethod
    def at(cls, path: Path) -> "ZooFolder | None":
        found = _ZOO_RUN.fullmatch(path.name)
        is_run = found and os.path.isdir(path)  # noqa: PTH112 (It never raises.)
        return cls(path, path.parent.name, found[1], found[2]) if found and is_run else None


def zoo_folders(path: Path) -> list[ZooFolder]:
    """The runs in a log folder or in one algorithm's folder, or the run that the path is."""
    for below in ("", "*", "*/*"):
        paths = files.matching(Path(glob.escape(str(path))) / below) if below else [path]
        found = list(filter(None, map(ZooFolder.at, paths)))
        if any((each.path / each.env).is_dir() for each in found):
            return found
    return []
