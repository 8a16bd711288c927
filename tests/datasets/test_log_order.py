"""Times, next observations and motion show the order of rows, and do not upset a log that is in order."""

import made_logs
import numpy as np
import pandas as pd
import pytest
from made_logs import ENDS, ROWS, TIME
from test_log_checks import chain, failed, quietly

import rleval


def walk(episodes=40, steps=25):
    """Each action pushes the speed, which moves the place."""
    rng = np.random.default_rng(0)
    action = rng.integers(0, 2, (episodes, steps))
    speed = np.cumsum(np.hstack([rng.normal(0, 0.1, (episodes, 1)), 0.2 * action - 0.1]), axis=1)
    seen = np.stack([speed, 0.02 * np.cumsum(speed, axis=1)], axis=-1)
    return pd.DataFrame(
        {
            "obs": list(seen[:, :-1].reshape(-1, 2)),
            "next_obs": list(seen[:, 1:].reshape(-1, 2)),
            "action": action.ravel(),
            "reward": 1.0,
            "truncated": np.arange(action.size) % steps == steps - 1,
        }
    )


@quietly
@pytest.mark.parametrize("direction", [1, -1])
def test_the_logs_of_two_workers_are_not_mixed_by_their_times(direction):
    one = chain(100).drop(columns="next_obs").assign(timestamp=np.arange(300.0))
    table = pd.concat([one[:-1], one.assign(timestamp=one["timestamp"] + 0.5)])[::direction]
    log = rleval.read_dataset(table)
    assert [each.observations[:-1].tolist() for each in log] == [[0, 1, 2]] * 198
    assert failed(table)[TIME].endswith("count as unfinished. Corrected.")


def test_times_alone_do_not_sort_rows_with_no_ids():
    table = made_logs.shuffled(chain().assign(timestamp=np.arange(1800) * 0.7))
    assert failed(table)[TIME].endswith("Corrected.")
    assert "Only a bandit's" in failed(table.drop(columns="next_obs"))[TIME]


@pytest.mark.parametrize("dropped", [[], ["terminated"]])
def test_a_clock_that_is_set_back_costs_one_episode(dropped):
    rows = np.arange(90)
    table = chain(30).assign(episode=rows // 3, timestamp=rows - 3600 * (rows >= 50))
    with pytest.warns(rleval.RlevalWarning, match="A clock was set back"):
        log = rleval.read_dataset(table.drop(columns=["next_obs", *dropped]))
    assert [each.observations[:-1].tolist() for each in log] == [[0, 1, 2]] * 29


@pytest.mark.parametrize(
    ("seen", "following"),
    [
        ("obs", "next_observation"),
        ("obs", "new_obs"),
        ("obs", "next_state"),
        ("x", "next_x"),
        ("x", "x_next"),
    ],
)
@pytest.mark.parametrize("as_list", [False, True])
def test_next_observations_under_another_name(seen, following, as_list):
    table = chain(50).drop(columns="terminated").rename(columns={"obs": seen, "next_obs": following})
    with pytest.warns(rleval.RlevalWarning, match="jump after every 3 steps"):
        assert len(rleval.read_dataset(table, columns={"obs": [seen] if as_list else seen})) == 50


@pytest.mark.parametrize("cells", [None, "home", 0.5, [[1, 2]] * 150])
def test_a_column_that_only_sounds_like_the_next_observation_is_passed_over(cells):
    table = chain(50).drop(columns="next_obs").assign(next_state=cells)
    with pytest.warns(rleval.RlevalWarning, match="'next_state' is not taken for the next observation"):
        assert len(rleval.read_dataset(table)) == 50
    assert len(rleval.read_dataset(table.assign(state=cells))) == 50


def test_rows_that_follow_each_other_though_many_steps_change_nothing():
    table = pd.DataFrame({"obs": np.arange(300) // 3, "next_obs": np.arange(1, 301) // 3})
    assert "no column says where episodes end" in failed(table.assign(action=0, reward=0))[ENDS]


def test_repeated_rows_are_not_envs_that_take_turns():
    table = chain(90)
    assert "No estimate is trusted" in failed(table.loc[table.index.repeat(3)])[ROWS]
    turns = table.iloc[np.arange(270).reshape(3, 90).T.ravel()]
    assert failed(turns)[ROWS].endswith("taken apart. Corrected.")


@pytest.mark.parametrize("column", ["obs", "next_obs"])
@pytest.mark.parametrize("rounded", [lambda cell: cell.round(3), lambda cell: cell.astype(np.float16)])
def test_only_one_of_the_observations_is_rounded(column, rounded):
    table = walk()
    table[column] = table[column].map(rounded)
    assert not failed(table)
    assert "Rows are missing" in failed(table.drop(range(5, 1000, 50)))[ROWS]


def test_steered_observations_are_not_a_bandits_though_drifting_ones_are():
    table = walk().drop(columns=["next_obs", "truncated"])
    assert "Each action decides" in failed(table)[ENDS]
    assert not failed(table.assign(action=np.random.default_rng(1).integers(0, 2, 1000)))
    assert not failed(table.assign(action=[int(cell[0] > 0) for cell in table["obs"]]))
    assert not failed(table.sort_values("action", kind="stable"))
