import base64
import json
import pickle
import warnings
from contextlib import suppress

import lz4.frame
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from toys import DATA, fixed, reference

import rleval
from rleval.datasets.fitting import fitted
from rleval.datasets.formats.rllib import packed


def pack(value, protocol=5):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


def line(rewards, episode=1, start=0, ends=True, **columns):
    steps = len(rewards)
    batch = {
        "type": "SampleBatch",
        "eps_id": [episode] * steps,
        "t": list(range(start, start + steps)),
        "obs": [[0.0]] * steps,
        "actions": [0] * steps,
        "rewards": rewards,
        "terminateds": [False] * (steps - 1) + [ends],
    }
    return json.dumps(batch | columns) + "\n"


@pytest.fixture
def read(tmp_path):
    def read_text(text):
        (tmp_path / "log.json").write_text(text)
        return rleval.read_dataset(tmp_path / "log.json", format="rllib_json")

    return read_text


@pytest.mark.parametrize(
    "folder",
    [
        "oracle",
        *(
            f"rllib_json/{name}"
            for name in ("cartpole_infos", "cartpole_vector_multifile", "pendulum", "samplebatch_lines")
        ),
    ],
)
def test_reads_what_rllib_reads(folder, tmp_path):
    expected, found = reference(f"{folder}/expected.json"), rleval.read_dataset(DATA / folder)
    for dataset in (found, rleval.read_dataset(found.save(tmp_path / "d"))):
        assert list(dataset.episodes["return"]) == pytest.approx(expected["returns"])
        assert list(dataset.episodes["length"]) == expected["lengths"]
        assert [episode.id for episode in dataset] == expected["episode_ids"]
        assert dataset.episodes[["terminated", "truncated"]].sum().tolist() == [
            expected["terminated"],
            expected["truncated"],
        ]
        assert dataset.fragments == expected["incomplete_episodes"]
        assert dataset[0].observations[0].tolist() == expected["first_observation"]
        assert dataset[0].action_logp[0] == pytest.approx(expected["first_action_logp"], abs=1e-6)


def test_infos_go_back_to_the_step_that_returned_them():
    for episode in rleval.read_dataset(DATA / "rllib_json/cartpole_infos"):
        assert episode.reset_info["reset_only"] == 7
        assert [info["last_action"] for info in episode.infos[:-1]] == episode.actions[:-1].tolist()
        assert episode.infos[-1] == {}


def test_a_multi_agent_log_is_read_for_one_policy():
    expected = reference("rllib_json/multi_agent/expected.json")["policies"]
    with pytest.raises(rleval.InputError, match=f"`policy_id`: .*{next(iter(expected))}"):
        rleval.read_dataset(DATA / "rllib_json/multi_agent")
    for name, facts in expected.items():
        dataset = rleval.read_dataset(DATA / "rllib_json/multi_agent", policy_id=name)
        assert list(dataset.episodes["return"]) == facts["returns"]


def test_an_episode_is_joined_across_files_in_the_order_of_their_numbers(tmp_path):
    (tmp_path / "part-2.json").write_text(
        line([1, 2], episode=2**60, ends=False) + line([5], episode=2**60 + 1)
    )
    (tmp_path / "part-10.json").write_text(line([3], episode=2**60, start=2))
    assert list(rleval.read_dataset(tmp_path).episodes["return"]) == [6, 5]


def test_an_episode_with_a_gap_or_no_start_is_no_episode(read):
    dataset = read(
        line([1], ends=False) + line([3], start=2) + line([4], episode=2, start=5) + line([7], episode=3)
    )
    assert (list(dataset.episodes["return"]), dataset.fragments) == ([7], 3)


def test_a_last_line_that_is_cut_off_costs_that_line(read):
    with pytest.warns(rleval.RlevalWarning, match="line 2 is cut off"):
        assert len(read(line([1]) + line([2], episode=2)[:-20])) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no steps"),
        (line([1]) + "{oops\n" + line([1], episode=2), "line 2: expected a whole JSON batch"),
        (line([1, 2], actions=[0]), "line 1: 'actions' has 1 rows"),
        (line([float("nan")]), "line 1: 'rewards' holds NaN"),
        (line([1]) + line([2]), "line 2: step 0 of episode 1 is also in"),
        (line([1], action_prob=[-0.7]), "line 1: action_prob is -0.7"),
        (line([1], obs="AAAA"), "line 1: a compressed column cannot be read"),
    ],
    ids=range(7),
)
def test_damage_is_named_with_its_line(read, text, message):
    with pytest.raises(rleval.InputError, match=message):
        read(text)


