"""Whether work that failed is tried again, and what is said of it."""

from collections import Counter

from rleval.errors import InputError, RlevalError, explain

_MOST_EPISODES = 10


class EpisodeError(RlevalError):
    """Playing failed in a way that may pass. `episode` is the number of the one to blame, if known."""

    def __init__(self, message: str, episode: int | None = None) -> None:
        super().__init__(message)
        self.episode = episode


class Attempts:
    """Failures count by episode: in a flaky env, a block may fail often and no episode of it twice."""

    def __init__(self, what: str, retries: int, worth_retrying: type[Exception]) -> None:
        self._what, self._retries, self._worth_retrying = what, retries, worth_retrying
        self._by_episode = Counter[int | None]()
        self.failures: list[Exception] = []

    def failed(self, error: Exception) -> None:
        """Return if the work is to be tried again, and else raise."""
        if not isinstance(error, self._worth_retrying) or isinstance(error, InputError):
            raise error
        episode = error.episode if isinstance(error, EpisodeError) else None
        # A death is first noticed with no watchdog there to name its episode.
        self._by_episode[episode] += 1 + (0 if episode is None else self._by_episode.pop(None, 0))
        self.failures.append(error)
        if (
            self._by_episode[episode] <= self._retries
            and len(self.failures) <= _MOST_EPISODES * self._retries
        ):
            return
        if len(self.failures) == 1 and episode is not None:
            raise error
        if len(self.failures) == 1:
            raise RlevalError(f"{explain(error)} ({self._what} failed, and `retries` is 0.)") from error
        is_scattered = self._by_episode[episode] <= self._retries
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
