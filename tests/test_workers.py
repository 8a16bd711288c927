"""Work in pieces on the shared workers."""

import os

import pytest

from rleval import notices
from rleval.config.execution import ExecutionConfig
from rleval.rollout import shared_workers


@pytest.mark.parametrize("count", [1, 2])
def test_map_keeps_the_order_and_passes_warnings_on(count):
    def square(number):
        notices.warn(f"parity {number % 2}")
        return number**2, os.getpid()

    with notices.gather() as warnings, shared_workers(ExecutionConfig(workers=count)) as workers:
        squares, pids = zip(*workers.map(square, range(9)), strict=True)
    assert squares == (0, 1, 4, 9, 16, 25, 36, 49, 64)
    assert warnings == ["parity 0", "parity 1"]
    assert (os.getpid() in pids) == (count == 1)
