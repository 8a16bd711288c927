"""`rleval inspect`"""

import json
import shutil
import sys
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.cli import terminal
from rleval.cli.logs import read_log
from rleval.datasets import Dataset, runs
from rleval.datasets.agents import space_of
from rleval.datasets.checks.listing import CORRECTED, NOT_CHECKED, table_of_refusal
from rleval.datasets.failures import CheckError
from rleval.datasets.formats import monitor
from rleval.errors import InputError, brief
from rleval.metrics import measure
from rleval.metrics.summary import summarise
from rleval.ope import audit
from rleval.report.cells import Table
from rleval.report.tables import summary_table
from rleval.results import jsonable
from rleval.runtime import notices
from rleval.spaces import trees
from rleval.spaces.categorical import Columns, NamedActions
from rleval.usercode import references


def show_dataset(
    paths: list[str],
    format: str,
    columns: list[str],
    policy_id: str | None,
    as_json: bool,
    *,
    policy: str | None = None,
    env: str | None = None,
    normalize_actions: bool | None = None,
    since: str | None = None,
    until: str | None = None,
    agent: str | None = None,
) -> None:
    checks = None
    monitors = [monitor.files_at(path) for path in paths]
    if format == "auto" and all(monitors):
        if agent is not None:
            raise InputError("--agent is for a dataset of several agents, not for monitor files.")
        if since or until:
            raise InputError("--since and --until are for tables of steps, not for monitor files.")
        table = monitor.read([file for found in monitors for file in found]).drop(
            columns=["r", "l", "t"], errors="ignore"
        )
        facts = {"format": "monitor", "episodes": len(table), "steps": int(table["length"].sum())}
        rows = [summarise(table[name].to_numpy(float), 0.95, may_be_share=name != "length") for name in table]
        metrics: Any = pd.DataFrame(rows, index=table.columns).to_dict("index")
    else:
        with notices.gather() as said:
            try:
                dataset = read_log(
                    paths,
                    format,
                    columns,
                    policy_id,
                    normalize_actions,
                    agent=agent,
                    since=since,
                    until=until,
                )
            except CheckError as error:
                _show_refusal(error, as_json)
                raise
            if dataset.agents and (policy or env):
                raise InputError(f"--policy and --env need --agent. ({', '.join(dataset.agents)})")
            if policy or env:
                references.look_in([Path.cwd()])
            with terminal.stdout_to_stderr():
                checks = None if dataset.agents else audit(dataset, policy=policy, env=env)
            facts = _facts(dataset)
            metrics = (
                measure(dataset).summary.drop("discounted_return").to_dict("index") if len(dataset) else {}
            )
        for message in said:
            if checks is None or not checks["detail"].str.contains(message, regex=False).any():
                notices.warn(message)
    if as_json:
        print(json.dumps(jsonable(facts | {"metrics": metrics} | _listed(checks)), indent=1))
        return
    for name, value in facts.items():
        if name == "agents":
            continue
        if isinstance(value, dict):
            value = [
                f"{key} {brief(part) if name == 'categories' else part}"
                for key, part in value.items()
                if part not in (None, {}, [])
            ]
        text = (
            ", ".join(value) or "none" if isinstance(value, list) else "unknown" if value is None else value
        )
        print(f"{name.replace('_', ' '):<21}{text}")
    print()
    if isinstance(agents := facts.get("agents"), dict):
        rows_by_agent = [[name, *map(str, own.values())] for name, own in agents.items()]
        terminal.show(
            Table("Agents", ["agent", "episodes", "moves", "observations", "actions"], rows_by_agent)
        )
    if metrics:
        terminal.show(summary_table("Complete episodes, with 95% intervals", metrics))
    if checks is not None:
        _show_checks(checks)
    elif agents:
        print("The checks are for one agent's log. To run them, add --agent NAME.")


def _listed(checks: pd.DataFrame | None) -> dict[str, Any]:
    return {} if checks is None else {"checks": checks.to_dict("records")}


