"""Keys of observations and infos keep their meaning, whatever wrote the log."""

import json

import minari
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium import Env
from gymnasium.spaces import Box, Dict, Discrete
from toys import fixed

import rleval


class Keys(Env):
    """Shows z = 2 and a = 1. Action 1 pays 4."""

    observation_space = Dict([("z", Box(0, 9, (1,))), ("a", Box(0, 9, (1,)))])
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"z": np.float32([2]), "a": np.float32([1])}, {}

    def step(self, action):
        return self.reset()[0], 4.0 * action, True, False, {}


class SortedKeys(Keys):
    observation_space = Dict(sorted(Keys.observation_space.items()))


COIN = rleval.load_policy(lambda seen: np.full((len(seen["z"]), 2), 0.5), output="probs")
BY_PLACE = rleval.load_policy(
    lambda seen: np.eye(2)[(next(iter(seen.values()))[:, 0] == 2) * 1], output="probs"
)


def value(log, **options):
    return rleval.estimate(BY_PLACE, log, estimators=["wis"], **options).loc["wis", "value"]


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("is_ours", [True, False])
def test_keys_keep_their_order_through_minari(tmp_path, data_format, is_ours):
    log = rleval.collect(COIN, Keys, duration=8)
    path = rleval.export_minari(log, tmp_path / "keys-v0", data_format=data_format)
    if not is_ours:
        metadata = json.loads((path / "data/metadata.json").read_text())
        del metadata["rleval"]
        (path / "data/metadata.json").write_text(json.dumps(metadata))
    back = rleval.read_dataset(path)
    assert list(back[0].observations) == list(back.observation_space) == ["z", "a"]
    assert not is_ours or value(back) == 4


def test_a_log_with_other_key_order_takes_that_of_the_env_or_of_the_first_log(tmp_path):
    other = rleval.collect(COIN, SortedKeys, duration=8, seed=1).changed(origin=None)
    assert value(other, env=Keys) == 4
    first = rleval.collect(COIN, Keys, duration=8).save(tmp_path / "first")
    joined = rleval.read_dataset([first, other.save(tmp_path / "other")])
    assert {tuple(each.observations) for each in joined} == {("z", "a")}


@pytest.mark.parametrize("seen", [[1, 2], {"a": [1], "z": [2]}], ids=["flattened", "by name"])
def test_rllib_sorts_keys(tmp_path, seen):
    batch = {"type": "SampleBatch", "obs": [seen] * 2, "actions": [0, 1], "rewards": [0, 4]}
    batch |= {"terminateds": [True] * 2, "action_prob": [0.5] * 2}
    (tmp_path / "log.json").write_text(json.dumps(batch) + "\n")
    assert value(tmp_path / "log.json", env=Keys) == 4


@pytest.mark.parametrize("as_frame", [False, True])
def test_arrow_maps_are_mappings(tmp_path, as_frame):
    numbers = pa.map_(pa.string(), pa.float64())
    columns = {
        "obs": pa.array([[("z", 2), ("a", 1)], [("a", 3), ("z", 4)]], numbers),
        "info": pa.array([[("fuel", [("used", 2.0)])], []], pa.map_(pa.string(), numbers)),
    }
    pq.write_table(pa.table(columns | {"action": [0, 1], "reward": [0, 1]}), path := tmp_path / "log.parquet")
    first, second = rleval.read_dataset(pd.read_parquet(path) if as_frame else path)
    assert (first.infos, second.infos) == ([{"fuel": {"used": 2}}], [{}])
    assert second.observations[0].tolist() == [4, 3]


def test_an_info_that_is_a_list_is_refused_and_not_dropped():
    with pytest.raises(rleval.InputError, match=r"row 0: the info .* must be a mapping"):
        rleval.read_dataset(pd.DataFrame({"action": [0], "reward": 0, "info": [[1, 2]]}))


def test_minari_lists_and_opens_an_export_in_a_namespace(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    log = rleval.collect(fixed([0.5, 0.5]), "CartPole-v1", duration=3)
    rleval.export_minari(log, tmp_path / "team/night/pole-v0")
    assert list(minari.list_local_datasets()) == ["team/night/pole-v0"]
    assert minari.namespace.list_local_namespaces() == ["team", "team/night"]
    assert len(minari.load_dataset("team/night/pole-v0")) == 3
    with pytest.warns(rleval.RlevalWarning, match="cannot list a dataset named 'team/pole'"):
        rleval.export_minari(log, tmp_path / "team/pole")
