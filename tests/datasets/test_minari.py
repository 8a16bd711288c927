import json
import shutil
import sys

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from toys import DATA, Scripted, fixed, reference

import rleval
from rleval.spaces import trees

minari = pytest.importorskip("minari")

LOGS = DATA / "minari"
FORMATS = pytest.mark.parametrize("data_format", ["hdf5", "arrow"])


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("name", sorted(path.name for path in LOGS.iterdir()))
def test_reads_what_minari_reads(name, tmp_path):
    expected, found = reference(f"minari/{name}/expected.json"), rleval.read_dataset(LOGS / name)
    for dataset in (found, rleval.read_dataset(found.save(tmp_path / "d"))):
        assert list(dataset.episodes["return"]) == pytest.approx(expected["returns"])
        assert list(dataset.episodes["length"]) == expected["lengths"]
        assert dataset.episodes["terminated"].sum() == expected["terminated"]
        assert list(dataset.episodes["seed"]) == expected["reset_seeds"]
        assert dataset.observation_space.contains(trees.take(dataset[0].observations, 0))


@FORMATS
def test_each_step_has_the_info_that_it_returned(data_format):
    angles = reference("minari/cartpole_infos_hdf5-v0/expected.json")["first_episode_infos"]["pole"]["angle"]
    dataset = rleval.read_dataset(LOGS / f"cartpole_infos_{data_format}-v0/data")
    episode = dataset[0]
    assert [info["pole"]["angle"] for info in (episode.reset_info, *episode.infos)] == angles
    assert [info["last_action"] for info in episode.infos] == episode.actions.tolist()
    assert dataset.origin.max_episode_steps == 50


def test_the_env_that_a_dataset_names_is_never_imported(tmp_path, monkeypatch):
    (tmp_path / "named_env.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    folder = shutil.copytree(LOGS / "pendulum_hdf5-v0", tmp_path / "log")
    metadata = json.loads((folder / "data/metadata.json").read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | {"entry_point": "named_env:Env"})
    (folder / "data/metadata.json").write_text(json.dumps(metadata))
    assert len(rleval.read_dataset(folder)) == 4
    del metadata["action_space"]
    (folder / "data/metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(rleval.InputError, match="does not run the env"):
        rleval.read_dataset(folder)
    assert "named_env" not in sys.modules


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("pendulum_hdf5-v0", "main_data.hdf5", "episode 0 cannot be read"),
        ("pendulum_hdf5-v0", "metadata.json", "metadata.json cannot be read"),
        ("cartpole_dict_arrow-v0", "3/part-0.arrow", "3/part-0.arrow"),
    ],
)
def test_a_file_that_is_cut_off_is_named(tmp_path, name, file, message):
    cut = shutil.copytree(LOGS / name, tmp_path / "log") / "data" / file
    cut.write_bytes(cut.read_bytes()[:500])
    with pytest.raises(rleval.InputError, match=message):
        rleval.read_dataset(tmp_path / "log")


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(rleval.InputError, match=r"pip install .*\[minari\]"):
        rleval.read_dataset(LOGS / "pendulum_hdf5-v0")


@FORMATS
def test_minari_loads_an_export_and_recovers_its_env(root, data_format):
    played = rleval.collect(fixed([0.3, 0.7]), "CartPole-v1", duration=3, max_episode_steps=12)
    rleval.export_minari(played, root / "pole-v2", data_format=data_format)
    loaded = minari.load_dataset("pole-v2")
    assert (loaded.total_episodes, loaded.total_steps, loaded.spec.version) == (3, played.steps, 2)
    assert loaded.recover_environment().spec.max_episode_steps == 12
    for mine, theirs in zip(played, loaded.iterate_episodes(), strict=True):
        assert np.array_equal(mine.observations, theirs.observations)
        assert (mine.actions.tolist(), mine.rewards.tolist()) == (
            theirs.actions.tolist(),
            theirs.rewards.tolist(),
        )
        assert theirs.truncations.tolist() == [False] * (len(mine) - 1) + [mine.truncated]
    back = rleval.read_dataset(root / "pole-v2")
    assert back.digest == played.digest


