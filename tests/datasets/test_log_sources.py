"""Folders, globs, lists of paths, earlier runs and monitor files."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from toys import DATA, Scripted, fixed, reference

import rleval
from rleval.cli.compare import show_comparison
from rleval.cli.inspect import show_dataset

COIN = fixed([0.5, 0.5])


def write(path, **columns):
    pd.DataFrame({"action": 0} | columns).to_csv(path, index=False)
    return path


def returns(source, **options):
    return list(rleval.read_dataset(source, **options).episodes["return"])


def test_an_episode_is_joined_across_files_in_the_order_of_their_numbers(tmp_path):
    first = write(tmp_path / "part-2.csv", episode=["a", "a", "b"], reward=[1, 2, 5], done=[0, 0, 1])
    last = write(tmp_path / "part-10.csv", Done=[1], Episode=["a"], reward=[3])
    (tmp_path / "notes.json").write_text('{"returns": [6, 5]}')
    for source in (tmp_path, tmp_path / "*", [first, last], [tmp_path, first]):
        assert returns(source) == [6, 5]


@pytest.mark.parametrize("order", [{"step": [0, 1]}, {"done": [0, 1]}])
def test_files_that_each_number_their_own_episodes(tmp_path, order):
    write(tmp_path / "monday.csv", episode=0, reward=[1, 2], **order)
    write(tmp_path / "tuesday.csv", episode=0, reward=[3, 4], **order)
    assert returns(tmp_path) == [3, 7]


def test_where_the_files_do_not_show_whether_an_episode_goes_on_a_warning_says_so(tmp_path):
    write(tmp_path / "1.csv", episode=0, reward=[1, 2])
    write(tmp_path / "2.csv", episode=0, reward=[3])
    with pytest.warns(rleval.RlevalWarning, match="taken to go on from an earlier file"):
        assert returns(tmp_path) == [6]


def test_an_error_names_the_file_and_its_own_row(tmp_path):
    write(tmp_path / "1.csv", reward=[1, 2], action_prob=0.5)
    write(tmp_path / "2.csv", reward=[3], action_prob=-1)
    with pytest.raises(rleval.InputError, match=r"2\.csv, row 2: action_prob is -1"):
        rleval.read_dataset(tmp_path)


def test_a_copy_and_a_file_that_is_not_read_are_named(tmp_path):
    pd.read_csv(write(tmp_path / "log.csv", reward=[1, 2])).to_parquet(tmp_path / "log.parquet")
    with pytest.warns(rleval.RlevalWarning, match="hold the same rows"):
        rleval.read_dataset(tmp_path)
    (tmp_path / "log.parquet").rename(tmp_path / "more.csv.gz")
    with pytest.warns(rleval.RlevalWarning, match=r"not read: \['more.csv.gz'\]"):
        assert returns(tmp_path) == [1, 2]


def test_logs_of_several_formats_keep_each_others_caveats(tmp_path):
    own = rleval.collect(COIN, "CartPole-v1", duration=2)
    logs = ["rllib_json/cartpole_dqn", "rllib_parquet/episodes_repeated"]
    with pytest.warns(rleval.RlevalWarning, match="cannot be right"):
        dataset = rleval.read_dataset([own.save(tmp_path / "own"), *(DATA / log for log in logs)])
    expected = [value for log in logs for value in reference(f"{log}/expected.json")["returns"]]
    assert list(dataset.episodes["return"]) == [*own.episodes["return"], *expected]
    assert (dataset.fragments, dataset.origin.final_infos, dataset.origin.behaviour) == (2, False, None)
    with pytest.warns(rleval.RlevalWarning, match="cannot be right"):
        assert not rleval.estimate(COIN, dataset, estimators=["wis", "wpdis"])["trusted"].any()


def test_logs_whose_spaces_differ_are_refused(tmp_path):
    own = rleval.collect(COIN, Scripted, duration=1).save(tmp_path / "own")
    pairs = [
        (own, DATA / "rllib_parquet/episodes_repeated"),
        (DATA / "rllib_parquet/episodes_repeated", DATA / "rllib_json/pendulum"),
        (DATA / "rllib_parquet/tabular_cartpole", DATA / "rllib_json/pendulum"),
        (write(tmp_path / "a.csv", reward=[1], obs_age=3), write(tmp_path / "b.csv", reward=[2], obs_size=3)),
        (
            write(tmp_path / "c.csv", reward=[1], obs=["[1, 2, 3]"], action="[0.5]"),
            DATA / "rllib_json/pendulum",
        ),
    ]
    for pair in pairs:
        with pytest.raises(rleval.InputError, match="cannot be joined"):
            rleval.read_dataset(pair)


def test_joined_logs_share_one_set_of_categories(tmp_path):
    for name, actions in (("one", ["b", "c"]), ("two", ["a", "b"])):
        rleval.read_dataset(pd.DataFrame({"action": actions, "reward": 1})).save(tmp_path / name)
    dataset = rleval.read_dataset(tmp_path)
    assert [dataset.action_space.names[episode.actions[0]] for episode in dataset] == list("bcab")


def test_a_glob_of_any_depth_reads_each_log_once(tmp_path):
    for name, probs in (("left", [1, 0]), ("right", [0, 1])):
        rleval.collect(fixed(probs), Scripted, duration=2, seed=len(name)).save(tmp_path / "nights" / name)
    dataset = rleval.read_dataset(tmp_path / "**" / "*")
    assert (len(dataset), dataset.origin.doubts) == (4, ())


def test_an_episode_in_two_saved_datasets_counts_once(tmp_path):
    shutil.copytree(rleval.collect(COIN, Scripted, duration=3).save(tmp_path / "one"), tmp_path / "two")
    with pytest.warns(rleval.RlevalWarning, match="3 episodes are in more than one"):
        assert len(rleval.read_dataset(tmp_path / "*")) == 3


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*was trained on")
def test_a_run_trains_on_a_list_of_tables_and_a_later_one_estimates_from_its_dataset(
    pipeline, write_config, tmp_path
):
    """`small` pays on a phone and `large` on a desktop, so the best policy earns 1 and a coin 0.5."""
    device, size = np.tile(["phone", "phone", "desktop", "desktop"], 50), np.tile(["small", "large"], 100)
    paid = (device == "phone") == (size == "small")
    for name, rows in (("a.csv", slice(120)), ("b.csv", slice(120, None))):
        write(tmp_path / name, obs_device=device[rows], action=size[rows], reward=paid[rows], action_prob=0.5)
    train = {"algorithm": "offline_dqn", "timesteps": 300, "checkpoints": 1, "dataset": ["a.csv", "b.csv"]}
    order = {"action": ["small", "large"], "obs_device": ["phone", "desktop"]}
    ope = {"dataset": {"path": "b.csv", "categories": order}, "mode": "greedy", "estimators": ["wis"]}
    first = pipeline(write_config(name="shop", train=train, ope=ope))
    assert first.checkpoints[0].ope["wis"]["value"] == pytest.approx(1)
    kept = f"runs:/{first.run_id}/datasets"
    assert rleval.measure(f"{kept}/train").summary.loc["return", ["mean", "n"]].tolist() == [0.5, 200]
    train["dataset"], ope["dataset"] = f"{kept}/ope", f"{kept}/train"
    later = pipeline(write_config(name="shop", train=train, ope=ope))
    assert later.checkpoints[0].ope["wis"]["value"] == pytest.approx(1)


@pytest.mark.slow
def test_the_dataset_of_an_earlier_run(tmp_path):
    from rleval.stages.storing import store_dataset
    from rleval.tracking.record import Record

    record, played = Record.start("earlier", None, {}), rleval.collect(COIN, Scripted, duration=3)
    record.dataset(store_dataset(played, tmp_path / "collected", writer=None), "collected")
    for path in ("", "/datasets/collected"):
        assert rleval.read_dataset(f"runs:/{record.run_id}{path}").digest == played.digest
    with pytest.raises(rleval.InputError, match="Name one of: datasets/collected"):
        rleval.read_dataset(f"runs:/{record.run_id}/datasets/ope")
    with pytest.raises(rleval.InputError, match="There is no run 'gone'"):
        rleval.read_dataset("runs:/gone/datasets/ope")
    record.end("FINISHED")


MONITOR = '#{"t_start": 1.5, "env_id": null}\nr,l,t,is_success\n1.5,10,0.1,True\n2.5,20,0.2,False\n'


@pytest.mark.parametrize(
    "text",
    [MONITOR, "\ufeff" + MONITOR.replace(",", ";").replace(".", ",").upper(), MONITOR.partition("\n")[2]],
    ids=["clean", "from a spreadsheet", "no comment"],
)
def test_inspect_pools_a_folder_of_monitor_files(tmp_path, capsys, text):
    (tmp_path / "0.csv").write_text(text, encoding="utf-8")
    (tmp_path / "1.monitor.csv").write_text(MONITOR.replace("2.5", "6.5") + "7.")
    with pytest.warns(rleval.RlevalWarning, match="row 5 is cut off"):
        show_dataset([str(tmp_path)], "auto", [], None, as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert (found["episodes"], found["steps"]) == (4, 60)
    assert [found["metrics"][name]["mean"] for name in ("return", "is_success")] == [3, 0.5]
    with pytest.raises(rleval.InputError, match="but no steps"):
        rleval.read_dataset(tmp_path)


def test_compare_takes_a_monitor_file_beside_a_table_with_other_names(tmp_path, capsys):
    (tmp_path / "monitor.csv").write_text(MONITOR)
    paths = map(str, (tmp_path / "monitor.csv", write(tmp_path / "log.csv", click=[0, 1])))
    show_comparison(tuple(paths), None, ["reward=click"], None, True, metric="return", paired=False)
    assert json.loads(capsys.readouterr().out)["difference"] == 2 - 0.5


def test_inspect_lists_a_tables_categories(tmp_path, capsys):
    log = write(tmp_path / "log.csv", click=[0, 1], device=["tv", "phone"], action=["b", "a"])
    show_dataset([str(log)], "auto", ["reward=click", "obs=device"], None, as_json=True)
    assert json.loads(capsys.readouterr().out)["categories"] == {
        "device": ["phone", "tv"],
        "action": ["a", "b"],
    }


def test_like_episodes_of_one_vector_env_all_count_when_logs_are_joined(tmp_path):
    """The sub-envs of a round share a seed, and may play alike by chance."""

    def saved(name, seed, rewards):
        episodes = [
            rleval.Episode(observations=np.zeros(2), actions=[0], rewards=[each], terminated=True, seed=seed)
            for each in rewards
        ]
        return rleval.Dataset(episodes).save(tmp_path / name)

    monday, tuesday = saved("monday", 1, [0, 0, 0, 8]), saved("tuesday", 2, [0, 0, 0, 8])
    assert np.mean(returns([monday, tuesday])) == 2
    with pytest.warns(rleval.RlevalWarning, match="4 episodes are in more than one"):
        assert returns([monday, saved("copy", 1, [0, 0, 0, 8])]) == [0, 0, 0, 8]
