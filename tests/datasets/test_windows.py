"""`since` and `until`. The reward of an episode's first step is its number."""

import json
from datetime import UTC, date, datetime, timedelta

import pandas as pd
import pytest
from toys import DATA

import rleval
from rleval.cli.inspect import show_dataset
from rleval.config import DatasetConfig
from rleval.datasets import reading

STARTS = pd.to_datetime(["2026-02-28 23:59", "2026-03-01 00:00", "2026-03-14 23:59", "2026-03-15 00:00"])
WINDOW = {"since": "2026-03-01", "until": "2026-03-15"}


def log_at(times):
    return pd.DataFrame({"action": 0, "reward": range(len(times)), "time": times})


def kept(log, **options):
    return [int(each.rewards[0]) for each in rleval.read_dataset(log, **options)]


def test_an_episode_belongs_whole_to_the_window_in_which_it_starts():
    first = log_at(STARTS).assign(episode=range(4), step=0)
    table = pd.concat([first.assign(step=1, time=STARTS + pd.Timedelta("2min")), first])
    log = rleval.read_dataset(table.rename(columns={"time": "at"}), columns={"time": "at"}, **WINDOW)
    assert [(each.id, len(each)) for each in log] == [("1", 2), ("2", 2)]
    assert log.fragments == 0
    assert kept(table, until=date(2026, 3, 1)) == [0]
    assert kept(table, since=datetime(2026, 3, 15, tzinfo=UTC)) == [3]


SECONDS = (STARTS - pd.Timestamp(0)) // pd.Timedelta("1s")
SPELLINGS = {
    "plain": STARTS,
    "Tokyo": STARTS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    "offsets": ["2026-03-01T00:59+01:00", "2026-02-28T19:00-05:00", "2026-03-14T23:59Z", "2026-03-15T00:00Z"],
    "German": STARTS.strftime("%d.%m.%Y %H:%M"),
    "American": STARTS.strftime("%m/%d/%Y %H:%M"),
    "slashes": STARTS.strftime("%Y/%m/%d %H:%M"),
    "UTC": STARTS.strftime("%Y-%m-%d %H:%M:%S UTC"),
    "days": STARTS.date,
    **{f"epoch {scale}": SECONDS * scale for scale in (1, 1.0, 10**3, 10**6, 10**9)},
}


@pytest.mark.parametrize("times", SPELLINGS.values(), ids=SPELLINGS)
def test_spellings_of_the_same_times(times, tmp_path):
    table = log_at(times)
    table.to_csv(tmp_path / "log.csv", index=False)
    table.to_parquet(tmp_path / "log.parquet")
    for log in (table, tmp_path / "log.csv", tmp_path / "log.parquet"):
        assert kept(log, **WINDOW) == [1, 2]


def test_an_end_may_have_a_zone():
    assert kept(log_at(SPELLINGS["Tokyo"]), since="2026-03-15T00:59+01:00") == [2, 3]
    assert kept(log_at(SECONDS), since="2026-03-15T00:59+01:00") == [2, 3]


@pytest.mark.parametrize(
    ("times", "options", "words"),
    [
        (["01/03/2026", "02/03/2026"], WINDOW, "row 0: .* the day or the month may come first"),
        ([20260301, 20260302], WINDOW, "row 0: time is 20260301, which is no date"),
        ([2026030112, 2026030113], WINDOW, "no date"),
        ([SECONDS[1], SECONDS[2] * 1000], WINDOW, "row 1: .* all in one unit"),
        (["2026-03-02 10:00", "2026-03-02 10:00Z"], WINDOW, "row 1: .* need a zone, or none"),
        (["2026-03-02", None], WINDOW, "row 1: time is empty"),
        (["10:00:00", "11:00:00"], WINDOW, "row 0: time is '10:00:00'"),
        (["Mar 2 10:00", "Mar 3 11:00"], WINDOW, "row 0: time is 'Mar 2 10:00'"),
        (STARTS, {"since": "2026-03-01T00:00+01:00"}, "have no zone, but `since` or `until` has one"),
        (STARTS, {"since": "2026-04-01"}, "no episode starts in the window .* last at 2026-03-15T00:00:00Z"),
        (STARTS, {"since": "01/03/2026"}, "since: .* Expected a date such as"),
        (STARTS, {"since": 7}, "since: 7 is not allowed"),
        (STARTS, {"since": "2026-02-30"}, "since: .* is not allowed"),
        (STARTS, {"since": "1d", "until": "2d"}, "until: it must be later than `since`"),
    ],
)
def test_what_is_unclear_is_refused_with_the_cause(times, options, words):
    with pytest.raises(rleval.RlevalError, match=words):
        rleval.read_dataset(log_at(times), **options)


def test_a_log_with_no_times_is_refused(tmp_path):
    with pytest.raises(rleval.InputError, match="no column 'time' or 'timestamp'"):
        rleval.read_dataset(log_at(STARTS).drop(columns="time"), **WINDOW)
    log_at(STARTS).to_csv(tmp_path / "log.csv")
    with pytest.raises(rleval.InputError, match="rllib_json, which has no times"):
        rleval.read_dataset([tmp_path / "log.csv", DATA / "rllib_json/cartpole_infos"], **WINDOW)
    with pytest.raises(rleval.InputError, match="a reader of your own"):
        rleval.read_dataset(tmp_path / "log.csv", format=lambda path: [], **WINDOW)


def test_files_outside_the_window_add_nothing_even_with_other_columns(tmp_path):
    log_at(STARTS)[:1].to_csv(tmp_path / "old.csv")
    log_at(STARTS)[1:].assign(action_prob=1.0).to_csv(tmp_path / "new.csv")
    assert kept(tmp_path, **WINDOW) == [1, 2]


def test_a_time_ago_counts_back_from_the_reading(tmp_path):
    now = datetime.now(UTC)
    log_at([now - timedelta(days=days) for days in (7.5, 6.5, 0.25)]).to_csv(tmp_path / "log.csv")
    assert kept(tmp_path / "log.csv", since="7d", until="12h") == [1]
    config = DatasetConfig(path=tmp_path / "log.csv", since="1w")
    assert [len(reading.read(config, now + timedelta(days=days))) for days in (0, 1)] == [2, 1]
    assert config.model_dump()["since"] == "1w"
    assert "until" not in config.model_dump()


def test_inspect_shows_the_window(tmp_path, capsys):
    log_at(STARTS).to_csv(tmp_path / "log.csv")
    show_dataset([str(tmp_path / "log.csv")], "auto", [], None, True, **WINDOW)
    assert json.loads(capsys.readouterr().out).items() >= (WINDOW | {"episodes": 2}).items()
