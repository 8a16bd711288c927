"""What workers work out for the main process is what one process would have, and they are shared."""

import os
import time

import numpy as np
import pandas as pd
import pytest
from toys import Scripted, fixed

import rleval
from rleval.datasets import parquet
from rleval.datasets.paging.bundles import known_runs
from rleval.policies import pickled
from rleval.rollout import shared_workers
from rleval.rollout.reducing import for_storage

COIN = fixed([0.5, 0.5])
METRICS = [
    {"name": "far", "of": "info.at", "reduce": "max"},
    {"name": "pushes", "function": lambda e: e.actions.sum()},
]


@pytest.fixture(scope="module", autouse=True)
def two_workers():
    with shared_workers(2):
        yield


def walk(masked=lambda seed: False):
    """100 to 102 steps, which with their infos fill a file in 20 episodes."""

    class Walk(Scripted):
        def reset(self, *, seed=None, options=None):
            steps = 100 + seed % 3
            mask = {"action_mask": np.ones(2, bool)} if masked(seed) else {}
            self.rewards, self.infos = [1] * steps, [{"at": np.float32(t)} | mask for t in range(steps)]
            self.infos[-1] |= {"is_success": seed % 2}
            return super().reset(seed=seed)

    return Walk


class Odd:
    def on_episode_end(self, episode):
        if episode.index > 30:
            episode.metrics["late"] = episode.index


def both(env, **options):
    options = {"mode": "sample", "block_size": 20, "duration": 65} | options
    with for_storage(None):
        return [rleval.evaluate(COIN, env, workers=workers, **options) for workers in (1, 2)]


@pytest.mark.parametrize(
    ("env", "options"),
    [
        (walk(), {"metrics": METRICS, "hooks": [Odd]}),
        (walk(), {"unit": "timesteps", "duration": 5000, "keep": ["infos"]}),
        (walk(lambda seed: seed == 7), {"seeds": list(range(60)), "duration": 100}),
    ],
    ids=["with a small last block", "with a block that is cut", "where only one block has masks"],
)
def test_tables_files_and_digests_are_those_of_one_process(env, options, tmp_path):
    one, two = both(env, **options)
    assert known_runs(two.dataset.complete, parquet.PARTS)[1][1] is not None
    pd.testing.assert_frame_equal(one.episodes, two.episodes, check_exact=True)
    pd.testing.assert_frame_equal(one.summary, two.summary, check_exact=True)
    paths = [each.dataset.save(tmp_path / str(place)) for place, each in enumerate((one, two))]
    pd.testing.assert_frame_equal(*map(pd.read_parquet, paths), check_exact=True)
    read = rleval.read_dataset(paths[1])
    assert read.stored.digest == read.digest == one.dataset.digest == two.dataset.digest


def test_blocks_stay_packed_and_an_episode_that_was_changed_is_saved_as_it_is(tmp_path):
    with for_storage(None):
        dataset = rleval.evaluate(COIN, walk(), duration=60, block_size=20, workers=2).dataset
    dataset.save(tmp_path / "as played")
    assert [each.is_closed for each in dataset.complete.bundles][1:] == [True, True]
    dataset[25].rewards[:] = dataset[25].infos[0]["at"] = 0
    assert [type(info["at"]) for info in dataset[25].infos[:2]] == [int, np.float32]
    returns = rleval.read_dataset(dataset.save(tmp_path / "changed")).episodes["return"]
    assert returns.tolist() == dataset.episodes["return"].tolist()
    assert returns.index[returns == 0].tolist() == [25]


def test_a_metric_that_keeps_a_tally_or_draws_at_random_meets_all_episodes_in_one_process():
    seen, generator = [], np.random.default_rng(0)

    def values(function):
        metrics = [{"name": "own", "function": function}]
        result = rleval.evaluate(COIN, walk(), duration=6, block_size=2, workers=2, metrics=metrics)
        return result.episodes["own"].tolist()

    assert values(lambda episode: seen.append(episode.seed) or len(seen)) == [1, 2, 3, 4, 5, 6]
    assert values(lambda _: generator.random()) == np.random.default_rng(0).random(6).tolist()


def test_a_metric_that_fails_names_the_episode():
    metrics = [{"name": "own", "function": lambda episode: 1 / (episode.seed - 14)}]
    with pytest.raises(rleval.RlevalError, match=r"'own' fails on episode 4 \(seed 14\)"):
        rleval.evaluate(COIN, walk(), seeds=list(range(10, 16)), block_size=2, workers=2, metrics=metrics)


def meeting(folder):
    """An env that pays 1 only if another process is playing one at the same time."""

    class Meeting(Scripted):
        def reward(self, action):

            (folder / str(os.getpid())).touch()
            deadline = time.monotonic() + 120
            while len(list(folder.iterdir())) < 2 and time.monotonic() < deadline:
                time.sleep(0.01)
            return float(len(list(folder.iterdir())) > 1 and time.monotonic() < deadline)

    return Meeting


def test_variants_of_one_block_each_are_played_at_once(tmp_path):
    variants = {"short": {"kwargs": {"rewards": [0, 0]}}}
    result = rleval.evaluate(COIN, meeting(tmp_path), duration=1, variants=variants, workers=2)
    assert [each.episodes["return"].item() for each in (result, result.variants["short"])] == [3, 2]


@pytest.mark.slow
def test_a_runs_checkpoints_are_played_at_once_and_reported_in_order(pipeline, tmp_path):
    (folder := tmp_path / "met").mkdir()
    for step, probs in ((1, [1, 0]), (2, [0, 1]), (3, [0.5, 0.5])):
        pickled.save(fixed(probs), tmp_path / f"agent_{step}_steps.policy")
    config = {
        "env": {"id": meeting(folder)},
        "policies": [str(tmp_path / "*.policy")],
        "evaluate": {"duration": 1},
        "execution": {"workers": 2},
    }
    played = pipeline(config).checkpoints
    assert [(each.step, each.online["return"]["mean"]) for each in played] == [(1, 3), (2, 3), (3, 3)]
