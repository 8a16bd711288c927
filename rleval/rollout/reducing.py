"""What a worker makes of its block before it sends it, so that the main process need not unpack it.

All of it only saves time. Whatever is missing, the main process works out with the same functions.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from rleval.config.metrics import Measuring, MetricConfig
from rleval.datasets import Episode, parquet
from rleval.datasets.heads import HEADS, heads_of
from rleval.datasets.paging.bundles import Bundle
from rleval.errors import InputError, RlevalError
from rleval.metrics.columns import COLUMNS, Columns, columns_of
from rleval.usercode import references
from rleval.usercode.sending import packed
from rleval.usercode.variables import state_of

_is_for_storage: ContextVar[bool] = ContextVar("rleval_for_storage", default=False)
"""The user's own functions play within a stage too, so no argument could carry this."""


@contextmanager
def for_storage(writer: Any) -> Iterator[None]:
    """What is played inside will be saved. Unless that is with the user's writer, workers write the files."""
    token = _is_for_storage.set(writer is None)
    try:
        yield
    finally:
        _is_for_storage.reset(token)


@dataclass(frozen=True)
class Reducing:
    writes_files: bool
    gamma: float = 1.0
    metrics: Sequence[MetricConfig] | None = None
    """None if workers measure nothing."""

    @classmethod
    def of(cls, measuring: Measuring | None) -> "Reducing":
        """Names are looked up here, so that a function is sent as a hook is."""
        if measuring is not None:
            with suppress(InputError):  # A function that cannot be sent is called in the main process.
                packed(metrics := list(map(_resolved, measuring.metrics)))
                return cls(_is_for_storage.get(), measuring.gamma, metrics)
        return cls(_is_for_storage.get())

    @property
    def functions(self) -> list[Any]:
        return [each.function for each in self.metrics or () if each.function]

    def bundle(self, episodes: list[Episode], first: int) -> Bundle:
        """It is packed first, since a metric's function may change an episode."""
        known: dict[str, Any] = {HEADS: heads_of(episodes)}
        bundle = Bundle(episodes, known)
        if self.writes_files:
            with suppress(InputError):
                known[parquet.PARTS] = parquet.written_ahead(episodes, first)
        known[COLUMNS] = self._columns(episodes, first)
        return bundle

    def _columns(self, episodes: list[Episode], first: int) -> Columns | None:
        """None if a function fails, keeps a tally or draws at random. One process must then do all."""
        if self.metrics is None:
            return None
        find = partial(columns_of, self.gamma, self.metrics, first=first)
        with suppress(RlevalError):
            if not self.functions:
                return find(episodes)
            before = state_of(self.functions)
            columns, again = find(episodes), find(episodes[:1])
            repeats = all(repr(columns.defined[name][:1]) == repr(one) for name, one in again.defined.items())
            if repeats and state_of(self.functions) == before:
                return columns
        return None


def _resolved(metric: MetricConfig) -> MetricConfig:
    return metric.model_copy(update={"function": metric.function and references.resolve(metric.function)})
