"""`rleval replay`"""

import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.cli import terminal
from rleval.config import EnvConfig
from rleval.config.checks import Criterion
from rleval.config.loading import with_override
from rleval.datasets import Dataset, read_dataset
from rleval.errors import InputError, nearest
from rleval.report.cells import Table, number
from rleval.report.review import ranked
from rleval.rollout.replay import replay
from rleval.tracking import history
from rleval.tracking.record import PARENT, Record
from rleval.usercode import references

_STEPS_SHOWN = 10


def show_replay(
    run_id: str, episode: int | None, name: str | None, video: Path | None, overrides: list[str]
) -> int:
    record = Record.open(run_id)
    config = history.config_of(record.tags.get(PARENT, run_id))
    record, name = holder_of(record, name)
    # The project may have moved since, or the run may be from another machine.
    references.look_in(each if each.is_dir() else Path.cwd() for each in map(Path, config["code_paths"]))
    dataset = read_dataset(
        f"runs:/{record.run_id}/datasets/{name}", format=config["storage"]["reader"] or "rleval"
    )
    if episode is None:
        episode = _worst(record, name, dataset, config.get("gate") or {})
    if episode >= len(dataset):
        raise InputError(f"--episode: {name} has episodes 0 to {len(dataset) - 1}.")
    settings = {"env": dataset.origin.env or config["env"]}
    for override in overrides:
        if not override.startswith(("env.", "env=")):
            raise InputError(f"--set {override.partition('=')[0]}: a replay can change only `env`.")
        settings = with_override(settings, override)
    stored = dataset[episode]
    played = replay(stored, EnvConfig.parse(settings["env"], "env"), video)
    steps = range(len(played.rewards))[-_STEPS_SHOWN:]
    moves = [", ".join(f"{name}: {action}" for name, action in each.items()) for each in stored.moves]
    actions = moves if stored.agents else stored.actions
    rows = [
        [str(step), str(actions[step]), number(played.rewards[step]), str(stored.infos[step])[:80]]
        for step in steps
    ]
    outcome = f"return {number(sum(played.rewards))} in {len(played.rewards)} steps"
    game = f", as {'+'.join(stored.seat)} against {stored.opponent}" if stored.opponent else ""
    title = f"Episode {episode} of {name} (seed {stored.seed}{game}): {outcome}"
    if record.run_id != run_id and PARENT in (tags := record.tags):
        print(f"The best checkpoint is {tags['mlflow.runName']}.")
    terminal.show(Table(title, ["step", "action", "reward", "stored info"], rows))
    if video:
        print(f"Video: {video}")
    if played.departs_at is None:
        print("It went exactly as stored.")
        return 0
    print(
        f"From step {played.departs_at} it differs from the stored episode, whose return was "
        f"{number(stored.total_reward)}: the env or the code has changed, or the env ignores its seed."
    )
    return 1


def holder_of(record: Record, name: str | None) -> tuple[Record, str]:
    """The run that holds the dataset, and its name. A night has its best checkpoint's datasets too."""
    tags = record.tags
    if name is None and "rleval.replay" in tags:
        holder, name = tags["rleval.replay"].split(maxsplit=1)
        return Record.open(holder), name
    name, own = name or "online", record.artifacts("datasets")
    if name in own or not (best := _best_checkpoint(record)):
        return record, name
    if name in (of_best := best.artifacts("datasets")):
        return best, name
    known = [*own, *of_best]
    there = f"Name one of: {', '.join(known)}." if known else "It has none."
    raise InputError(f"--dataset: run {record.run_id} has no {name!r}.{nearest(name, known, 0.8)} {there}")


def _best_checkpoint(night: Record) -> Record | None:
    if "best" not in night.tags:
        return None
    with tempfile.TemporaryDirectory() as scratch:
        result = json.loads(night.download("result.json", Path(scratch)).read_bytes())
    return next(
        (Record.open(each["run_id"]) for each in result["checkpoints"] if each["name"] == result["best"]),
        None,
    )


def _worst(record: Record, name: str, dataset: Dataset, gate: dict[str, Any]) -> int:
    """By the check that was lost, or the gate's metric. A dataset with no metrics goes by the return."""
    if name.startswith("gate-") and (lost_on := record.tags.get("rleval.worst_by")):
        gate = dict(zip(("direction", "metric"), lost_on.split(" ", 1), strict=True))
    criterion = Criterion(**{key: gate[key] for key in ("metric", "direction") if key in gate})
    try:
        with tempfile.TemporaryDirectory() as scratch:
            table = pd.read_parquet(record.download(f"episodes/{name}.parquet", Path(scratch)))
    except InputError:
        table, criterion = dataset.episodes, Criterion()
    return int(next(iter(ranked(table, criterion).index), 0))
