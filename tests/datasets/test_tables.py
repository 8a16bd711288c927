import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete

import rleval
from rleval.datasets.fitting import fitted

CLEAN = """episode,step,obs_0,obs_1,action,reward,action_prob,terminated,info.cost
a,0,0.5,1,0,1.5,0.25,false,2
a,1,0.5,2,1,2.25,0.75,true,
b,0,0.5,3,1,5,0.5,true,4
"""


@pytest.fixture
def read(tmp_path):
    def read_text(text, **options):
        (tmp_path / "log.csv").write_text(text, encoding="utf-8", newline="")
        return rleval.read_dataset(tmp_path / "log.csv", **options)

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace("info.", "info@").replace(".", ",").replace("@", "."),
        "\ufeffNightly log,,\r\n\r\n" + CLEAN.replace("\n", "\r\n\r\n") + ",,,,,,,,\r\n",
        CLEAN.replace("true", "TRUE")
        .replace("info.cost", "INFO.COST")
        .replace("reward,action_prob", "Reward, Action Prob"),
        "".join(CLEAN.splitlines(keepends=True)[place] for place in (0, 2, 3, 1)),
    ],
    ids=["clean", "tabs", "decimal commas", "title and empty rows", "letter case", "shuffled"],
)
def test_a_table_as_people_save_it(read, text):
    dataset = read(text)
    assert list(dataset.episodes["return"]) == [3.75, 5]
    assert dataset[0].observations[:2].tolist() == [[0.5, 1], [0.5, 2]]
    assert dataset[0].infos == [{"cost": 2}, {}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("2.25", "much"), "row 3: reward is 'much'"),
        (CLEAN.replace("2.25", ""), "row 3: reward is empty"),
        (CLEAN.replace("0.75", "-0.75"), "row 3: action_prob is -0.75"),
        (CLEAN.replace("a,1", "a,2"), "row 3: in episode a, step 2 follows 0"),
        (CLEAN.replace("false", "true"), "row 2: episode a ends here"),
        (CLEAN.replace("episode,", "episode_id,"), "is 'episode_id' the episode column"),
        (CLEAN.replace(",action,", ",actoin,"), "no column 'action'. Did you mean 'actoin'"),
        (CLEAN[:-12] + "\n", "row 4: 6 cells"),
        ("action;reward\n0;1,250\n", "may mark decimals or thousands"),
        ("", "no header"),
    ],
    ids=range(10),
)
def test_what_is_wrong_or_ambiguous_is_named(read, text, message):
    with pytest.raises(rleval.InputError, match=message):
        read(text)


def test_with_no_ids_the_flags_end_episodes():
    dataset = rleval.read_dataset(
        pd.DataFrame({"action": 0, "reward": [1, 2, 3, 4, 2], "done": [0, 1, 0, 1, 0]})
    )
    assert (list(dataset.episodes["return"]), dataset.fragments) == ([3, 7], 1)


def test_with_neither_ids_nor_flags_each_row_is_an_episode_and_columns_may_have_other_names(tmp_path):
    pd.DataFrame({"item": [0, 1], "click": [0, 1], "age": [30, 40]}).to_parquet(tmp_path / "log.parquet")
    dataset = rleval.read_dataset(
        tmp_path / "log.parquet", columns={"action": "item", "reward": "click", "obs": ["age"]}
    )
    assert (list(dataset.episodes["return"]), dataset[1].observations[0].tolist()) == ([0, 1], [40])


def test_a_table_with_no_observations_can_be_saved(tmp_path):
    dataset = rleval.read_dataset(pd.DataFrame({"action": [0, 1], "reward": [1, 2]}))
    assert list(rleval.read_dataset(dataset.save(tmp_path / "d")).episodes["return"]) == [1, 2]


def test_a_last_row_that_is_cut_off_costs_that_row(read):
    for cut in (CLEAN[:-12], CLEAN + 'c,0,0.5,3,1,5,0.5,true,"4'):
        with pytest.warns(rleval.RlevalWarning, match="is cut off"):
            assert read(cut).episodes["return"][0] == 3.75


def test_no_cut_of_the_last_row_passes_in_silence(read):
    whole = "action,reward\n0,7\n1,125.5\n"
    for end in range(whole.index("1,") + 1, len(whole)):
        with pytest.warns(rleval.RlevalWarning, match="row 3 .*cut off"):
            found = list(read(whole[:end]).episodes["return"])
        assert found == [7, *map(float, whole[:end].partition("\n1,")[2].split())]


@pytest.mark.parametrize("text", ["done\n0,125,1", "click\n0,125,TRUE", 'note\n0,125,"a, b"'])
def test_a_last_row_that_is_plainly_whole_needs_no_line_break(read, text):
    assert list(read("action,reward," + text).episodes["return"]) == [125]


@pytest.mark.parametrize(
    ("name", "text", "returns"),
    [
        ("log.csv", "episode;action;reward\na;0;1\nb;0;2,5\na;0", [2.5]),
        ("log.csv", "episode,action,reward\na,0,1\nb,0,2\nc,0", [1, 2]),
        ("log.csv", "episode,action,reward\na,0,1\nb,0,2\nb", [1]),
        (
            "log.jsonl",
            "".join(f'{{"episode": {n}, "action": 0, "reward": {n}}}\n' for n in (1, 2)) + '{"ep',
            [1],
        ),
    ],
)
def test_with_no_flags_an_episode_that_lost_a_row_is_not_complete(tmp_path, name, text, returns):
    (tmp_path / name).write_text(text)
    with pytest.warns(rleval.RlevalWarning, match="cut off"):
        dataset = rleval.read_dataset(tmp_path / name)
    assert (list(dataset.episodes["return"]), dataset.fragments) == (returns, 2 - len(returns))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("action;reward\n0;1.250\n0;750\n", "row 2: the point in '1.250' may mark"),
        ("episode,action,reward\n1.23457E+17,0,1\n", "row 2: episode .* was rounded"),
        ("action,reward\ntensor(0),1\ntensor(1),1\n", "row 2: action is 'tensor"),
        ("obs_0,obs_next_0,action,reward\n1,2,0,1\n", "'obs_next_0' part of the next observation"),
    ],
)
def test_a_table_that_would_be_misread_is_refused(read, text, message):
    with pytest.raises(rleval.InputError, match=message):
        read(text)


