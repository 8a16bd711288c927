"""The pool on a cluster that shrinks: the place of a worker that dies is not given again."""

import random
import threading
from contextlib import closing

import pytest

from rleval.errors import InputError
from rleval.workers.pool import Piece, Pool
from rleval.workers.process import LocalWorker, WorkerDiedError
from rleval.workers.retries import Attempts


def shrinking_pool(size):
    places = threading.Semaphore(size)

    def start(closed):
        if places.acquire(blocking=False):
            return LocalWorker()
        closed.wait()
        raise InputError("No room.")

    return closing(Pool(size, start))


def submitted(pool, perform):
    pool.submit(piece := Piece(perform, None, Attempts("A piece", 0, WorkerDiedError)))
    return piece.outcome


@pytest.mark.parametrize("seed", range(20))
def test_while_one_worker_lives_every_piece_is_done(seed):
    draw = random.Random(seed)
    size = draw.randint(2, 6)
    deaths, all_at_work = draw.randint(1, size - 1), threading.Barrier(size)

    def first_piece(*_):
        if all_at_work.wait() < deaths:
            raise WorkerDiedError("Its node was lost.")
        return b""

    with shrinking_pool(size) as pool:
        first = [submitted(pool, first_piece) for _ in range(size)]
        assert sum(each.exception(30) is not None for each in first) == deaths
        for count in draw.choices([1, 1, 2], k=20):
            later = [submitted(pool, lambda *_: b"done") for _ in range(count)]
            assert [each.result(30) for each in later] == [b"done"] * count
