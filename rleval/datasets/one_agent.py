"""A log of several agents serves estimates and offline training only as the log of one of them."""

from collections.abc import Sequence

from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import no_such_agent, several_agents
from rleval.errors import InputError


def of_one_agent(dataset: Dataset, agent: str | None) -> Dataset:
    """The log of that agent. With no agent named, the log must have only one."""
    if pooled := dataset.origin.pooled_agents:
        advice = "It was read with their episodes mixed, so give `agent` where it is read."
        if "table" in dataset.origin.format:
            advice += " If its column of agents means something else, set `columns: {agent: null}`."
        raise several_agents(pooled, "The log", advice)
    if names := dataset.agents:
        require_one(names, agent)
        return dataset.of_agent(str(agent))
    if (own := dataset.origin.agent) is None:
        require_one((), agent)
    elif agent not in (None, own):
        raise InputError(f"agent: {agent!r} is not in the log, which is that of the agent {own!r}.")
    return dataset


def require_one(names: Sequence[str], agent: str | None) -> None:
    """`names` are the agents of a log, and empty for that of a single-agent env."""
    if agent is None:
        if names:
            raise several_agents(names, "The log")
    elif agent not in names:
        single = f"agent: {agent!r} is not in the log, which has a single agent with no name."
        raise InputError(no_such_agent(agent, names) if names else single)
