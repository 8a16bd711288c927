"""Estimates on a log of several agents: for one of them, with the others fixed."""

from dataclasses import replace

import pandas as pd

from rleval.datasets import Dataset
from rleval.datasets.reading import DatasetSource, read_dataset
from rleval.policies import Policy, Team


def assumption(agent: str) -> str:
    return (
        f"Only the agent {agent} changes its policy, and only its own rewards count. The other agents go on "
        "as they did in the log."
    )


def read_for(source: Dataset | DatasetSource, agent: str | None) -> Dataset:
    return source if isinstance(source, Dataset) else read_dataset(source, agent=agent)


def policy_of(policy: Policy, log: Dataset) -> Policy:
    """Of a team, the member that plays the log's agent."""
    if not isinstance(policy, Team):
        return policy
    if log.origin.agent is None:
        policy.check_fit(None, None, "log")
    member = policy.member(log.origin.agent)
    return replace(member, trained_on=member.trained_on | policy.trained_on)


def with_assumption(table: pd.DataFrame, agent: str | None) -> pd.DataFrame:
    return table if agent is None else table.assign(agent=agent, assumes=assumption(agent))