def test_cells_as_pandas_and_databases_leave_them(read):
    table = pd.DataFrame(
        {"episode": ["1", "1.0"], "obs": [np.array([0.5, -1e-9])] * 2, "action": 0, "reward": 2}
    )
    [episode] = read(table.to_csv())
    assert episode.observations[1].tolist() == [0.5, -1e-9]
    table = pd.DataFrame({"action": ["b", "a"]}).convert_dtypes(dtype_backend="pyarrow")
    dataset = rleval.read_dataset(table.assign(reward=Decimal("1.5")))
    assert (dataset.action_space.names, list(dataset.episodes["return"])) == (("a", "b"), [1.5, 1.5])


def test_an_open_quote_does_not_swallow_the_rows_below(read):
    with pytest.raises(rleval.InputError, match=r"row 2: .* quotes closed"):
        read(CLEAN.replace("false,2", 'false,"2'))


RECORDS = [
    {
        "episode": 2**60,
        "step": 1,
        "obs": {"xy": [3, 4], "room": 1},
        "action": 1,
        "reward": 2,
        "info": {"at": {"x": 1}},
    },
    {"episode": 2**60 + 1, "step": 0, "obs": {"xy": [5, 6], "room": 0}, "action": 0, "reward": 5, "info": {}},
    {
        "episode": 2**60,
        "step": 0,
        "obs": {"xy": [1, 2], "room": 0},
        "action": 0,
        "reward": 1,
        "info": {"cost": 3},
    },
]


@pytest.mark.parametrize("kind", ["log.jsonl", "log.json", "log.parquet", "DataFrame"])
def test_nested_records_in_any_order(tmp_path, kind):
    source = pd.DataFrame(RECORDS).set_index(["episode", "step"]) if kind == "DataFrame" else tmp_path / kind
    if kind == "log.parquet":
        pd.DataFrame(RECORDS).to_parquet(source)
    elif kind != "DataFrame":
        source.write_text("".join(json.dumps(record) + "\n" for record in RECORDS))
    dataset = fitted(rleval.read_dataset(source), Dict({"room": Discrete(2), "xy": Box(0, 9, (2,))}), None)
    assert list(dataset.episodes["return"]) == [3, 5]
    assert dataset[0].observations["xy"][:2].tolist() == [[1, 2], [3, 4]]
    assert dataset[0].infos == [{"cost": 3}, {"at": {"x": 1}}]


def test_lists_that_pandas_wrote_into_cells(read):
    table = pd.DataFrame({"obs": [[1.5, 2], [3, 4]], "action": [[0.5], [0.25]], "reward": [1, 2]})
    episode = read(table.to_csv())[1]
    assert (episode.observations[0].tolist(), episode.actions.tolist()) == ([3, 4], [[0.25]])


def test_a_table_split_into_folders_by_episode(tmp_path):
    table = pd.DataFrame({"episode": [0, 0, 1], "action": 0, "reward": [1, 2, 5]})
    table.to_parquet(tmp_path / "log", partition_cols=["episode"])
    assert list(rleval.read_dataset(tmp_path / "log").episodes["return"]) == [3, 5]


def test_a_bare_done_is_noted():
    table = pd.DataFrame({"action": [0], "reward": 1, "done": True})
    assert rleval.read_dataset(table).origin.bare_done
    assert not rleval.read_dataset(table.assign(truncated=False)).origin.bare_done


def test_a_row_that_happens_to_be_in_another_log_too_is_another_episode():
    def fingerprints(actions):
        return {
            each.fingerprint for each in rleval.read_dataset(pd.DataFrame({"action": actions, "reward": 0}))
        }

    assert not fingerprints([0, 1, 1]) & fingerprints([1, 1, 1])
    assert fingerprints([0, 1]) < fingerprints([0, 1, 1])


def test_start_flags_alone_do_not_make_each_row_an_episode(read):
    with pytest.raises(rleval.InputError, match="only 'episode_start' tells the episodes apart"):
        read("episode_start,action,reward\n1,0,1\n0,0,1\n")


def test_the_columns_of_a_dicts_key_go_by_their_numbers():
    table = pd.DataFrame({"action": [0], "reward": 0} | {f"obs_xy_{place}": place for place in range(11)})
    dataset = rleval.read_dataset(table.sort_index(axis=1))  # It puts obs_xy_10 before obs_xy_2.
    seen = fitted(dataset, Dict({"xy": Box(0, 10, (11,))}), None)[0].observations
    assert seen["xy"][0].tolist() == list(range(11))


@pytest.mark.parametrize("value", [0.5, 256, -1])
def test_observations_that_the_spaces_type_cannot_hold_are_refused(value):
    dataset = rleval.read_dataset(pd.DataFrame({"obs": [value], "action": 0, "reward": 0}))
    with pytest.raises(rleval.InputError, match="cannot hold"):
        fitted(dataset, Box(0, 255, (1,), np.uint8), None)