def _show_refusal(error: CheckError, as_json: bool) -> None:
    if as_json:
        print(json.dumps(_listed(table_of_refusal(error)), indent=1))
    else:
        _show_checks(table_of_refusal(error))


def _mark(passed: bool, detail: str) -> str:
    if passed:
        return "-" if detail.startswith(NOT_CHECKED) else "ok"
    return "fixed" if detail.endswith(CORRECTED) else "FAILED"


def _show_checks(checks: pd.DataFrame) -> None:
    marks = [_mark(passed, detail) for passed, detail in zip(checks["passed"], checks["detail"], strict=True)]
    fixed = f", {marks.count('fixed')} corrected" if "fixed" in marks else ""
    print(f"Checks: {marks.count('FAILED') or 'none'} failed{fixed}")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
    for mark, check, detail in zip(marks, checks["check"], checks["detail"], strict=True):
        head = f"{mark:<8}{check:<29}"
        print(
            textwrap.fill(
                detail,
                max(width, 70),
                initial_indent=head,
                subsequent_indent=" " * len(head),
                break_long_words=False,
                break_on_hyphens=False,
            )
        )


def _facts(dataset: Dataset) -> dict[str, Any]:
    origin = dataset.origin
    return {
        "format": origin.format,
        **origin.model_dump(include={"since", "until"}),
        "episodes": len(dataset),
        "steps": dataset.steps,
        "terminated": int(runs.terminated(dataset.complete).sum()),
        "truncated": sum(episode.truncated for episode in dataset),
        "truncated_early": None
        if origin.max_episode_steps is None
        else sum(not each.terminated and len(each) < origin.max_episode_steps for each in dataset),
        "fragments": dataset.fragments,
        "fragment_steps": int(runs.lengths(dataset.unfinished).sum()),
        **(_of_agents(dataset) if dataset.agents else _of_one_agent(dataset)),
        "info_keys": dataset.info_keys,
        "final_infos": origin.final_infos,
        "final_observations": origin.final_observations,
        "env": origin.env,
        "max_episode_steps": origin.max_episode_steps,
        "behaviour": origin.behaviour and origin.behaviour.model_dump(),
        "seed": origin.seed,
        "digest": dataset.digest,
    }


def _of_one_agent(dataset: Dataset) -> dict[str, Any]:
    episodes = dataset.with_unfinished

    def form(space: object, field: str) -> str | None:
        if space is not None or not episodes:
            return None if space is None else str(space)
        return str(
            trees.apply(lambda array: f"{array.dtype}{list(array.shape[1:])}", getattr(episodes[0], field))
        )

    return {
        "observations": form(dataset.observation_space, "observations"),
        "actions": form(dataset.action_space, "actions"),
        "categories": _categories(dataset),
        "action_probabilities": all(episode.action_logp is not None for episode in runs.pieces(episodes)),
    }


def _of_agents(dataset: Dataset) -> dict[str, Any]:
    moves = [{name: len(own) for name, own in (each.agents or {}).items()} for each in dataset]
    agents = {
        name: {
            "episodes": sum(name in each for each in moves),
            "moves": sum(each.get(name, 0) for each in moves),
            "observations": str(space_of(name, dataset.observation_space)),
            "actions": str(space_of(name, dataset.action_space)),
        }
        for name in dataset.agents
    }
    seats = list(dict.fromkeys("+".join(each.seat) for each in dataset))
    opponents = list(dict.fromkeys(each.opponent for each in dataset if each.opponent is not None))
    return {"agents": agents, "seats": seats, "opponents": opponents}


def _categories(dataset: Dataset) -> dict[str, list[Any]]:
    """In the order of their codes."""
    observed, acted = dataset.observation_space, dataset.action_space
    found = dict(observed.columns) if isinstance(observed, Columns) else {}
    found["action"] = acted.names if isinstance(acted, NamedActions) else None
    return {name: list(each) for name, each in found.items() if each}
