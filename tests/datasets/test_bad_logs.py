"""Whatever is in a file, reading it gives a dataset or a clear error, in little memory."""

import base64
import json
import pickle
import subprocess
import sys
import warnings
from contextlib import suppress

import lz4.frame
import msgpack
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_rllib_json import junk, line, pack
from test_rllib_parquet import episode_row

import rleval
from rleval.datasets import limits
from rleval.datasets.formats import monitor


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzzed")


def check(source, most_steps):
    with warnings.catch_warnings(action="ignore", category=rleval.RlevalWarning):
        try:
            dataset = rleval.read_dataset(source)
        except rleval.InputError as error:
            assert str(error)  # noqa: PT017
            return
    assert 0 < sum(map(len, dataset.with_unfinished)) <= most_steps
    assert np.isfinite(dataset.episodes["return"]).all()
    assert dataset.digest


def damaged(content):
    """The content with a few stretches replaced."""

    def applied(edits):
        result = content
        for place, length, new in edits:
            result = result[:place] + new + result[place + length :]
        return result

    pieces = st.binary(max_size=3) | st.sampled_from([b",", b"\n", b'"', b";", b"-", b"[", b"e999", b"\r"])
    return st.lists(
        st.tuples(st.integers(0, len(content)), st.integers(0, 9), pieces), min_size=1, max_size=3
    ).map(applied)


TABLE = {
    "episode": ["a", "a"],
    "step": [0, 1],
    "obs_device": ["tv", "phone"],
    "obs_age": [1.5, 2.5],
    "action": [0, 1],
    "reward": [1.0, 2.0],
    "action_prob": [0.5, 0.5],
    "done": [False, True],
}
ROLES = st.sampled_from(
    [*TABLE, "obs", "next_obs_age", "action_mask", "action_logp", "truncated", "info", "info.a"]
)
CELLS = junk | st.sampled_from(["", "1", "true", "[1]", "[]", "{}", "1e999", "1,5", 1e308])


@given(damaged(pd.DataFrame(TABLE).to_csv(index=False).encode()))
def test_any_csv(folder, content):
    (folder / "log.csv").write_bytes(content)
    check(folder / "log.csv", 2)


@given(st.dictionaries(ROLES, st.lists(CELLS, min_size=2, max_size=2), min_size=1, max_size=2))
def test_any_cells_of_json_lines_or_a_frame(folder, changes):
    columns = TABLE | changes
    rows = [{name: cells[row] for name, cells in columns.items()} for row in range(2)]
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    check(folder / "log.jsonl", 2)
    check(pd.DataFrame(rows, dtype=object).infer_objects(), 2)


@given(damaged(b'#{"t_start": 1}\nr,l,t\n1.5,10,0.1\n2.5,20,0.2\n'))
def test_any_monitor_file(folder, content):
    (folder / "monitor.csv").write_bytes(content)
    with warnings.catch_warnings(action="ignore"), suppress(rleval.InputError):
        assert np.isfinite(monitor.read([folder / "monitor.csv"])["return"]).all()


@given(damaged(pickle.dumps(np.ones((2, 1), np.float32), 4)) | damaged(pickle.dumps(np.ones((2, 1)), 5)))
def test_any_pickle_in_a_compressed_column(folder, content):
    (folder / "log.json").write_text(line([1, 2], obs=base64.b64encode(lz4.frame.compress(content)).decode()))
    check(folder / "log.json", 2)


STATE = msgpack.unpackb(episode_row())
SMALL = junk.filter(lambda value: len(repr(value)) < 19)
BUFFERS = st.fixed_dictionaries({"data": st.lists(SMALL, max_size=2), "lookback": st.integers(-1, 1)})


@given(
    damaged(episode_row())
    | st.dictionaries(st.sampled_from(list(STATE)), SMALL | BUFFERS, max_size=2).map(
        lambda new: episode_row(**new)
    )
)
def test_any_episode_in_msgpack(folder, cell):
    pq.write_table(pa.table({"item": [cell]}), folder / "episodes.parquet")
    check(folder / "episodes.parquet", 2)


STEPS = {
    "eps_id": ["a", "a"],
    "obs": [pack(np.zeros(1))] * 2,
    "new_obs": [[0.0], [1.0]],
    "actions": [0, 1],
    "rewards": [1.0, 2.0],
    "terminateds": [False, True],
    "action_logp": [-1.0, -1.0],
}
KINDS = [st.integers(-2, 2), st.floats(), st.booleans(), st.text(max_size=2), st.binary(max_size=2)]
KINDS += [st.lists(st.floats(), max_size=2), st.fixed_dictionaries({"a": st.integers(0, 1)})]
COLUMNS = st.one_of(st.lists(kind | st.none(), min_size=2, max_size=2) for kind in KINDS)


@given(st.sampled_from([STEPS, TABLE]), st.data())
def test_any_columns_of_a_parquet_file(folder, clean, data):
    names = st.sampled_from([*clean, "module_id", "action_dist_inputs", "info"])
    pq.write_table(
        pa.table(clean | data.draw(st.dictionaries(names, COLUMNS, max_size=2))), folder / "log.parquet"
    )
    check(folder / "log.parquet", 2)


