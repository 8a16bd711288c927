"""Whether work that failed is tried again, and what is said of it."""

import re
from collections import Counter

from rleval.errors import InputError, RlevalError, explain

_EPISODE = re.compile(r"Episode \d+ ")
_MOST_CAUSES = 10


class Attempts:
    """Failures count by episode: in a flaky env, a block may fail often and no episode of it twice."""

    def __init__(self, what: str, retries: int, worth_retrying: type[Exception]) -> None:
        self._what, self._retries, self._worth_retrying = what, retries, worth_retrying
        self._causes = Counter[str]()
        self.failures: list[Exception] = []

    def failed(self, error: Exception) -> None:
        """Return if the work is to be tried again, and else raise."""
        if not isinstance(error, self._worth_retrying) or isinstance(error, InputError):
            raise error
        cause = named[0] if (named := _EPISODE.match(str(error))) else ""
        # A death is first noticed with no watchdog there to name its episode.
        self._causes[cause] += 1 + (self._causes.pop("", 0) if cause else 0)
        self.failures.append(error)
        if self._causes[cause] <= self._retries and len(self.failures) <= _MOST_CAUSES * self._retries:
            return
        if len(self.failures) == 1 and cause:
            raise error
        if len(self.failures) == 1:
            raise RlevalError(f"{explain(error)} ({self._what} failed, and `retries` is 0.)") from error
        is_scattered = self._causes[cause] <= self._retries
        advice = (
            ", in one episode or another. A lower `block_size` or more `retries` would help"
            if is_scattered
            else ""
        )
        raise RlevalError(
            f"{explain(error)} ({self._what} failed {len(self.failures)} times{advice}.)"
        ) from error

    @property
    def warnings(self) -> list[str]:
        """For work that succeeded in the end."""
        if not self.failures:
            return []
        times = "once" if len(self.failures) == 1 else f"{len(self.failures)} times"
        return [f"{self._what} failed {times} and succeeded when retried. {explain(self.failures[-1])}"]
