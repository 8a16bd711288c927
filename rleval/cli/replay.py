"""`rleval replay`"""

import tempfile
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.cli import terminal
from rleval.config import EnvConfig
from rleval.config.checks import Criterion
from rleval.config.loading import with_override
from rleval.datasets import Dataset, read_dataset
from rleval.errors import InputError
from rleval.report.cells import Table, number
from rleval.report.review import ranked
from rleval.rollout.replay import replay
from rleval.tracking import history
from rleval.tracking.record import Record
from rleval.usercode import references

_STEPS_SHOWN = 10


def show_replay(
    run_id: str, episode: int | None, name: str | None, video: Path | None, overrides: list[str]
) -> int:
    record = Record.open(run_id)
    tags = record.tags
    config = history.config_of(tags.get("mlflow.parentRunId", run_id))
    if name is None and "rleval.replay" in tags:
        holder, name = tags["rleval.replay"].split()
        record = Record.open(holder)
    name = name or "online"
    references.look_in(map(Path, config["code_paths"]))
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
    rows = [
        [str(step), str(stored.actions[step]), number(played.rewards[step]), str(stored.infos[step])[:80]]
        for step in steps
    ]
    outcome = f"return {number(sum(played.rewards))} in {len(played.rewards)} steps"
    title = f"Episode {episode} of {name} (seed {stored.seed}): {outcome}"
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


def _worst(record: Record, name: str, dataset: Dataset, gate: dict[str, Any]) -> int:
    """By the gate's metric. Only an evaluation has a table of metrics, so other datasets go by the return."""
    criterion = Criterion(**{key: gate[key] for key in ("metric", "direction") if key in gate})
    try:
        with tempfile.TemporaryDirectory() as scratch:
            table = pd.read_parquet(record.download(f"episodes/{name}.parquet", Path(scratch)))
    except InputError:
        table, criterion = dataset.episodes, Criterion()
    return int(next(iter(ranked(table, criterion).index), 0))
