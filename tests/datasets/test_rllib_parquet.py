import base64
import io
import pickle
import shutil
import subprocess
import sys
import zlib

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gymnasium.spaces import Box, Discrete
from toys import DATA, reference

import rleval
from rleval.datasets.fitting import fitted

LOGS = DATA / "rllib_parquet"


@pytest.mark.parametrize("name", sorted(path.name for path in LOGS.iterdir()))
def test_reads_what_ray_reads(name, tmp_path):
    expected, found = reference(f"rllib_parquet/{name}/expected.json"), rleval.read_dataset(LOGS / name)
    for dataset in (found, rleval.read_dataset(found.save(tmp_path / "d"))):
        assert list(dataset.episodes["return"]) == pytest.approx(expected["returns"])
        assert [episode.id for episode in dataset] == expected["episode_ids"]
        assert dataset.episodes["truncated"].sum() == expected["truncated"]
        assert sum(map(len, dataset.with_unfinished)) == expected["steps"]
        assert dataset.fragments == expected["incomplete_episodes"]
        assert dataset[0].observations[0].tolist() == expected["first_observation"]
        assert dataset[0].action_logp[0] == pytest.approx(expected["first_action_logp"])


@pytest.mark.slow
def test_ray_is_not_imported():
    code = "import sys, rleval; rleval.read_dataset(sys.argv[1]); print('ray' in sys.modules)"
    assert (
        subprocess.check_output([sys.executable, "-c", code, LOGS / "tabular_repeated"]).strip() == b"False"
    )


def test_each_step_has_the_info_that_it_returned():
    episode = rleval.read_dataset(LOGS / "episodes_cartpole_infos")[0]
    assert episode.reset_info["reset_only"] == 7
    assert [info["last_action"] for info in episode.infos] == episode.actions.tolist()
    assert episode.infos[-1]["end_reason"] == "terminated"


def test_actions_are_put_into_the_units_that_the_env_got():
    received = reference("rllib_parquet/tabular_pendulum_plain/expected.json")[
        "first_20_actions_received_by_env"
    ]
    dataset = fitted(rleval.read_dataset(LOGS / "tabular_pendulum_plain"), None, Box(-2, 2, (1,)))
    assert dataset[0].actions[:20].clip(-2, 2) == pytest.approx(np.array(received))


def steps(folder, run, episode, observations, ends=False, block=0, **columns):
    count = len(observations) - 1
    table = {
        "eps_id": [episode] * count,
        "obs": observations[:-1],
        "new_obs": observations[1:],
        "actions": [0] * count,
        "rewards": [1.0] * count,
        "terminateds": [False] * (count - 1) + [ends],
    }
    path = folder / "env" / f"run-000001-{run:05d}" / f"write{run}_{block:06d}-0.parquet"
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table | columns), path)
    return path


def test_equal_steps_of_an_env_that_stands_still_are_not_repeats(tmp_path):
    steps(tmp_path, 1, "a", [0, 0, 0])
    steps(tmp_path, 2, "a", [0, 0, 0])
    steps(tmp_path, 3, "a", [0, 0], ends=True)
    assert list(rleval.read_dataset(tmp_path).episodes["return"]) == [5]


def test_an_episode_with_rows_missing_is_no_episode(tmp_path):
    steps(tmp_path, 1, "a", [0, 1, 2])
    steps(tmp_path, 2, "a", [4, 5], ends=True)
    dataset = rleval.read_dataset(tmp_path)
    assert (len(dataset), dataset.fragments) == (0, 2)


def test_a_part_of_the_output_does_not_pass_off_an_episodes_end_as_the_whole(tmp_path):
    lengths = reference("rllib_parquet/tabular_cartpole/expected.json")
    by_id = dict(zip(lengths["episode_ids"], lengths["lengths"], strict=True))
    folder = shutil.copytree(LOGS / "tabular_cartpole", tmp_path / "log")
    first, second = sorted(folder.glob("*/run-*"))
    min(first.iterdir()).unlink()
    for part in (folder, second):
        with pytest.warns(rleval.RlevalWarning, match="are not among the files"):
            dataset = rleval.read_dataset(part)
        assert len(dataset) > 5
        assert all(len(episode) == by_id[episode.id] for episode in dataset)


def test_a_multi_agent_log_is_read_for_one_module(tmp_path):
    agents = {"agent_id": ["x", "y"], "module_id": ["left", "right"], "terminateds": [True, True]}
    steps(tmp_path, 1, "a", [0, 0, 0], rewards=[1.0, 2.0], **agents)
    with pytest.raises(rleval.InputError, match="`policy_id`: left, right"):
        rleval.read_dataset(tmp_path)
    assert list(rleval.read_dataset(tmp_path, policy_id="right").episodes["return"]) == [2]


