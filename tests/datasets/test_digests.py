"""A digest changes with the content, and with nothing else."""

import json
from dataclasses import replace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from stable_baselines3.common.monitor import Monitor
from toys import DATA, Scripted, fixed

import rleval

COIN = fixed([0.5, 0.5])
CHANGES = {
    "observations": np.ones((3, 1), np.float32),
    "actions": np.array([5, 5]),
    "rewards": np.array([7.0, 7.0]),
    "truncated": True,
    "action_logp": np.array([-1.0, -1.0]),
    "infos": [{"cost": 2}, {}],
    "reset_info": {"level": 2},
    "seed": 5,
    "id": "other",
    "action_masks": np.ones((2, 2), bool),
    "wrapped_rewards": np.zeros(2),
    "point_mass": np.ones(2, bool),
    "metrics": {"speed": 1.0},
}


@pytest.fixture
def saved(tmp_path):
    return rleval.collect(COIN, lambda: Scripted([1, 2]), duration=2).save(tmp_path / "first")


def manifest_digest(path):
    return json.loads((path / "_manifest.json").read_text())["digest"]


@pytest.mark.parametrize("field", CHANGES)
def test_any_changed_field_gives_a_new_digest(saved, tmp_path, field):
    dataset = rleval.read_dataset(saved)
    before = dataset.digest
    replaced = dataset.map_episodes(lambda each: replace(each, **{field: CHANGES[field]}))
    for episode in dataset:
        setattr(episode, field, CHANGES[field])
    assert before != dataset.digest == replaced.digest == manifest_digest(dataset.save(tmp_path / "second"))
    assert rleval.read_dataset(tmp_path / "second").digest == dataset.digest


def test_a_dataset_changed_in_place_is_no_duplicate_in_a_join(saved, tmp_path):
    dataset = rleval.read_dataset(saved)
    for episode in dataset:
        episode.rewards[:] *= 2
    with pytest.warns(rleval.RlevalWarning, match="share a seed"):
        joined = rleval.read_dataset([saved, dataset.save(tmp_path / "second")])
    assert list(joined.episodes["return"]) == [3, 3, 6, 6]


def test_the_names_of_categories_count():
    one, other = (pd.DataFrame({"action": list(names), "reward": 0}) for names in ("ab", "xy"))
    assert rleval.read_dataset(one).digest != rleval.read_dataset(other).digest


@pytest.mark.parametrize(
    ("wrap", "key"),
    [
        (gymnasium.wrappers.RecordEpisodeStatistics, "episode"),
        (lambda env: gymnasium.wrappers.RecordEpisodeStatistics(env, stats_key="totals"), "totals"),
        (Monitor, "episode"),
    ],
)
def test_wall_time_is_kept_but_does_not_count(wrap, key, tmp_path):
    one, other = (rleval.collect(COIN, lambda: wrap(Scripted()), duration=2) for _ in range(2))
    other[0].infos[-1][key]["t"] += 1
    back = rleval.read_dataset(other.save(tmp_path / "d"))
    assert one.digest == other.digest == back.digest == manifest_digest(tmp_path / "d")
    assert back[0].infos[-1][key]["t"] >= 1
    other[0].infos[-1][key]["r"] += 1
    assert one.digest != other.digest


def test_only_the_time_of_an_episodes_report_is_wall_time():
    def digest(info):
        return rleval.collect(COIN, lambda: Scripted([1], [info]), duration=1).digest

    def of_vector_env(seconds):
        return {"final_info": [{"episode": {"r": np.ones(2), "l": np.ones(2), "t": np.full(2, seconds)}}]}

    assert digest(of_vector_env(0.1)) == digest(of_vector_env(0.2))
    assert digest({"clock": {"t": 1}}) != digest({"clock": {"t": 2}})


@pytest.mark.parametrize("name", ["dataset_v1", "dataset_v1_timed", "dataset_v2", "dataset_v2_images"])
def test_a_released_dataset_keeps_its_digest_until_it_is_changed(name, tmp_path):
    path = DATA / "formats" / name
    dataset = rleval.read_dataset(path)
    assert dataset.digest == manifest_digest(path) == manifest_digest(dataset.save(tmp_path / "copy"))
    dataset[0].point_mass = np.ones(len(dataset[0]), bool)
    assert dataset.digest != manifest_digest(path)
