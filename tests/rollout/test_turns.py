"""Several pieces of work that take turns in one process."""

from concurrent.futures import Future

import pytest

from rleval.runtime import notices
from rleval.workers.turns import side_by_side, wait_for


def test_one_goes_on_while_another_waits_and_results_keep_their_order():
    ready, order = Future(), []

    def work(item):
        wait_for(ready) if item == 0 else item == 2 and ready.set_result(None)
        order.append(item)
        return 10 * item

    assert side_by_side(work, [0, 1, 2], 2) == [0, 10, 20]
    assert order == [1, 2, 0]


def test_an_exit_stops_those_that_wait():
    never, ended = Future(), []

    def work(item):
        try:
            if item == 1:
                raise SystemExit(4)
            wait_for(never)
        finally:
            ended.append(item)

    with pytest.raises(SystemExit):
        side_by_side(work, [0, 1, 2], 2)
    assert 2 not in ended
    assert {0, 1} == set(ended)


def test_the_error_and_the_warnings_are_those_of_a_plain_loop():
    ready = Future()

    def work(item):
        wait_for(ready) if item == 0 else ready.set_result(None)
        notices.warn(f"of {item}")
        raise ValueError(item)

    with notices.gather() as warnings, pytest.raises(ValueError, match="0"):
        side_by_side(work, [0, 1, 2], 2)
    assert warnings == ["of 0"]


def test_work_within_work_gives_way_to_the_outer():
    ready = Future()

    def outer(item):
        return (
            side_by_side(lambda each: wait_for(ready) or each, "ab", 2) if item == 0 else ready.set_result(0)
        )

    assert side_by_side(outer, [0, 1], 2) == [["a", "b"], None]
