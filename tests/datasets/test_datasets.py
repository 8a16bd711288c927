import json
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from toys import DATA, Scripted, fixed, same

import rleval
from rleval.datasets import infos, parquet

COIN = fixed([0.5, 0.5])


@pytest.fixture
def saved(tmp_path):
    def env():
        return Scripted([1, 2], [{"cost": np.float32(0.5)}, {"end": "goal"}], {"level": 3})

    return rleval.collect(fixed([0.2, 0.8]), env, duration=3, epsilon=0.5, seed=4).save(tmp_path / "saved")


def test_pandas_opens_the_folder(saved):
    table = pd.read_parquet(saved)
    assert table[["episode", "step", "reward"]].to_numpy().tolist() == [
        [e, t, t + 1] for e in range(3) for t in range(2)
    ]
    assert list(np.exp(table["action_logp"])) == pytest.approx(
        [[0.35, 0.65][action] for action in table["action"]]
    )
    assert list(map(json.loads, table["info"][:2])) == [{"cost": 0.5}, {"end": "goal"}]
    assert table["terminated"].tolist() == [False, True] * 3


def test_the_manifest_says_what_the_data_is(saved):
    manifest, dataset = json.loads((saved / "_manifest.json").read_text()), rleval.read_dataset(saved)
    assert (manifest["version"], manifest["digest"]) == (1, dataset.digest)
    assert manifest["action_space"] == {"type": "Discrete", "n": 2, "start": 0}
    assert manifest["seeds"] == list(dataset.episodes["seed"])
    assert (manifest["origin"]["seed"], manifest["origin"]["behaviour"]["epsilon"]) == (4, 0.5)
    assert dataset.observation_space == Scripted.observation_space
    assert dataset[2].reset_info == {"level": 3}


def test_format_version_1_keeps_opening():
    dataset = rleval.read_dataset(DATA / "formats/dataset_v1")
    assert dataset.episodes[["return", "length", "seed"]].to_numpy().tolist() == [[3, 2, 7], [3, 2, 8]]
    assert same(dataset[1].infos, [{"cost": np.float32(0.5), 7: (1, 2)}, {}])
    assert dataset[1].observations.tolist() == [[0], [1], [2]]


def test_odd_infos_come_back_and_objects_are_named_in_one_warning(tmp_path):
    kept = {"f": np.float32(0.1), "b": np.False_, "a": np.eye(2, dtype=np.int8), 7: "seven", "7": None}
    played = rleval.collect(
        COIN,
        lambda: Scripted([1], [kept | {"thing": object(), "in": {"lock": threading.Lock()}}]),
        duration=5,
    )
    with pytest.warns(rleval.RlevalWarning, match="under 'in.lock', 'thing'") as caught:
        played.save(tmp_path / "d")
    assert len(caught) == 1
    info = rleval.read_dataset(tmp_path / "d")[4].infos[0]
    assert same(info, kept | {"thing": infos.Unstored("object"), "in": {"lock": infos.Unstored("lock")}})


dtypes = st.sampled_from(["?", "i1", "u8", "f2", "f4", "f8", "U3"]).map(np.dtype)
keys = st.text(max_size=2) | st.integers(0, 3) | st.sampled_from(["0", "0'", None, (1, "a"), 0.5])
values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text()
    | st.binary(max_size=4)
    | st.frozensets(st.integers(), max_size=3)
    | dtypes.flatmap(arrays.from_dtype)
    | arrays.arrays(dtypes, arrays.array_shapes(min_dims=0, min_side=0, max_side=2)),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner, inner) | st.dictionaries(keys, inner, max_size=4)
    ),
    max_leaves=8,
)


@given(st.dictionaries(keys, values, max_size=5))
def test_any_info_survives_being_stored(info):
    assert same(infos.decode(*infos.encode(info)), info)


def test_episodes_may_differ_in_what_they_have_and_span_several_files(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "PART_STEPS", 4)
    episodes = [
        rleval.Episode(
            observations=np.arange(3 * 4, dtype=np.uint8).reshape(3, 2, 2) + number,
            actions=[0, 1],
            rewards=[number, 1],
            action_masks=[[1, 0], [1, 1]] if number == 1 else None,
            action_logp=[-1, -2] if number else None,
            terminated=number < 4,
        )
        for number in range(5)
    ]
    stored = rleval.read_dataset(rleval.Dataset(episodes).save(tmp_path / "d"))
    assert (len(stored), stored.fragments, len(list((tmp_path / "d").glob("*.parquet")))) == (4, 1, 3)
    assert len(pd.read_parquet(tmp_path / "d")) == 10
    for before, after in zip(episodes, stored.with_unfinished, strict=True):
        assert all(same(value, getattr(after, name)) for name, value in vars(before).items())


def test_a_failed_write_leaves_nothing(saved, tmp_path):
    def failing(dataset, path):
        path.mkdir()
        raise OSError("disk full")

    with pytest.raises(rleval.InputError, match="disk full"):
        rleval.read_dataset(saved).save(tmp_path / "other", writer=failing)
    assert list(tmp_path.iterdir()) == [saved]


def test_a_dataset_is_never_written_over(saved):
    with pytest.raises(rleval.InputError, match="never written over"):
        rleval.collect(COIN, Scripted, duration=9).save(saved)
    assert len(rleval.read_dataset(saved)) == 3


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("part-00000.parquet", lambda content: content[:-9], "part-00000.parquet is damaged"),
        ("_manifest.json", lambda content: content[:50], "_manifest.json cannot be read"),
        ("_manifest.json", lambda content: content.replace(b'"version": 1', b'"version": 99'), "version 99"),
    ],
)
def test_damage_is_named(saved, file, change, message):
    (saved / file).write_bytes(change((saved / file).read_bytes()))
    with pytest.raises(rleval.InputError, match=message):
        rleval.read_dataset(saved)


def test_one_file_of_a_dataset_is_not_taken_for_a_table(saved):
    with pytest.raises(rleval.InputError, match="Name its folder"):
        rleval.read_dataset(saved / "part-00000.parquet")


def test_a_reader_of_ones_own_may_give_plain_episodes(tmp_path):
    (tmp_path / "log.txt").write_text("1 2\n5")

    def reader(path):
        for line in path.read_text().splitlines():
            rewards = list(map(float, line.split()))
            yield rleval.Episode(
                observations=np.zeros(len(rewards) + 1),
                actions=[0] * len(rewards),
                rewards=rewards,
                terminated=True,
            )

    assert list(rleval.read_dataset(tmp_path / "log.txt", format=reader).episodes["return"]) == [3, 5]
    with pytest.raises(rleval.InputError, match="in no format that rleval knows"):
        rleval.read_dataset(tmp_path / "log.txt")