def test_a_pickle_builds_arrays_of_numbers_and_nothing_else(read, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return (tmp_path / "made").mkdir, ()

    for column in (MakesFolder(), np.array([{}], dtype=object)):
        with pytest.raises(rleval.InputError, match="numbers"):
            read(line([1], obs=pack(column)))
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize("order", "CF")
def test_compressed_columns_of_any_pickle_protocol(protocol, order):
    array = np.arange(600_000, dtype=np.float32).reshape((-1, 3), order=order)
    assert np.array_equal(packed.unpack(pack(array, protocol)), array)


def test_a_compressed_column_whose_axes_were_swapped():
    images = np.arange(24).reshape(2, 3, 4).transpose(0, 2, 1)
    assert np.array_equal(packed.unpack(pack(images, 5)), images)


junk = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "action_mask", "0"]), inner)
    ),
    max_leaves=5,
)
names = st.sampled_from(
    [
        "obs",
        "new_obs",
        "actions",
        "rewards",
        "t",
        "eps_id",
        "agent_index",
        "infos",
        "terminateds",
        "action_prob",
        "action_logp",
        "policy_batches",
    ]
)


@given(st.dictionaries(names, junk | st.lists(junk, min_size=2, max_size=2), min_size=1, max_size=2))
def test_any_line_gives_a_dataset_or_a_clear_error(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "fuzzed.json"
    path.write_text(json.dumps(json.loads(line([1, 2])) | changes))
    with suppress(rleval.InputError), warnings.catch_warnings(action="ignore"):
        assert sum(map(len, rleval.read_dataset(path).with_unfinished)) <= 2


def test_flat_and_one_hot_observations_are_put_into_the_envs_space(read):
    space = Dict({"a": Box(-9, 9, (2,)), "b": Discrete(3, start=1)})
    dataset = fitted(read(line([1], obs=[[4, 5, 0, 0, 1]])), space, None)
    assert (dataset[0].observations["a"][0].tolist(), dataset[0].observations["b"][0]) == ([4, 5], 3)


def test_continuous_actions_are_put_into_the_envs_units(read):
    """A draw of 1.2 from N(0, 1) in units of [-1, 1] is 2.4 from N(0, 2) for Pendulum, before clipping."""
    dataset = read(line([1], obs=[[0, 0, 0]], actions=[[1.2]], action_logp=[stats.norm.logpdf(1.2)]))
    with pytest.warns(rleval.RlevalWarning, match="assumed to be in units"):
        table = rleval.estimate(fixed(([1.0], [2.0]), "gaussian"), dataset, env="Pendulum-v1")
    assert table.loc["is", "value"] == pytest.approx(stats.norm(1, 2).pdf(2.4) / stats.norm(0, 2).pdf(2.4))


def test_certainty_that_the_logged_q_values_contradict_is_doubted(read):
    with pytest.warns(rleval.RlevalWarning, match="cannot be right: .* of 600 actions have probability 1"):
        assert rleval.read_dataset(DATA / "rllib_json/cartpole_dqn").origin.doubts
    assert not read(line([1], action_prob=[1.0], action_dist_inputs=[[2.0, 1.0]])).origin.doubts


def test_any_column_may_be_compressed(read):
    infos = np.array([{}, {"cost": np.float32(0.5), "xy": np.ones(2), "end": "goal"}], object)
    ids, flags = np.array([2**60 + 1] * 2), np.array([False, True])
    episode = read(line([1, 2], infos=pack(infos), eps_id=pack(ids), terminateds=pack(flags)))[0]
    assert (episode.id, episode.infos[0]["cost"], episode.infos[0]["xy"].tolist()) == (
        str(2**60 + 1),
        0.5,
        [1, 1],
    )


def test_a_new_file_with_only_a_cut_off_line_costs_that_line(tmp_path):
    (tmp_path / "output-0.json").write_text(line([1]))
    (tmp_path / "output-1.json").write_text(line([2], episode=2)[:30])
    with pytest.warns(rleval.RlevalWarning, match="output-1.json, line 1 is cut off"):
        assert len(rleval.read_dataset(tmp_path)) == 1