@FORMATS
def test_infos_that_only_some_steps_have_are_filled_and_come_back_absent(root, data_format):
    infos = [{"cost": 1, "at": {"xy": np.array([1.0, 2.0])}, "odd": 1}, {"end": "goal", "odd": "one"}]
    played = rleval.collect(fixed([0.5, 0.5]), lambda: Scripted([1, 2], infos), duration=2)
    with pytest.warns(rleval.RlevalWarning, match="cannot hold the infos under 'odd'"):
        rleval.export_minari(played, root / "odd-v0", data_format=data_format)
    assert np.array_equal(minari.load_dataset("odd-v0")[1].infos["cost"], [np.nan, 1, np.nan], equal_nan=True)
    first, last = rleval.read_dataset(root / "odd-v0")[1].infos
    assert (list(first), list(first["at"]["xy"]), last) in [
        (keys, [1, 2], {"end": "goal"}) for keys in (["cost", "at"], ["at", "cost"])
    ]


@FORMATS
def test_nested_observations_and_images_are_exported_without_loss(root, data_format):
    space = Dict(
        {"view": Box(0, 255, (32, 32, 3), np.uint8), "more": Tuple([Discrete(3), Box(0, 1, (2,))])}, seed=0
    )
    observed = trees.stack([space.sample() for _ in range(3)])
    episode = rleval.Episode(observations=observed, actions=[0, 1], rewards=[1, 2], terminated=True)
    dataset = rleval.Dataset([episode], observation_space=space, action_space=Discrete(2))
    rleval.export_minari(dataset, root / "views-v0", data_format=data_format)
    loaded = minari.load_dataset("views-v0")[0].observations
    assert np.array_equal(loaded["view"], observed["view"])
    assert np.array_equal(loaded["more"][1], observed["more"][1])


def test_masks_and_wrapped_rewards_that_only_some_episodes_have_survive_an_export(root):
    step = {"observations": np.zeros((2, 1)), "actions": [1], "rewards": [5.0], "terminated": True}
    marked = rleval.Episode(**step, action_masks=[[0, 1]], wrapped_rewards=[1.0])
    rleval.export_minari(rleval.Dataset([marked, rleval.Episode(**step)]), root / "some-v0")
    back = rleval.read_dataset(root / "some-v0")
    assert [each.action_masks.tolist() for each in back] == [[[False, True]], [[True, True]]]
    assert list(back.episodes["wrapped_return"]) == [1, 5]


def test_a_tables_categories_survive_an_export(root):
    table = pd.DataFrame({"obs_device": ["tv", "phone"], "action": ["b", "a"], "reward": [1, 2]})
    with pytest.warns(rleval.RlevalWarning, match="last observation"):
        rleval.export_minari(table, root / "shop-v0")
    back = rleval.read_dataset(root / "shop-v0")
    assert back.action_space.names[back[0].actions[0]] == "b"
    assert not back.origin.final_observations


@pytest.mark.slow
def test_the_command_exports_an_rllib_log_in_the_envs_units(cli, root):
    log = DATA / "rllib_parquet/tabular_pendulum_plain"
    with pytest.raises(rleval.InputError, match="Give `env`"):
        rleval.export_minari(log, root / "swing-v0")
    assert cli("export", log, "swing-v0", "--env", "Pendulum-v1").returncode == 0
    loaded = minari.load_dataset("swing-v0")
    assert loaded.action_space == gymnasium.make("Pendulum-v1").action_space
    received = reference("rllib_parquet/tabular_pendulum_plain/expected.json")[
        "first_20_actions_received_by_env"
    ]
    assert loaded[0].actions[:20] == pytest.approx(np.array(received))
    assert rleval.read_dataset(root / "swing-v0")[0].actions[0, 0] == pytest.approx(2 * -1.5640461444854736)
