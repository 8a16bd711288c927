"""A log of several agents serves estimates and offline training only as the log of one of them."""

from rleval.datasets.dataset import Dataset
from rleval.datasets.failures import several_agents
from rleval.errors import InputError


def of_one_agent(dataset: Dataset, agent: str | None) -> Dataset:
    """The log of that agent. With no agent named, the log must have only one."""
    if pooled := dataset.origin.pooled_agents:
        advice = "It was read with their episodes mixed, so give `agent` where it is read."
        if "table" in dataset.origin.format:
            advice += " If its column of agents means something else, set `columns: {agent: null}`."
        raise several_agents(pooled, "The log", advice)
    if names := dataset.agents:
        if agent is None:
            raise several_agents(names, "The log")
        return dataset.of_agent(agent)
    if agent not in (None, own := dataset.origin.agent):
        cause = "has a single agent, with no name" if own is None else f"is that of the agent {own!r}"
        raise InputError(f"agent: {agent!r} is not in the log, which {cause}.")
    return dataset
