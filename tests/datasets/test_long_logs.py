"""Logs that are read piece by piece and left on disk. The pieces are made tiny, so that short logs do."""

import dataclasses
import pickle
import threading

import numpy as np
import pandas as pd
import pytest
from toys import DATA, fixed

import rleval
from rleval.datasets.formats import arrow
from rleval.datasets.formats.table import files
from rleval.datasets.paging import arrays, page_store


@pytest.fixture
def in_pieces(monkeypatch):
    def shrink(rows=7):
        monkeypatch.setattr(arrays, "MEMORY_BYTES", 0)
        monkeypatch.setattr(page_store, "MEMORY_BYTES", 0)
        monkeypatch.setattr(arrays, "ROWS_AT_ONCE", rows)
        monkeypatch.setattr(arrow, "_BATCH_ROWS", rows)
        monkeypatch.setattr(files, "RECORDS_AT_ONCE", rows)
        monkeypatch.setattr(files, "CELLS_AT_ONCE", rows * 3)

    return shrink


def visits():
    """Episode e has 1 + e % 3 steps. Later rows bring fractions, a new category and a new info."""
    generator = np.random.default_rng(0)
    rows = [
        {
            "episode": f"v{episode}",
            "step": step,
            "obs_device": "phone" if episode < 30 else "desk",
            "obs_basket": step if episode < 20 else step + 0.5,
            "action": int(generator.integers(2)),
            "action_prob": 0.5,
            "reward": episode,
            "terminated": step == episode % 3,
            "info.cost": step + 0.25 if episode > 35 else None,
        }
        for episode in range(40)
        for step in range(1 + episode % 3)
    ]
    return pd.DataFrame(rows)


WRITERS = {
    "log.csv": lambda table, path: table.to_csv(path, index=False),
    "commas.csv": lambda table, path: table.to_csv(path, index=False, sep=";", decimal=","),
    "log.parquet": lambda table, path: table.to_parquet(path, row_group_size=20),
    "log.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_table_in_pieces_has_the_episodes_that_were_written(name, shuffled, in_pieces, tmp_path):
    table = visits().sample(frac=1, random_state=0) if shuffled else visits()
    WRITERS[name](table, path := tmp_path / name)
    whole = rleval.read_dataset(path)
    in_pieces()
    log = rleval.read_dataset(path)
    assert {each.id: each.total_reward for each in log} == {f"v{e}": e * (1 + e % 3) for e in range(40)}
    late = next(each for each in log if each.id == "v37")
    assert late.infos == [{"cost": 0.25}, {"cost": 1.25}]
    assert late.observations.tolist() == [[0, 0.5], [0, 1.5], [0, 1.5]]
    saved = rleval.read_dataset(log.save(tmp_path / "saved"))
    assert log.digest == whole.digest == saved.digest == pickle.loads(pickle.dumps(log)).digest


@pytest.mark.parametrize(
    "options",
    [{}, {"horizon": 2}, {"bandit": True}, {"duration": 30, "unit": "timesteps"}, {"of": "info.cost"}],
)
def test_estimates_do_not_depend_on_the_pieces(options, in_pieces):
    def estimates():
        return rleval.estimate(fixed([0.3, 0.7]), visits(), estimators=["is", "wpdis"], **options)

    whole = estimates()
    in_pieces()
    pd.testing.assert_frame_equal(estimates(), whole)


@pytest.mark.parametrize(
    "name",
    [
        "rllib_json/cartpole_infos",
        "rllib_json/cartpole_vector_multifile",
        "rllib_parquet/tabular_repeated",
        "rllib_parquet/episodes_repeated",
    ],
)
def test_rllibs_logs_in_pieces_are_those_read_whole(name, in_pieces):
    whole = rleval.read_dataset(DATA / name)
    in_pieces(rows=30)
    log = rleval.read_dataset(DATA / name)
    assert not log[0].rewards.flags.writeable
    assert (log.digest, log.fragments) == (whole.digest, whole.fragments)


@pytest.mark.parametrize(
    ("column", "cell", "words"),
    [
        ("reward", "much", "row 62: reward is 'much'"),
        ("obs_basket", "many", "row 62: obs_basket is 'many'"),
        ("episode", None, "row 62: episode is empty"),
        ("obs_device", None, "row 62: obs_device is empty"),
    ],
)
def test_an_error_in_a_late_piece_names_its_row(column, cell, words, in_pieces, tmp_path):
    table = visits().astype(object)
    table.loc[60, column] = cell
    table.to_csv(tmp_path / "log.csv", index=False)
    in_pieces()
    with pytest.raises(rleval.InputError, match=words):
        rleval.read_dataset(tmp_path / "log.csv")


def test_a_range_index_of_parquet_goes_on_from_piece_to_piece(in_pieces, tmp_path):
    table = pd.DataFrame({"action": 0, "reward": 1.0}, index=pd.RangeIndex(100, 120, name="episode"))
    table.to_parquet(tmp_path / "log.parquet")
    in_pieces()
    assert [each.id for each in rleval.read_dataset(tmp_path / "log.parquet")] == list(
        map(str, range(100, 120))
    )


def test_a_change_to_an_episode_of_a_long_log_is_refused_and_never_lost(in_pieces):
    in_pieces()
    log = rleval.read_dataset(visits())
    with pytest.raises(ValueError, match="read-only"):
        log[1].rewards[0] = 5
    with pytest.raises(rleval.InputError, match="map_episodes"):
        log[1].terminated = False
    with pytest.raises(rleval.InputError, match="map_infos"):
        log[1].infos[0]["cost"] = 5
    assert log.map_infos(lambda info: info.update(cost=1) or info)[1].infos == [{"cost": 1}] * 2
    doubled = log.map_episodes(lambda each: dataclasses.replace(each, rewards=2 * each.rewards))
    assert doubled[1].total_reward == 4


def test_a_long_dataframe_may_hold_infos_that_cannot_be_pickled(in_pieces):
    in_pieces()
    lock = threading.Lock()
    assert rleval.read_dataset(visits().assign(**{"info.lock": lock}))[30].infos[0]["lock"] is lock
