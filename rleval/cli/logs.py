"""The options that say how to read a log, for every command that takes one."""

from pathlib import Path
from typing import Any

from rleval.cli import terminal
from rleval.datasets import Dataset, read_dataset
from rleval.errors import InputError
from rleval.usercode import references


def read_log(
    paths: list[str],
    format: str,
    columns: list[str],
    policy_id: str | None,
    normalize_actions: bool | None = None,
    *,
    agent: str | None = None,
    since: str | None = None,
    until: str | None = None,
) -> Dataset:
    if references.is_reference(format):
        references.look_in([Path.cwd()])
    with terminal.stdout_to_stderr():
        return read_dataset(
            paths,
            format=format,
            columns=_roles(columns) or None,
            policy_id=policy_id,
            agent=agent,
            normalize_actions=normalize_actions,
            since=since,
            until=until,
        )


def _roles(columns: list[str]) -> dict[str, Any]:
    roles: dict[str, list[str]] = {}
    for each in columns:
        role, equals, names = each.partition("=")
        if not equals or not names:
            raise InputError(f"--column {each}: expected ROLE=NAME, such as reward=click or obs=age,device.")
        roles.setdefault(role.strip(), []).extend(names.split(","))
    return {role: names if len(names) > 1 or "obs" in role else names[0] for role, names in roles.items()}
