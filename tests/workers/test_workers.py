"""Work in pieces on the shared workers."""

import itertools
import os
import sys
import time

import numpy as np
import pytest
from toys import PaysAction, Scripted, fixed

import rleval
from rleval.config.execution import ExecutionConfig
from rleval.rollout import shared_workers
from rleval.rollout.finished import keeping_blocks
from rleval.runtime import files, notices
from rleval.workers.retries import Attempts, EpisodeError

COIN = fixed([0.5, 0.5])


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


class Moody(Scripted):
    """Fails in the episodes of some seeds, so many times each. It notes each reset in a folder."""

    def __init__(self, folder, failures, how="raise"):
        super().__init__()
        self.folder, self.failures, self.how = folder, failures, how

    def reset(self, *, seed=None, options=None):
        with (self.folder / f"reset-{seed}").open("a") as file:
            file.write(".")
        return super().reset(seed=seed)

    def step(self, action):
        if self.t == 1 and resets(self.folder, self.seed) <= self.failures.get(self.seed, 0):
            if self.how == "die":
                os._exit(1)
            if self.how == "exit":
                sys.exit()
            time.sleep(600 if self.how == "hang" else 0)
            raise ConnectionError("the simulator is away")
        return super().step(action)

    def reward(self, action):
        return self.seed


def resets(folder, seed):
    return len((folder / f"reset-{seed}").read_text())


def played(folder, failures, how="raise", **options):
    """Three blocks of four episodes. Each pays three times its seed."""
    env = {"id": Moody, "kwargs": {"folder": folder, "failures": failures, "how": how}}
    result = rleval.evaluate(COIN, env, seeds=range(12), block_size=4, envs_per_worker=1, **options)
    assert list(result.episodes["return"]) == [3 * seed for seed in range(12)]


@pytest.mark.parametrize(
    ("how", "options"),
    [
        ("raise", {}),
        ("die", {"workers": 2}),
        pytest.param("raise", {"workers": 2}, marks=pytest.mark.slow),
        pytest.param("hang", {"episode_timeout": 1}, marks=pytest.mark.slow),
    ],
)
def test_a_failure_costs_one_block_and_is_reported(tmp_path, how, options):
    with pytest.warns(rleval.RlevalWarning, match="episodes 4 to 7 failed once and succeeded when retried"):
        played(tmp_path, {5: 1}, how, **options)
    assert [resets(tmp_path, seed) for seed in range(1, 12)] == [1, 1, 1, 2, 2, 1, 1, 1, 1, 1, 1]


def test_a_block_may_fail_often_while_no_episode_of_it_fails_each_time(tmp_path):
    with pytest.warns(rleval.RlevalWarning, match="failed 4 times and succeeded"):
        played(tmp_path, dict.fromkeys([4, 5, 6, 7], 1))


@pytest.mark.parametrize(
    ("how", "workers"),
    [("raise", 1), *(pytest.param(how, 2, marks=pytest.mark.slow) for how in ("die", "exit"))],
)
def test_an_episode_that_fails_each_time_fails_the_evaluation_and_names_its_seed(tmp_path, how, workers):
    with pytest.raises(rleval.RlevalError, match=r"Episode 6 \(seed 6\), step 1: .* failed 3 times"):
        played(tmp_path, {6: 99}, how, workers=workers)
    assert resets(tmp_path, 6) == 3


@pytest.mark.slow
def test_a_death_without_retries_names_the_block(tmp_path):
    with pytest.raises(rleval.RlevalError, match="episodes 4 to 7 failed, and `retries` is 0"):
        played(tmp_path, {6: 99}, "die", workers=2, retries=0)


class Counter:
    def __init__(self):
        self.ends = 0

    def on_episode_end(self, episode):
        self.ends += 1

    def on_result(self, result):
        return {"ends": self.ends}


def test_a_hook_that_counts_on_itself_meets_each_episode_once_or_the_evaluation_fails(tmp_path):
    with pytest.raises(rleval.RlevalError, match="would count episodes twice"):
        played(tmp_path, {5: 1}, hooks=[Counter])
    for _ in range(2):
        with keeping_blocks(tmp_path / "blocks"):
            assert rleval.evaluate(COIN, Scripted, duration=5, hooks=[Counter]).custom == {"ends": 5}


def test_finished_blocks_are_not_played_again_unless_they_are_damaged(tmp_path):
    def attempt(**options):
        with keeping_blocks(tmp_path / "blocks"):
            played(tmp_path, {9: 1}, **options)
        return [resets(tmp_path, seed) for seed in (1, 5, 9)]

    with pytest.raises(rleval.RlevalError, match="is away"):
        attempt(retries=0)
    assert attempt() == attempt(workers=2) == [1, 1, 2]
    for path in files.held_in(tmp_path / "blocks"):
        path.write_bytes(path.read_bytes()[:-1] + b"\0")
    assert attempt() == [2, 2, 3]


def test_two_evaluations_that_look_alike_are_both_played(tmp_path):
    with keeping_blocks(tmp_path / "blocks"):
        played(tmp_path, {})
        played(tmp_path, {})
    assert resets(tmp_path, 5) == 2


def test_finished_blocks_never_serve_another_policy_or_another_secret_setting(tmp_path):
    def mean(action, token):
        env = {"id": lambda token: PaysAction([0] * len(token)), "kwargs": {"token": token}}
        with keeping_blocks(tmp_path):
            return rleval.evaluate(fixed(np.eye(2)[action]), env, duration=2).summary.loc["return", "mean"]

    assert [mean(0, "a"), mean(1, "a"), mean(1, "bb")] == [0, 1, 2]


def test_an_address_needs_the_ray_backend():
    with pytest.raises(rleval.ConfigError, match="address: this names a Ray cluster"):
        rleval.evaluate(COIN, Scripted, address="auto")
    assert [ExecutionConfig(backend=backend).workers for backend in ("local", "ray")] == [1, None]


def test_an_env_that_now_and_then_cannot_be_made_is_retried():
    attempts = itertools.count()

    def make():
        if next(attempts) in (2, 6, 11, 17):  # Four times in one block, each time for another episode.
            raise ConnectionError("the simulator is busy")
        return Scripted()

    with pytest.warns(rleval.RlevalWarning, match="failed 4 times and succeeded"):
        assert len(rleval.collect(fixed([0.5, 0.5]), make, duration=8, block_size=8)) == 8


def test_a_message_that_starts_like_another_episodes_does_not_earn_more_retries():
    counted = Attempts("A block", 2, Exception)
    with pytest.raises(rleval.RlevalError, match="failed 3 times"):  # noqa: PT012
        for number in range(9):
            counted.failed(rleval.RlevalError(f"Episode {number} went wrong"))


class NeedsTwo(Exception):
    def __init__(self, one, two):
        super().__init__(f"{one} and {two}")


@pytest.mark.slow
def test_an_error_on_a_worker_keeps_its_type_and_never_passes_for_a_death():
    def raised(make):
        def fail(_):
            raise make()

        with pytest.raises(Exception, match="a") as caught:
            list(workers.map(fail, [0]))
        return caught.value

    with shared_workers(2) as workers:
        assert type(raised(lambda: KeyError("a"))) is KeyError
        assert raised(lambda: rleval.ConfigError("a", "b")).problems == ("a", "b")
        assert raised(lambda: EpisodeError("a", 7)).episode == 7
        assert str(raised(lambda: NeedsTwo("a", "b"))) == "NeedsTwo: a and b"
