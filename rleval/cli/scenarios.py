"""`rleval scenarios`"""

import json
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.cli import terminal
from rleval.cli.replay import holder_of
from rleval.config.checks import Criterion
from rleval.config.scenario_file import Entry, add_scenarios
from rleval.config.scenarios import read_scenarios
from rleval.errors import InputError, not_allowed
from rleval.metrics.statistics import sign_of
from rleval.report.cells import Table, number
from rleval.report.review import ranked
from rleval.results import Row
from rleval.rollout.scenarios import playing_again
from rleval.runtime import keys
from rleval.stages.gate import episodes_name
from rleval.stages.online import EPISODES
from rleval.tracking import history, store
from rleval.tracking.record import PARENT, Record


def add_failures(
    run_id: str,
    to: Path | None,
    *,
    worst: int,
    outright: bool,
    dataset: str | None,
    metric: str | None,
    direction: str | None,
) -> None:
    record = Record.open(run_id)
    tags = record.tags
    config = history.config_of(tags.get(PARENT, run_id))
    if not config["evaluate"]:
        raise InputError(f"Run {run_id} has no `evaluate`, so it played no episodes to add.")
    path = to.expanduser() if to else _named_file(config)
    checks, lost_on = _checks(Record.open(tags.get(PARENT, run_id)))
    if lost_on and not (dataset or metric or PARENT in tags):
        metric, direction = lost_on["metric"], direction or lost_on["direction"]
        outright = outright or lost_on["kind"] == "requirement"
    record, dataset = holder_of(record, dataset)
    variant, criterion = (
        _variant_of(dataset, config),
        _criterion(config["gate"] or {}, checks, metric, direction),
    )
    if (table := _table(record, dataset)) is None:
        raise InputError(f"Run {run_id} has no episodes called {dataset!r} to add.")
    if criterion.metric not in (known := list(map(str, table.select_dtypes(["number", "bool"])))):
        raise InputError(f"--metric: {not_allowed(criterion.metric, known)}")
    is_match = dataset == episodes_name("candidate", variant) and not outright
    champion = _table(record, episodes_name("champion", variant)) if is_match else None
    if (rows := _worst(table, champion, criterion)[:worst]).empty:
        print(
            f"No episode has a value of {criterion.metric}, so nothing was added."
            if champion is None
            else f"In no episode was the candidate's {criterion.metric} worse than the champion's, so "
            "nothing was added. For its own worst episodes, pass --outright."
        )
        return
    sides = {"candidate": table} | ({} if champion is None else {"champion": champion})
    scores = [[number(side[criterion.metric][each]) for side in sides.values()] for each in rows.index]
    entries = [
        Entry(
            # The opponents change from night to night, so it is played against whoever they are.
            scenario.model_copy(
                update={"name": f"run {run_id[:8]} episode {episode}", "variant": variant, "opponent": None}
            ),
            f"{criterion.metric} {', and the champion had '.join(figures)}",
        )
        for episode, scenario, figures in zip(
            rows.index, playing_again(rows, None)["scenarios"], scores, strict=True
        )
    ]
    with store.lock("scenarios"):
        before = {each.name for each in read_scenarios(path)} if path.exists() else set()
        found = add_scenarios(path, entries)
    body = [
        [str(each.name), str(each.seed), *figures, "was there" if each.name in before else "added"]
        for each, figures in zip(found, scores, strict=True)
    ]
    title = f"The worst {criterion.metric} in {dataset}" + (
        "" if champion is None else ", against the champion"
    )
    terminal.show(Table(title, ["scenario", "seed", *sides, ""], body))
    print(f"Added {len({each.name for each in found} - before)} to {path}.")
    named = config["evaluate"].get("scenarios")
    if not (isinstance(named, str) and Path(named).resolve() == path.resolve()):
        print("To play them each night, name that file in the config as `evaluate.scenarios`.")


def _named_file(config: dict[str, Any]) -> Path:
    if not isinstance(named := config["evaluate"].get("scenarios"), str):
        raise InputError("The run's config names no file as `evaluate.scenarios`. Name one with --to.")
    if not Path(named).is_file():
        raise InputError(f"The run's config names {named}, which is not here. Name a file with --to.")
    return Path(named)


def _variant_of(dataset: str, config: dict[str, Any]) -> str | None:
    """Episodes of any other env would not be the same when they are played as scenarios."""
    variants: dict[str, str | None] = {EPISODES: None, episodes_name("candidate"): None}
    for name in config["evaluate"]["variants"]:
        variants |= {f"variant-{keys.file_name(name)}": name, episodes_name("candidate", name): name}
    if dataset not in variants:
        raise InputError(f"--dataset: {not_allowed(dataset, variants)}")
    return variants[dataset]


def _checks(night: Record) -> tuple[list[Row], Row | None]:
    """The gate's checks, and the one that the night was lost on."""
    with suppress(InputError), tempfile.TemporaryDirectory() as scratch:  # A run that died has no result.
        gate = json.loads(night.download("result.json", Path(scratch)).read_bytes())["gate"] or {}
        return gate.get("checks", []), gate.get("lost_on")
    return [], None


def _criterion(
    gate: dict[str, Any], checks: list[Row], metric: str | None, direction: str | None
) -> Criterion:
    metric = metric or gate.get("metric", "return")
    stated = [gate, *gate.get("guards", ()), *checks, {"metric": "return", "direction": "max"}]
    direction = direction or next(
        (each["direction"] for each in stated if each.get("metric") == metric), None
    )
    if direction is None:
        raise InputError(f"--direction: say whether {metric} is better at its max or at its min.")
    return Criterion.of_options(metric=metric, direction=direction)


def _table(record: Record, dataset: str) -> pd.DataFrame | None:
    if (name := f"{dataset}.parquet") not in record.artifacts("episodes"):
        return None
    with tempfile.TemporaryDirectory() as scratch:
        return pd.read_parquet(record.download(f"episodes/{name}", Path(scratch)))


def _worst(table: pd.DataFrame, champion: pd.DataFrame | None, criterion: Criterion) -> pd.DataFrame:
    """Worst first. Against a champion, only the episodes that the candidate lost."""
    if champion is None:
        return ranked(table, criterion)
    mine, theirs = (each[criterion.metric].astype(float) for each in (table, champion))
    gains = (mine - theirs) * sign_of(criterion.direction)
    return table.loc[gains[gains < 0].sort_values(kind="stable").index]
