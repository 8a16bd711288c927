"""What each entry of a suite's `policies` stands for: the models of training runs. Nothing is loaded."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from rleval.config import PolicySelection, TaskConfig, zoo
from rleval.config.env import with_successor
from rleval.config.suite_paths import PathPattern, ZooFolder, is_pattern, zoo_folders
from rleval.errors import InputError
from rleval.policies import checkpoints, fetching, sources
from rleval.policies.checkpoints import Checkpoint
from rleval.policies.trained_env import family
from rleval.runtime import files, masking, mirror, urls
from rleval.usercode import references


@dataclass(frozen=True)
class Sighting:
    """A model of a training run, or a place where one should be."""

    method: str
    task: str | None
    """None where it plays every task."""
    run: str
    """Empty for a policy that is not one of several runs."""
    step: int | None = None
    checkpoint: Checkpoint | None = None
    absence: str = ""
    """Why there is no checkpoint."""
    is_from_zoo: bool = False


def sightings(selections: list[PolicySelection], tasks: Mapping[str, TaskConfig]) -> list[Sighting]:
    with mirror.naming_urls():
        return [
            replace(each, absence=masking.renamed(each.absence)) for each in _sightings(selections, tasks)
        ]


def _sightings(selections: list[PolicySelection], tasks: Mapping[str, TaskConfig]) -> Iterator[Sighting]:
    single: list[Checkpoint] = []
    for selection in selections:
        if is_pattern(selection.source):
            yield from _by_pattern(selection, list(tasks))
        elif folders := _zoo_folders(selection := fetching.listed(selection)):
            yield from _in_zoo(selection, folders, tasks)
        else:
            found = checkpoints.find(selection)
            single += found[-1:] if selection.select == "latest" else found
    for each in checkpoints.with_distinct_names(single):
        yield Sighting(each.name, None, "", checkpoint=each)


def implied_task(sighting: Sighting) -> tuple[str, TaskConfig]:
    """For a suite that names no tasks: the env of an RL Zoo run, or else the id that the path holds.

    It is unchecked, so an env that cannot be made costs only its own runs.
    """
    name, stated = str(sighting.task), None
    with suppress(InputError):  # Loading the model will say what is wrong with its settings.
        if sighting.checkpoint and (run := zoo.run_of(_path_of(sighting.checkpoint))):
            stated = run.task()
            name += "".join(f" {key}={value}" for key, value in sorted(run.kwargs().items()))
    return name, TaskConfig.model_construct(**stated or with_successor({"id": name}))


def _path_of(checkpoint: Checkpoint) -> Path:
    is_stored = urls.is_url(checkpoint.origin) and checkpoint.policy.agents is None
    return Path(checkpoint.policy.source if is_stored else checkpoint.origin)


def _by_pattern(selection: PolicySelection, tasks: list[str]) -> Iterator[Sighting]:
    pattern = PathPattern(str(selection.source)).listed()
    selection = fetching.listed(selection.model_copy(update={"source": pattern.text}))

    def place(names: dict[str, str]) -> Sighting:
        method = _method(selection, names.get("method")) or pattern.start.name
        step = int(names["step"]) if "step" in names else None
        return Sighting(method, names.get("task"), names.get("run", ""), step)

    found = [each for path, names in pattern.matches(tasks) for each in _at(path, selection, place(names))]
    if selection.select == "latest":
        last = {_key(each): each.step for each in sorted(found, key=lambda each: each.step or 0)}
        found = [each for each in found if each.step == last[_key(each)]]
    yield from found
    of_runs = pattern.of_runs()
    wanted = pattern.text.removeprefix(of_runs.text).lstrip("/")
    for path, names in of_runs.matches(tasks) if wanted else ():
        if path.is_dir():
            yield replace(place(names), absence=f"{path} holds no {wanted}.")


def _key(sighting: Sighting) -> tuple[str, str | None, str]:
    return sighting.method, sighting.task, sighting.run


def _method(selection: PolicySelection, in_path: str | None) -> str:
    return "/".join(filter(None, [selection.name, in_path]))


def _zoo_folders(selection: PolicySelection) -> list[ZooFolder]:
    if selection.loader is not None or not sources.is_saved(selection.source):
        return []
    return [each for path in files.matching(str(selection.source)) for each in zoo_folders(path)]


def _in_zoo(
    selection: PolicySelection, folders: list[ZooFolder], tasks: Mapping[str, TaskConfig]
) -> Iterator[Sighting]:
    """A named task gets the runs of its very env or, if there are none, those of its other versions."""
    by_task: list[tuple[str, ZooFolder]] = [] if tasks else [(each.env, each) for each in folders]
    for name, task in tasks.items():
        env = references.name_of(task.id).rpartition(":")[2].replace("/", "-")
        own = [each for each in folders if each.env == name] or [each for each in folders if each.env == env]
        own = own or [each for each in folders if family(each.env) == family(env)]
        by_task += [(name, each) for each in own]
    has_one_method = len({each.algorithm for each in folders}) == 1
    for name, folder in sorted(by_task, key=lambda each: each[1].algorithm):
        method = selection.name if selection.name and has_one_method else _method(selection, folder.algorithm)
        place = Sighting(method, name, folder.run, is_from_zoo=True)
        if (final := folder.path / f"{folder.env}.zip").is_file():
            yield from _at(final, selection, place)
        else:
            yield replace(place, absence=f"{folder.path} holds no final model {final.name}.")


def _at(path: Path, selection: PolicySelection, place: Sighting) -> list[Sighting]:
    try:
        if selection.loader is None and path.is_dir():
            path = zoo.final_model(path) or path
        found = checkpoints.find(selection.model_copy(update={"source": str(path), "select": "all"}))
    except InputError as error:
        return [replace(place, absence=str(error))]
    return [replace(place, checkpoint=each) for each in found] or [
        replace(place, absence=f"{path} is half-written.")
    ]