def nested(depth):
    return '{"a": ' * depth + "1" + "}" * depth


@pytest.mark.parametrize("depth", [102, 100_000])
def test_infos_that_are_too_deep_are_refused_with_their_line(tmp_path, depth):
    (tmp_path / "log.json").write_text(line([1], infos=["deep"]).replace('"deep"', nested(depth)))
    (tmp_path / "log.jsonl").write_text(f'{{"action": 0, "reward": 1, "info": {nested(depth)}}}\n')
    for name in ("log.json", "log.jsonl"):
        with pytest.raises(rleval.InputError, match=r"(line|row) 1: .*nested"):
            rleval.read_dataset(tmp_path / name)


UNDER_A_CAP = """
import resource, sys
import rleval.config, rleval.datasets

used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 800 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        (rleval.load_config if path.endswith(".yaml") else rleval.read_dataset)(path)
    except rleval.InputError as error:
        print(error)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps the address space as Linux does")
def test_what_is_past_a_limit_is_refused_in_less_memory_than_it_would_take(tmp_path):
    for name in ("output-long.json", "long.csv", "long.jsonl"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(8 * limits.LINE_BYTES)
    with lz4.frame.open(tmp_path / "zeros", "wb") as file:
        for _ in range(2 * limits.COLUMN_BYTES // 2**24):
            file.write(bytes(2**24))
    (tmp_path / "column.json").write_text(
        line([1], obs=base64.b64encode((tmp_path / "zeros").read_bytes()).decode())
    )
    repeated = [np.zeros(2**20)]
    for _ in range(40):
        repeated = [repeated] * 2
    (tmp_path / "repeats.json").write_text(line([1], obs=pack(repeated)))
    aliases = "".join(f"a{level + 1}: &a{level + 1} [*a{level}, *a{level}]\n" for level in range(40))
    (tmp_path / "aliases.yaml").write_text("a0: &a0 1\n" + aliases)
    with (tmp_path / "large.yaml").open("wb") as file:
        file.truncate(2**31)
    write_repeated_text(tmp_path / "text.parquet", 10_000, 10**6)
    expected = {
        "text.parquet": "the column note expands to more than",
        "output-long.json": "line 1: a line may have at most",
        "long.csv": "line 1: a line may have at most",
        "long.jsonl": "line 1: a line may have at most",
        "column.json": "line 1: a compressed column cannot be read: it expands to more than",
        "repeats.json": "line 1: a compressed column cannot be read: it expands to more than",
        "aliases.yaml": "with its aliases expanded",
        "large.yaml": "a config may have at most",
    }
    printed = subprocess.check_output([sys.executable, "-c", UNDER_A_CAP, *expected], cwd=tmp_path, text=True)
    for found, message in zip(printed.splitlines(), expected.values(), strict=True):
        assert message in found


def test_a_parquet_column_past_the_limit_is_refused_before_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COLUMN_BYTES", 1000)
    pd.DataFrame({"action": np.zeros(1001), "reward": 0}).to_parquet(tmp_path / "log.parquet")
    with pytest.raises(rleval.InputError, match="the column action expands to more than 1,000 bytes"):
        rleval.read_dataset(tmp_path / "log.parquet")


def write_repeated_text(path, rows, size, nest=lambda texts: texts):
    """The text is stored once, and the file does not ask to be read as a dictionary."""
    texts = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), ["x" * size])
    table = pa.table({"action": np.zeros(rows, int), "reward": np.zeros(rows), "note": nest(texts)})
    pq.write_table(table, path, compression="zstd", store_schema=False)


@pytest.mark.parametrize(
    "nest",
    [
        lambda texts: texts,
        lambda texts: pa.StructArray.from_arrays([texts], ["text"]),
        lambda texts: pa.ListArray.from_arrays(range(101), texts),
        lambda texts: pa.MapArray.from_arrays(range(101), ["key"] * 100, texts),
    ],
    ids=["plain", "struct", "list", "map"],
)
def test_repeated_text_counts_towards_the_limit_as_expanded(nest, tmp_path, monkeypatch):
    write_repeated_text(tmp_path / "log.parquet", 100, 50, nest)
    monkeypatch.setattr(limits, "COLUMN_BYTES", 5000)
    assert len(rleval.read_dataset(tmp_path / "log.parquet")) == 100
    monkeypatch.setattr(limits, "COLUMN_BYTES", 4999)
    with pytest.raises(rleval.InputError, match=r"the column note\S* expands to more than 4,999 bytes"):
        rleval.read_dataset(tmp_path / "log.parquet")


def test_a_categorical_column_is_not_expanded(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "COLUMN_BYTES", 4999)
    log = pd.DataFrame({"action": 0, "reward": 0, "note": pd.Categorical(["x" * 50] * 100)})
    log.to_parquet(tmp_path / "log.parquet")
    assert len(rleval.read_dataset(tmp_path / "log.parquet")) == 100
