"""Episodes that wait on disk, and episodes that leave something out."""

import copy
import dataclasses
import gc
import json
import pickle
import resource
import signal
import threading

import numpy as np
import pandas as pd
import psutil
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from test_datasets import keys, values
from toys import DATA, Scripted, fixed, same

import rleval
from rleval.config import EnvConfig, Evaluation
from rleval.datasets import parquet
from rleval.datasets.paging import columns, page_store
from rleval.rollout import recording
from rleval.rollout.layout import layout_of
from rleval.rollout.replay import replay

COIN = fixed([0.5, 0.5])
FIELDS = [field.name for field in dataclasses.fields(rleval.Episode)]


class Camera(Scripted):
    observation_space = Dict({"image": Box(0, 255, (8, 8, 3), np.uint8), "at": Discrete(99)})

    def reset(self, *, seed=None, options=None):
        self.rewards = [1.0] * (1 + seed % 9)
        self.infos = [{"cost": np.float32(t), "in": {"v": np.ones(2) * t}} if t % 3 else {} for t in range(9)]
        return super().reset(seed=seed)

    def observe(self):
        return {"image": self.np_random.integers(0, 256, (8, 8, 3), np.uint8), "at": self.t}


@pytest.fixture
def little_memory(monkeypatch):
    def shrink():
        monkeypatch.setattr(page_store, "MEMORY_BYTES", 0)
        monkeypatch.setattr(page_store, "PAGE_BYTES", 10_000)
        monkeypatch.setattr(recording, "PIECE_BYTES", 500)
        monkeypatch.setattr(parquet, "GROUP_BYTES", 2000)

    return shrink


def alike(episodes, others):
    """Copying makes the read-only dicts and lists plain ones."""
    return all(
        same(copy.deepcopy(getattr(one, name)), copy.deepcopy(getattr(other, name)))
        for one, other in zip(episodes, others, strict=True)
        for name in FIELDS
    )


@given(st.lists(st.dictionaries(keys, values, max_size=3), max_size=4), st.integers(1, 3))
def test_any_infos_survive_being_packed_into_columns(infos, repeats):
    unpacked = columns.unpack(pickle.loads(pickle.dumps(columns.pack(infos * repeats))))
    assert same(copy.deepcopy(unpacked), infos * repeats)


def test_episodes_on_disk_are_those_in_memory(little_memory, tmp_path):
    def evaluate():
        metrics = [{"name": "cost", "of": "info.cost"}]
        return rleval.evaluate(COIN, Camera, duration=40, mode="sample", metrics=metrics)

    expected = evaluate()
    little_memory()
    result = evaluate()
    pd.testing.assert_frame_equal(result.episodes, expected.episodes)
    played = result.dataset
    assert not played[0].rewards.flags.writeable
    stored = rleval.read_dataset(played.save(tmp_path / "d"))
    for each in (played, stored, pickle.loads(pickle.dumps(played)), played.map_infos(lambda info: info)):
        assert alike(each, expected.dataset)
        assert each.digest == expected.dataset.digest
    assert alike(played[::-7], expected.dataset[::-7])
    target = fixed([0.4, 0.6])
    tables = [rleval.estimate(target, each, estimators=["wpdis"]) for each in (stored, expected.dataset)]
    pd.testing.assert_frame_equal(*tables)


def test_a_change_to_an_episode_on_disk_is_kept_or_refused_but_never_lost(little_memory):
    little_memory()
    dataset = rleval.collect(COIN, Scripted, duration=30)
    episode = dataset[0]
    with pytest.raises(ValueError, match="read-only"):
        episode.rewards[0] = 5
    with pytest.raises(rleval.InputError, match="map_infos"):
        episode.infos[0]["cost"] = 5
    episode.rewards = episode.rewards * 2
    assert list(dataset.episodes["return"]) == [6] + [3] * 29
    assert dataclasses.replace(dataset[1], rewards=[1, 2, 3]).total_reward == 6
    assert dataset.map_infos(lambda info: info.update(cost=1) or info)[2].infos == [{"cost": 1}] * 3


def test_an_episode_that_cannot_be_pickled_stays_in_memory(little_memory):
    little_memory()
    lock = threading.Lock()
    step = {"observations": [0, 1], "actions": [0], "rewards": [1], "terminated": True}
    dataset = rleval.Dataset(rleval.Episode(**step, infos=[{"lock": lock}]) for _ in range(3))
    assert dataset[2].infos[0]["lock"] is lock


def test_the_temporary_file_goes_with_its_dataset(little_memory):
    little_memory()
    gc.collect()
    before = psutil.Process().num_fds()
    dataset = rleval.collect(COIN, Camera, duration=30)
    assert (len(dataset[3].observations["at"]), psutil.Process().num_fds()) == (
        len(dataset[3]) + 1,
        before + 1,
    )
    del dataset
    gc.collect()
    assert psutil.Process().num_fds() == before


