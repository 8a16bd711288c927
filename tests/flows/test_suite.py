"""Whole runs of suites."""

import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
from scipy import stats
from suites import PAYS, suite_of, write_runs
from toys import ROOT
from zoos import agent, vector_env, write_run

import rleval
from rleval.cli.suite_plan import plan_suite
from rleval.results import CheckpointsFailedError, RegressedError

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")]

GATE = {"candidate": "new", "baseline": "old"}
NEW, OLD = [7, 7.5, 8], [2, 2.5, 3.5]


def states(result):
    return {row.name: row.state for row in result.suite.runs}


def played(result):
    return [name for name, state in states(result).items() if state == "played"]


def test_methods_are_judged_and_later_nights_play_only_what_is_new(pipeline, store, tmp_path):
    write_runs(tmp_path, {"new": {"a": NEW, "b": NEW}, "old": {"a": OLD, "b": OLD}})
    tasks = {"a": {"id": PAYS, "normalize": [0, 10]}, "b": {"id": PAYS, "normalize": [2, 4]}}
    config = suite_of(tmp_path, suite=tasks, gate=GATE | {"statistic": "mean"})
    first = pipeline(config)
    assert (first.outcome, len(played(first))) == ("better", 12)
    gain = (sum(NEW) - sum(OLD)) / 3 * (1 / 10 + 1 / 2) / 2
    assert first.suite.comparison.difference == pytest.approx(gain)
    cell = next(each for each in first.suite.table if (each.method, each.task) == ("old", "b"))
    assert (cell.low, cell.high) == pytest.approx(stats.ttest_1samp(OLD, 0).confidence_interval(), rel=0.05)
    recorded = store().get_run(first.run_id).data
    assert (recorded.tags["outcome"], recorded.metrics["gate/difference"]) == ("better", pytest.approx(gain))
    child = store().get_run(first.suite.runs[0].run_id).data
    assert (child.tags["method"], child.tags["run"], child.metrics["online/return"]) == ("new", "1", 7)
    table = pd.read_csv(Path(first.report).with_name("scores.csv"))
    assert table.groupby("method")["score"].sum().to_dict() == {"new": 2 * sum(NEW), "old": 2 * sum(OLD)}

    with pytest.raises(RegressedError) as stopped:
        pipeline(config | {"gate": {"candidate": "old", "baseline": "new"}})
    assert not played(stopped.value.result)

    write_runs(tmp_path, {"new": {"a": [7, 9, 8, 6], "b": [*NEW, 6]}})
    plan, _ = plan_suite(rleval.load_config(config), None)
    assert [(each["kept"], each["to_play"]) for each in plan["tasks"]] == [(5, 2), (6, 1)]
    later = pipeline(config)
    assert played(later) == ["new/a/2", "new/a/4", "new/b/4"]
    assert later.suite.table[0].value == 7.5

    tasks["b"]["kwargs"] = {"rewards": [0, 0]}
    longer = pipeline(config)
    assert {name.split("/")[1] for name in played(longer)} == {"b"}
    assert longer.suite.table[-1].value == pytest.approx(2 * sum(OLD) / 3)


def test_a_method_cannot_win_by_losing_a_run(pipeline, store, tmp_path):
    write_runs(tmp_path, {"new": {"a": [*NEW, "diverged"]}, "old": {"a": [*OLD, 3]}})
    config = suite_of(tmp_path, suite={"a": PAYS}, gate=GATE)
    for state, setting in (("failed", "warn"), ("missing", "fail")):
        with pytest.raises(CheckpointsFailedError, match=f"new/a/4 .*{state}") as failed:
            pipeline(config | {"missing_runs": setting})
        result = failed.value.result
        run, page = store().get_run(result.run_id), Path(result.report).read_text()
        assert (result.outcome, run.info.status, run.data.tags[f"suite.{state}"]) == (
            None,
            "FAILED",
            "new/a/4",
        )
        assert "outcome" not in run.data.tags
        assert "new/a/4" in page
        assert f"1 {state})" in page
        (tmp_path / "runs/new/a/seed_4/model.txt").unlink(missing_ok=True)
    lenient = pipeline(config | {"missing_runs": "warn"})
    assert lenient.outcome == "inconclusive"  # It is not better if that run was as bad as the worst.
    assert "without new/a/4" in lenient.gate.reason


