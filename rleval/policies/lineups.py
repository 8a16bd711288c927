"""Which files make up each team, where its members are globs or folders.

Files go together when their wildcards stand for the same text. In a folder, that text is the file's name.
"""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from rleval.config.policy import PolicyConfig
from rleval.errors import InputError
from rleval.policies import sources
from rleval.runtime import notices

_WILDCARD = re.compile(r"(\[[*?\[]\]|(?<=/)\*\*/|(?<=/)\*\*$|\*+|\?|\[!?.[^\]]*\])")
"""The first kind is a character that `glob.escape` has made stand for itself."""


@dataclass(frozen=True)
class Lineup:
    label: str
    """What the wildcards stand for. Empty where there is none."""
    places: dict[str, int]
    """By agent, the place of its policy among those that it matches."""
    varying: list[str]
    """The agents that have a glob or a folder."""


def of(members: Mapping[str, PolicyConfig], origins: Mapping[str, Sequence[str]]) -> Iterator[Lineup]:
    """`origins` has the files that each member matches. Teams come in the order of the first that varies."""
    if not all(origins.values()):
        return
    if all(len(own) == 1 and not _is_glob(members[agent]) for agent, own in origins.items()):
        yield Lineup("", dict.fromkeys(members, 0), [])
        return
    labelled = {agent: _places(agent, each, origins[agent]) for agent, each in members.items()}
    varying = {agent: own for agent, own in labelled.items() if own is not None}
    labels = list(dict.fromkeys(label for own in varying.values() for label in own)) or [""]
    lacking = {label: [agent for agent, own in varying.items() if label not in own] for label in labels}
    if all(lacking.values()):
        examples = " and ".join(f"{next(iter(own))!r} for {agent}" for agent, own in varying.items())
        raise InputError(
            "No files go together as a team. Their wildcards must stand for the same text, as in "
            f"`speaker_*.zip` and `listener_*.zip`, but they stand for {examples}."
        )
    for label in labels:
        if lacking[label]:
            notices.warn(f"The team {label!r} has no file for {', '.join(lacking[label])}, and was skipped.")
        else:
            places = {agent: varying[agent][label] if agent in varying else 0 for agent in members}
            yield Lineup(label, places, list(varying))


def _is_glob(member: PolicyConfig) -> bool:
    return sources.is_saved(member.source) and not Path(member.source).exists()


def _places(agent: str, member: PolicyConfig, origins: Sequence[str]) -> dict[str, int] | None:
    """By the text of its wildcards, the place of each file. None for a member that names one policy."""
    is_one = not sources.is_saved(member.source) or Path(member.source) == Path(origins[0])
    if is_one and len(origins) == 1:
        return None
    if member.agents is not None:
        raise InputError(f"The policy for {agent!r} is itself several teams. Give its agents directly.")
    pattern = _expression(member.source if _is_glob(member) else glob.escape(member.source))
    places: dict[str, int] = {}
    for place, origin in enumerate(origins):
        label = _label(pattern, Path(origin))
        if places.setdefault(label, place) != place:
            raise InputError(
                f"For {agent!r}, {origins[places[label]]} and {origin} both stand for {label!r}."
            )
    return places


def _label(pattern: re.Pattern[str], path: Path) -> str:
    if match := pattern.fullmatch(path.as_posix()):
        texts = [*match.groups()]
    else:  # It lies in a folder that matches.
        match = pattern.fullmatch(path.parent.as_posix())
        texts = [
            *(match.groups() if match else [str(path.parent)]),
            path.stem if path.is_file() else path.name,
        ]
    return "/".join(filter(None, (text.strip("/") for text in texts)))


def _expression(source: str) -> re.Pattern[str]:
    """The glob, with a group for each wildcard. It is used only on what the glob has matched."""
    parts = []
    for place, part in enumerate(_WILDCARD.split(Path(source).as_posix())):
        if place % 2 == 0:
            parts.append(re.escape(part))
        elif part in ("[*]", "[?]", "[[]"):
            parts.append(re.escape(part[1]))
        else:
            parts.append(
                {"**/": "((?:.*/)?)", "**": "(.*)"}.get(part, "([^/]*)" if part[0] == "*" else "([^/])")
            )
    return re.compile("".join(parts), re.DOTALL)