def test_no_room_for_the_temporary_file_is_a_clear_error(little_memory):
    little_memory()
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(rleval.RlevalError, match="Point TMPDIR at a disk with room"):
            rleval.collect(COIN, Camera, duration=30)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("on_disk", [False, True])
def test_keep_leaves_observations_out_and_what_needs_them_says_so(on_disk, little_memory, tmp_path):
    if on_disk:
        little_memory()
    metrics = [{"name": "cost", "of": "info.cost"}]
    whole, lean = (
        rleval.evaluate(COIN, Camera, duration=9, metrics=metrics, **options)
        for options in ({}, {"keep": ["infos"]})
    )
    path = lean.dataset.save(tmp_path / "d")
    assert not [column for column in pd.read_parquet(path) if "obs" in column]
    for each in (lean, rleval.measure(path, metrics=metrics)):
        pd.testing.assert_frame_equal(each.episodes, whole.episodes)
        assert each.dataset.digest == lean.dataset.digest
        for use in (
            lambda dataset: rleval.estimate(COIN, dataset),
            lambda dataset: dataset[0].observations["image"],
            lambda dataset: rleval.measure(
                dataset, metrics=[{"name": "x", "function": lambda e: np.mean(e.observations)}]
            ),
        ):
            with pytest.raises(
                rleval.RlevalError, match=r"observations of these episodes were not kept.*keep"
            ):
                use(each.dataset)
    with pytest.warns(rleval.RlevalWarning, match="checked only by its rewards"):
        assert replay(lean.dataset[3], EnvConfig(id=Camera)).departs_at is None


def test_without_observations_an_env_that_ignores_its_seed_is_still_noticed():
    class Unseeded(Scripted):
        def observe(self):
            return np.random.default_rng().random(1)

    with pytest.warns(rleval.RlevalWarning, match="ignores its seed"):
        rleval.evaluate(COIN, Unseeded, duration=2, keep=[])


def test_a_metric_on_infos_that_are_left_out_is_refused(tmp_path):
    metrics = [{"name": "cost", "of": "info.cost", "default": 0}]
    with pytest.raises(rleval.ConfigError, match="keep: the metric 'cost' needs `infos`"):
        rleval.evaluate(COIN, Camera, metrics=metrics, keep=["observations"])
    path = rleval.evaluate(COIN, Camera, duration=3, keep=["observations"]).dataset.save(tmp_path / "d")
    with pytest.raises(rleval.RlevalError, match="infos of these episodes were not kept"):
        rleval.measure(path, metrics=metrics)


def test_format_version_2_keeps_opening():
    path = DATA / "formats/dataset_v2"
    assert json.loads((path / "_manifest.json").read_text())["version"] == 2
    dataset = rleval.read_dataset(path)
    assert dataset.episodes[["return", "length", "seed"]].to_numpy().tolist() == [[3, 2, 7], [3, 2, 8]]
    assert same(dataset[1].infos, [{"cost": np.float32(0.5)}, {}])
    assert not dataset[1].has("observations")


def test_images_of_format_version_2_keep_opening(tmp_path):
    frames = (np.arange(3 * 32 * 32) % 251).astype(np.uint8).reshape(3, 32, 32)
    sample = rleval.read_dataset(DATA / "formats/dataset_v2_images")
    path = sample.save(tmp_path / "d")
    for dataset in (sample, rleval.read_dataset(path)):
        assert same(dataset[1].observations, {"image": frames, "at": np.arange(3)})
    assert list(pd.read_parquet(path)["obs.image"]) == [frames[0].tobytes(), frames[1].tobytes()] * 2
    assert json.loads((path / "_manifest.json").read_text())["version"] == 2


def test_the_digest_is_that_of_earlier_releases():
    path = DATA / "formats/dataset_v1"
    assert rleval.read_dataset(path).digest == json.loads((path / "_manifest.json").read_text())["digest"]


class Cinema(Scripted):
    observation_space = Box(0, 255, (512, 512), np.uint8)


@pytest.mark.parametrize(
    ("settings", "layout"),
    [
        ({"duration": 100}, (25, 64)),
        ({"duration": 512, "workers": 16}, (64, 64)),
        ({"duration": 25_600}, (256, 64)),
        ({"duration": 100, "envs_per_worker": 50}, (50, 50)),
        ({"duration": 100, "block_size": 7, "envs_per_worker": 3}, (7, 3)),
        ({"duration": 3000, "env": {"id": "CartPole-v1", "vectorized": "native"}}, (1000, 1024)),
        (
            {"duration": 100, "env": {"id": Cinema, "max_episode_steps": 128}},
            (2**27 // (512 * 512 * 128), 64),
        ),
    ],
)
def test_blocks_grow_with_the_duration_and_shrink_for_images(settings, layout):
    assert layout_of(Evaluation.parse({"env": "CartPole-v1"} | settings)) == layout
