"""A log of several agents serves estimates and offline training only as the log of one of them."""

from collections import defaultdict

from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.failures import no_such_agent, several_agents
from rleval.errors import InputError
from rleval.runtime import notices


def of_one_agent(dataset: Dataset, agent: str | None) -> Dataset:
    """The log of that agent, with independent episodes. With no agent named, the log must have only one."""
    if pooled := dataset.origin.pooled_agents:
        advice = "It was read with their episodes mixed, so give `agent` where it is read."
        if "table" in dataset.origin.format:
            advice += " If its column of agents means something else, set `columns: {agent: null}`."
        raise several_agents(pooled, "The log", advice)
    if names := dataset.agents:
        if agent is None:
            raise several_agents(names, "The log")
        if agent not in names:
            raise InputError(no_such_agent(agent, names))
        return _one_game_a_seed(_own_log(dataset, agent))
    if agent not in (None, own := dataset.origin.agent):
        cause = "has a single agent, with no name" if own is None else f"is that of the agent {own!r}"
        raise InputError(f"agent: {agent!r} is not in the log, which {cause}.")
    return dataset if own is None else _one_game_a_seed(dataset)


def _own_log(dataset: Dataset, agent: str) -> Dataset:
    """Against opponents, from the games in which the behaviour policy played that agent, if it did."""
    if seated := [each for each in dataset if each.opponent is not None and agent in each.seat]:
        dataset = dataset.changed(episodes=seated)
    own = dataset.of_agent(agent)
    if absent := len(dataset.with_unfinished) - len(own.with_unfinished):
        notices.warn(f"{agent} made no move in {absent} of the log's episodes, so those are left out.")
    return own


def _one_game_a_seed(dataset: Dataset) -> Dataset:
    """Games that share a seed share their luck. Each seed gives another of its games, so all kinds count."""
    if not dataset.origin.was_played_by_rleval:
        return dataset
    by_seed: dict[object, list[Episode]] = defaultdict(list)
    for place, each in enumerate(dataset):
        by_seed[place if each.seed is None else (each.seed, each.noise)].append(each)
    if len(by_seed) == len(dataset):
        return dataset
    notices.warn(
        f"The log's {len(dataset)} games have only {len(by_seed)} seeds, and games that share one are not "
        "independent. One game of each seed is used, against each opponent in turn."
    )
    return dataset.changed(episodes=[games[turn % len(games)] for turn, games in enumerate(by_seed.values())])
