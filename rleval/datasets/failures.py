"""What can be wrong with a log: the names of the checks, a failed one, and a refusal."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from rleval.errors import InputError, explain, nearest

Check = Literal[
    "rows_follow",
    "time_runs_forward",
    "ends_match_flags",
    "episodes_finished",
    "no_copies",
    "one_env",
    "probabilities_match_actions",
    "spaces_match",
    "normalized_once",
    "observation_units",
    "action_units",
]

Refusal = Check | Literal["one_agent"]
"""Only a refusal names `one_agent`, so a log of a single agent has no row for it."""

_MOST_NAMED = 12

Affects = Literal["nothing", "weights", "episodes", "all"]
"""What is not trusted: nothing, as the log was corrected; estimators with importance weights; all but a
bandit's, which takes each step by itself; or all."""


@dataclass(frozen=True)
class Failure:
    check: Check
    affects: Affects
    detail: str
    """The cause, and what would help."""


def of_probabilities(detail: str) -> Failure:
    return Failure("probabilities_match_actions", "weights", detail)


class CheckError(InputError):
    """A check failed so that the log cannot be used at all."""

    def __init__(self, detail: str, check: Refusal = "rows_follow") -> None:
        super().__init__(detail)
        self.check = check


def several_agents(agents: Iterable[str], log: str, advice: str = "") -> CheckError:
    return CheckError(
        f"{log} has several agents: {_listed(agents)}. Their episodes are not independent, and what one "
        "earns depends on the others. Choose one as `agent`, and the others count as fixed."
        + f" {advice}".rstrip(),
        "one_agent",
    )


def no_such_agent(agent: str, agents: Iterable[str]) -> str:
    names = list(agents)
    return f"agent: there is no agent {agent!r}.{nearest(agent, names)} (The agents: {_listed(names)})"


def _listed(agents: Iterable[str]) -> str:
    names = list(agents)
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """For readers: what malformed data raises inside becomes an `InputError` that names the place."""
    try:
        yield
    except CheckError as error:
        raise CheckError(f"{place}: {error}.", error.check) from error
    except (
        InputError,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        AssertionError,
        OverflowError,
        RecursionError,
    ) as error:
        raise InputError(f"{place}: {explain(error)}.") from error
