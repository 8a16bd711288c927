"""The policies that a run evaluates, each with a name and a training step."""

import itertools
import json
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rleval.config.policy import PolicyConfig, PolicySelection
from rleval.config.policy_formats import BY_SUFFIX
from rleval.errors import printable
from rleval.policies import fetching, half_written, lineups, sources
from rleval.policies.policy import Policy
from rleval.policies.rllib import folders as rllib_folders
from rleval.runtime import masking, mirror, urls
from rleval.runtime.stores import ChangedError
from rleval.usercode import references

_MOST_NAMES = 3
"""A team of more policies than this is not called after them."""
_NUMBER = r"(\d{1,3}(?:_000)+|\d{1,18})"  # In `ppo_1_500_steps`, the 1 may be the number of a run.


@dataclass(frozen=True)
class Checkpoint:
    """A policy that is yet to be loaded, and where it came from."""

    name: str
    step: int | None
    policy: PolicyConfig
    origin: str
    """The file or the name that it came from."""
    bundle: Path | None = None
    """The folder of the run's own copy, which cannot change."""
    digest: str | None = None
    trained_on: Path | None = None
    """The stored dataset that a trainer of the user's own was given."""
    loader: str | None = None
    """The name of the function that read the file."""


def find(selection: PolicySelection) -> list[Checkpoint]:
    """All that one entry of `policies` matches: in the order of their steps."""
    with mirror.naming_urls():
        found = _find(fetching.listed(selection))
    return [replace(each, origin=masking.renamed(each.origin)) for each in found]


def _find(selection: PolicySelection) -> list[Checkpoint]:
    settings = {name: getattr(selection, name) for name in PolicyConfig.model_fields}
    policy = PolicyConfig.model_construct(**settings)
    if selection.agents is not None:
        return _teams(selection, policy, selection.agents)
    if not sources.is_saved(selection.source):
        origin = references.name_of(selection.source)
        own_name = selection.source.name if isinstance(selection.source, Policy) else origin
        return [Checkpoint(selection.name or own_name, None, policy, origin)]
    paths = sources.saved_models(selection)
    if not paths and selection.select == "all":
        raise sources.no_model_in(selection.source)
    found = []
    for path in sorted(paths, key=_modified) if selection.select == "latest" else paths:
        try:
            own = sources.narrowed_to(policy, path)
            step = _step_of(path if own.agents else Path(own.source))
        except (half_written.HalfWrittenError, ChangedError):
            half_written.warn_skipped(path)
            continue
        name = _name_of(path)
        if selection.name is not None:
            name = f"{selection.name}/{name}" if paths[1:] else selection.name
        loader = None if own.loader is None else references.name_of(own.loader)
        if loader and step is None:
            step = _last_number(path)
        found.append(Checkpoint(name, step, own, str(path), loader=loader))
    return sorted(found, key=lambda each: -1 if each.step is None else each.step)


def _teams(
    selection: PolicySelection, team: PolicyConfig, agents: Mapping[str, PolicyConfig]
) -> list[Checkpoint]:
    """A member that names one policy is in every team. `lineups` says which other files go together."""
    found = {
        agent: _find(PolicySelection.model_construct(**dict(each), select=selection.select))
        for agent, each in agents.items()
    }
    origins = {agent: [each.origin for each in own] for agent, own in found.items()}
    teams = []
    for lineup in lineups.of(agents, origins):
        members = {agent: found[agent][place] for agent, place in lineup.places.items()}
        names = list(dict.fromkeys(each.name for each in members.values()))
        if lineup.label:
            name = f"{selection.name or 'team'}/{lineup.label}"
        else:
            name = selection.name or ("team" if names[_MOST_NAMES:] else "+".join(names))
        steps = [step for agent in lineup.varying or members if (step := members[agent].step) is not None]
        policy = team.model_copy(update={"agents": {agent: each.policy for agent, each in members.items()}})
        origin = ", ".join(f"{agent}: {each.origin}" for agent, each in members.items())
        teams.append(Checkpoint(name, max(steps, default=None), policy, origin))
    return teams


def _name_of(path: Path) -> str:
    """A module inside an RLlib checkpoint goes by that checkpoint, as all of them have the same few names."""
    if not path.is_dir():
        return path.stem
    root = rllib_folders.root_of(path)
    return path.name if root == path else f"{root.name}/{path.name}"


def _modified(path: Path) -> float:
    with suppress(FileNotFoundError):  # A trainer may delete old checkpoints at any time.
        return mirror.modified(path)
    return 0.0


def _step_of(path: Path) -> int | None:
    """From `ppo_1000_steps` or `step_1000`, or else from inside a checkpoint that records it."""
    name = rllib_folders.root_of(path).name if path.is_dir() else path.stem
    if named := re.search(rf"(?:(?:^|[-_]){_NUMBER}[-_]?steps?|steps?[-_=]?{_NUMBER})$", name):
        return int(named[1] or named[2])
    if mirror.view_of(path) is None:
        return _step_inside(path)
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return None
    holders = [*rllib_folders.root_of(path).glob("env_runner/*state.*")] if path.is_dir() else [path]

    def fetched() -> int | None:
        mirror.fill(holders)
        return _step_inside(path)

    step: int | None = mirror.noted(["step", *map(mirror.stamp, holders)], fetched)
    return step


def _step_inside(path: Path) -> int | None:
    if path.is_dir():
        return rllib_folders.step_of(path)
    with suppress(Exception), zipfile.ZipFile(path) as archive:  # Loading the file will say what is wrong.
        return int(json.loads(archive.read("data"))["num_timesteps"])
    return None


def _last_number(path: Path) -> int | None:
    """The user's own files, such as `agent_1000.pt`, do not record their step inside."""
    found = re.search(rf"(?:^|(?<!seed)(?<!run)[-_=]){_NUMBER}$", path.name if path.is_dir() else path.stem)
    return int(found[1]) if found else None


def with_distinct_names(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    """Tell files of one name apart by their suffixes or their folders and, failing that, by a number."""
    checkpoints = [replace(each, name=printable(each.name)) for each in checkpoints]
    namesakes = defaultdict(list)
    for each in checkpoints:
        namesakes[each.name].append(each)
    of_kind = Counter((each.name, Path(each.origin).suffix) for each in checkpoints)

    def folders(checkpoint: Checkpoint) -> str:
        """As few as set it apart: the RL Zoo's runs may differ only in the algorithm's folder."""
        own = Path(checkpoint.origin).parent.parts
        others = {Path(each.origin).parent.parts for each in namesakes[checkpoint.name]} - {own}
        depth = next((n for n in range(1, len(own)) if all(each[-n:] != own[-n:] for each in others)), 1)
        return "/".join(own[-depth:])

    renamed: dict[str, Checkpoint] = {}
    for each in checkpoints:
        name, path = each.name, Path(each.origin)
        if namesakes[name][1:] and (path.is_absolute() or urls.is_url(each.origin)):
            has_own_suffix = path.suffix in BY_SUFFIX and of_kind[name, path.suffix] == 1
            name = f"{name}{path.suffix}" if has_own_suffix else f"{folders(each)}/{name}"
        name = printable(name)
        options = (name if number == 1 else f"{name} ({number})" for number in itertools.count(1))
        name = next(option for option in options if option not in renamed)
        renamed[name] = replace(each, name=name)
    return list(renamed.values())
