"""Estimates on a log of several agents: for one of them, with the others fixed."""

from dataclasses import replace

import pandas as pd

from rleval.datasets import Dataset
from rleval.datasets.reading import DatasetSource, read_dataset
from rleval.envs.making import EnvFacts
from rleval.errors import InputError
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


def facts_of(env: EnvFacts, log: Dataset) -> EnvFacts:
    """What an env of several agents tells of the log's agent. Its time limit counts the moves of all."""
    if not env.agents:
        return env
    if (agent := log.origin.agent) is None:
        raise InputError(
            f"env: it has several agents ({', '.join(env.agents)}), and the log does not say whose it is. "
            "Leave `env` out, or give the log a column `agent`."
        )
    if agent not in env.agents:
        raise InputError(
            f"env: it has no agent {agent!r}, whose log this is. Leave `env` out. ({', '.join(env.agents)})"
        )
    observed, acted = (each[agent] for each in (env.observation_space, env.action_space))  # type: ignore[index]
    return replace(env, observation_space=observed, action_space=acted, time_limit=None, agents=())


def with_assumption(table: pd.DataFrame, agent: str | None) -> pd.DataFrame:
    return table if agent is None else table.assign(agent=agent, assumes=assumption(agent))
