"""What can be wrong with a log: the names of the checks, a failed one, and a refusal."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from rleval.errors import InputError, explain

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

    def __init__(self, detail: str, check: Check = "rows_follow") -> None:
        super().__init__(detail)
        self.check = check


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