def test_workers_play_several_runs_at_once(pipeline, tmp_path):
    write_runs(tmp_path, {"new": {"a": [1, 2, "diverged", 4, 5]}})
    (folder := tmp_path / "met").mkdir()
    task = {"id": "suites:Meeting", "kwargs": {"folder": str(folder)}}
    config = suite_of(tmp_path, suite={"a": task}, execution={"workers": 2, "retries": 0})
    for expected in (4, 0):  # The files that the env writes are no change to it.
        with pytest.raises(CheckpointsFailedError) as failed:
            pipeline(config)
        result = failed.value.result
        assert {row.run: row.score for row in result.suite.runs if row.counts} == {
            "1": 1,
            "2": 2,
            "4": 4,
            "5": 5,
        }
        assert len(played(result)) == expected


def test_runs_played_at_once_keep_their_own_weights_though_the_loader_has_one_network(pipeline, tmp_path):
    write_runs(tmp_path, {"new": {"a": [1, 2, 3, 4]}})
    config = suite_of(tmp_path, suite={"a": PAYS}, execution={"workers": 2, "block_size": 1})
    config["policies"][0]["loader"] = "suites:load_into_one"
    config["evaluate"]["duration"] = 12
    assert [row.score for row in pipeline(config).suite.runs] == [1, 2, 3, 4]


def test_a_zoo_folder_gives_what_its_agents_earn(pipeline, tmp_path):
    folders = {
        (name, env): write_run(tmp_path / name, env, agent(vector_env(env), seed=seed))
        for seed, (name, env) in enumerate(
            [("a2c", "CartPole-v1"), ("a2c", "Pendulum-v1"), ("<b>", "CartPole-v1")]
        )
    }
    result = pipeline({"name": "zoo", "policies": [str(tmp_path)], "evaluate": {"duration": 3}})
    assert {(each.method, each.task): each.value for each in result.suite.table} == {
        key: rleval.evaluate(rleval.load_policy(folder), duration=3).summary.loc["return", "mean"]
        for key, folder in folders.items()
    }
    assert "<b>" not in Path(result.report).read_text()


def test_one_policy_plays_every_task_and_again_when_the_envs_data_changes(pipeline, tmp_path):
    (data := tmp_path / "map.txt").write_text("one")
    tasks = {
        name: {"id": "toys:PaysAction", "kwargs": {"rewards": [0] * steps}}
        for name, steps in (("s", 2), ("l", 5))
    }
    tasks["l"]["kwargs"]["reset_info"] = {"map": str(data)}
    config = suite_of(tmp_path, suite=tasks, policies=[{"source": "toys:always_one", "output": "actions"}])
    assert [each.value for each in pipeline(config).suite.table] == [2, 5]
    data.write_text("another")
    assert played(pipeline(config)) == ["toys:always_one/l"]


def test_the_command_goes_on_after_a_kill(cli, write_config, tmp_path):
    write_runs(tmp_path, {"new": {"a": OLD}, "old": {"a": NEW}})
    path = write_config(**suite_of(tmp_path, suite={"a": "suites:Fatal"}, gate=GATE))
    assert cli("run", path, KILLED_BY="7.5").returncode == -9
    done = cli("run", path, "--resume", "--json", "--junit", tmp_path / "cases.xml")
    result = json.loads(done.stdout)
    assert (done.returncode, result["outcome"]) == (3, "regressed")
    assert [row["state"] for row in result["suite"]["runs"]] == ["kept"] * 4 + ["played"] * 2
    assert result["suite"]["comparison"]["n"] == 3
    assert "new is worse than old" in ElementTree.parse(tmp_path / "cases.xml").find(".//failure").text


def test_the_example_draws_learning_curves(pipeline, tmp_path):
    folder = shutil.copytree(ROOT / "examples/two_searches", tmp_path / "example")
    for each in folder.glob("runs/*/*/seed_[345]"):
        shutil.rmtree(each)
    result = pipeline(rleval.load_config(folder / "rleval.yaml", ["evaluate.duration=2"]))
    verdict = result.suite.comparison
    assert list(verdict.curves.loc["cem"].index) == [12, 48, 96]
    assert verdict.curves.loc[("cem", 96), "value"] == pytest.approx(verdict.candidate)
