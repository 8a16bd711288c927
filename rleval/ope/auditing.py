"""A log's checks, by itself or against the policy and the env that it is to serve."""

from typing import Any, TypeVar

import pandas as pd

from rleval.config.base import checked_options
from rleval.config.env import EnvConfig
from rleval.datasets import Dataset
from rleval.datasets.checks import listing, ranges
from rleval.datasets.failures import CheckError
from rleval.datasets.fitting import fitted
from rleval.datasets.one_agent import of_one_agent
from rleval.datasets.reading import DatasetSource
from rleval.envs.making import EnvFacts, EnvMaker
from rleval.errors import InputError
from rleval.ope import agents
from rleval.ope.normalizing import normalized_once
from rleval.policies.loading import as_policy
from rleval.policies.policy import Policy
from rleval.policies.trained_env import env_for
from rleval.runtime import notices

Target = TypeVar("Target", Policy, Policy | None)


@checked_options
def audit(
    log: Dataset | DatasetSource, *, policy: Any = None, env: Any = None, agent: str | int | None = None
) -> pd.DataFrame:
    """Test what off-policy estimates assume of a log: its order, ends, probabilities, spaces and units.

    Args:
        log: A `Dataset`, or what `read_dataset` takes.
        policy: The policy to be estimated, as `load_policy` takes it. The check of normalization needs it.
        env: An env as `evaluate` takes it. The checks of spaces and units need this or the policy.
        agent: For a log of several agents: the one whose own log is checked. Without it, such a log fails
            the check `one_agent`.

    Returns:
        A row per check, with the columns `check`, `passed` and `detail`. A check that does not apply counts
        as passed, and its detail starts with "Not checked". A log that a check refuses gives only that row.

    Example:
        >>> import pandas as pd, rleval
        >>> log = pd.DataFrame({"action": [0, 1] * 100, "action_prob": 0.1, "reward": 1.0})
        >>> checks = rleval.audit(log)  # An action with a probability of 0.1 is not taken half of the time.
        >>> checks.loc[~checks["passed"], "check"].tolist()
        ['probabilities_match_actions']
    """
    target = None if policy is None else as_policy(policy)
    named = None if env is None else EnvConfig.parse(env, "env")
    facts = None if named is None else EnvMaker(env_for(target, named) if target else named).facts()
    try:
        with notices.gather() as said:
            name = None if agent is None else str(agent)
            dataset = of_one_agent(agents.read_for(log, name), name)
            target = target and agents.policy_of(target, dataset)
            facts = facts and facts.for_log_of(dataset.origin.agent)
            dataset = prepared(target, dataset, facts)[1]
    except CheckError as error:
        return listing.table_of_refusal(error)
    for message in said:
        if not any(message == each.detail for each in dataset.origin.failures):
            notices.warn(message)
    has_spaces = facts is not None or (target is not None and target.action_space is not None)
    return listing.table_of(dataset, has_spaces=has_spaces, has_policy=target is not None)


def prepared(policy: Target, dataset: Dataset, env: EnvFacts | None) -> tuple[Target, Dataset]:
    """The dataset in the spaces of the env and the policy, with every failed check in its origin.

    If the log is normalized, the policy comes back without its statistics.
    """
    bare, failures = (None, []) if policy is None else normalized_once(policy, dataset)
    policy, names_space = bare or policy, dataset.observation_space is not None
    try:
        if env:
            dataset = fitted(dataset, None if bare else env.observation_space, env.action_space)
        if policy:
            dataset = fitted(dataset, policy.observation_space, policy.action_space)
            policy.check_fit(dataset.observation_space, dataset.action_space, "log")
    except InputError as error:
        raise CheckError(str(error), "spaces_match") from error
    is_raw = not bare and dataset.origin.normalized_observations is None
    if is_raw and not names_space and dataset.observation_space is not None and dataset.with_unfinished:
        failures += ranges.of_observations(dataset)
    if failures:
        dataset = dataset.changed(origin=dataset.origin.failing(failures))
    return policy, listing.checked(dataset, needs_arrays=True)