def test_agents_that_share_a_module_are_read_apart(tmp_path):
    agents = {"agent_id": ["x", "y"], "module_id": ["both", "both"], "terminateds": [True, True]}
    steps(tmp_path, 1, "a", [0, 0, 0], rewards=[1.0, 2.0], **agents)
    assert [rleval.read_dataset(tmp_path, agent=name)[0].total_reward for name in "xy"] == [1, 2]
    assert rleval.audit(tmp_path)["check"].tolist() == ["one_agent"]


def test_dict_observations_and_images_whose_shape_is_pickled(tmp_path):
    notes = {
        "ARROW:extension:name": "ray.data.arrow_tensor_v2",
        "ARROW:extension:metadata": pickle.dumps((2, 2), 0),
    }
    kind = pa.struct([pa.field("image", pa.large_list(pa.uint8()), metadata=notes), ("room", pa.int64())])
    cells = pa.array([{"image": [1, 2, 3, 4], "room": 5}, {"image": [5, 6, 7, 8], "room": 6}], kind)
    steps(tmp_path, 1, "a", cells, ends=True)
    observed = rleval.read_dataset(tmp_path)[0].observations
    assert (observed["image"][1].tolist(), observed["room"].tolist()) == ([[5, 6], [7, 8]], [5, 6])


def packed_bound(value):
    content = io.BytesIO()
    np.save(content, np.array([value], np.float32))
    return base64.b64encode(zlib.compress(content.getvalue())).decode()


def episode_row(**changes):
    def buffer(*data):
        return {"data": list(data), "lookback": 0}

    state = {
        "id_": "a",
        "t_started": 0,
        "observations": buffer(0, 1),
        "actions": buffer([0.5]),
        "rewards": buffer(3.0),
        "infos": buffer({}, {}),
        "is_terminated": True,
        "is_truncated": False,
        "extra_model_outputs": {"action_logp": buffer(-1.0)},
        "_observation_space": {"space": "discrete", "n": 2},
        "_action_space": {"space": "box", "low": packed_bound(0), "high": packed_bound(10), "dtype": "<f4"},
    }
    return msgpack.packb(state | changes)


def read_rows(folder, *rows):
    pq.write_table(pa.table({"item": list(rows)}), folder / "log.parquet")
    return rleval.read_dataset(folder / "log.parquet")


def test_episodes_bring_their_spaces(tmp_path):
    dataset = read_rows(tmp_path, episode_row())
    assert (dataset.observation_space, dataset.action_space) == (Discrete(2), Box(0, 10, (1,)))
    assert (dataset[0].actions.tolist(), dataset[0].action_logp[0]) == (
        [[7.5]],
        pytest.approx(-1 - np.log(5)),
    )


def test_a_pickle_in_an_episode_is_not_opened(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "made").mkdir, ()

    thing = {
        b"nd": True,
        b"kind": b"O",
        b"type": [["", "|O"]],
        b"shape": [1],
        b"data": pickle.dumps(MakesFolder()),
    }
    dataset = read_rows(tmp_path, episode_row(infos={"data": [{}, {"thing": thing}], "lookback": 0}))
    assert dataset[0].infos[0]["thing"].type_name == "ndarray"
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (episode_row(id_="b")[:-5], "row 1: it is not an episode in msgpack"),
        (episode_row(id_="b", rewards={"data": [float("nan")], "lookback": 0}), "row 1: 'rewards' holds NaN"),
        (episode_row(rewards={"data": [4.0], "lookback": 0}), "row 1: step 0 of episode a is also in"),
        (episode_row(id_="b", _observation_space={"space": "discrete", "n": 3}), "row 1: its spaces differ"),
    ],
    ids=range(4),
)
def test_damage_is_named_with_its_row(tmp_path, row, message):
    with pytest.raises(rleval.InputError, match=message):
        read_rows(tmp_path, episode_row(), row)


@pytest.mark.parametrize("size", [0, 300])
def test_a_file_that_is_cut_off_is_named(tmp_path, size):
    steps(tmp_path, 1, "a", [0, 1], ends=True)
    cut = steps(tmp_path, 2, "b", [0, 1], ends=True)
    cut.write_bytes(cut.read_bytes()[:size])
    with pytest.raises(rleval.InputError, match=f"{cut.name} is cut off"):
        rleval.read_dataset(tmp_path)


def test_tuple_observations_that_ray_pickled(tmp_path):
    path = steps(tmp_path, 1, "a", [pickle.dumps((np.int64(t), np.full(2, t))) for t in range(3)], ends=True)
    table, notes = pq.read_table(path), {"ARROW:extension:name": "ray.data.arrow_pickled_object"}
    notes["ARROW:extension:metadata"] = ""
    fields = [
        each.with_type(pa.large_binary()).with_metadata(notes) if "obs" in each.name else each
        for each in table.schema
    ]
    pq.write_table(table.cast(pa.schema(fields)), path)
    room, place = rleval.read_dataset(tmp_path)[0].observations
    assert (room.tolist(), place[2].tolist()) == ([0, 1, 2], [2, 2])
