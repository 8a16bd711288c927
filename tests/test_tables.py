import pandas as pd
import pytest

import rleval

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
        "\n".join(CLEAN.splitlines()[place] for place in (0, 2, 3, 1)),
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
