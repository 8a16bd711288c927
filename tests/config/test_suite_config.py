"""The settings of a suite, and which training runs they stand for."""

import tempfile
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from suites import PAYS, suite_of, write_runs
from toy_games import TIC_TAC_TOE, even
from zoos import write_run

import rleval
from rleval.cli.rehearsal import rehearse
from rleval.config.form import form_overrides
from rleval.results import SuiteRun
from rleval.runtime import notices
from rleval.stages.storing import metric_rows
from rleval.stages.suite_roster import roster
from rleval.stages.suite_scores import scored

GATE = {"candidate": "new", "baseline": "old"}


@pytest.fixture
def runs(tmp_path):
    write_runs(tmp_path, {method: {task: [1, 2, 3] for task in "ab"} for method in ("new", "old")})
    return tmp_path


def found(config):
    with notices.gather() as warnings:
        listed = roster(rleval.load_config(config))
    finals = [each.row.name for each in listed.plays if each.row.is_final]
    return finals, {row.name: (row.state, row.reason) for row in listed.gaps}, " ".join(warnings)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"env": "CartPole-v1"}, "env: `suite` stands in place"),
        ({"train": {"algorithm": "ppo"}}, "train: this is for a config with one `env`"),
        ({"evaluate": False}, "there is nothing to do"),
        ({"agents": {"play": ["a"]}}, "agents: a suite has no seats or opponents"),
        ({"policies": [{"agents": {"a": "runs/{run}.zip"}}]}, "policies.0.agents: .*one member of a team"),
        ({"ope": None}, "ope: this is for"),
        ({"evaluate": {"video": True}}, "evaluate.video: "),
        ({"evaluate": {"variants": {"x": {}}}}, "evaluate.variants: in a suite, make each variant a task"),
        ({"evaluate": {"env": {"id": "CartPole-v1"}}}, "evaluate.env.id: "),
        ({"gate": GATE | {"promote": True}}, "gate.promote: "),
        ({"gate": GATE | {"max_episodes": 9}}, "gate.max_episodes: "),
        ({"gate": GATE | {"guards": [{"metric": "return"}]}}, "gate.guards: "),
        ({"gate": GATE | {"statistic": {"cvar": 0.1}}}, "gate.statistic: over training runs"),
        ({"gate": GATE | {"metric": "retrun"}}, "gate.metric: .*Did you mean 'return'"),
        ({"gate": {"candidate": "new"}}, "gate.baseline: .*required"),
        ({"gate": {"candidate": "new", "baseline": "new"}}, "the same method"),
        ({"gate": {"candidate": "nwe", "baseline": "old"}}, "gate.candidate: .*Did you mean 'new'"),
        ({"suite": {"a": {"id": PAYS, "normalize": [1, 1]}}}, "suite.a.normalize: .*must be below"),
        ({"suite": {"a": {"id": PAYS, "normalize": [0, 1]}, "b": PAYS}}, "suite.b.normalize: give every"),
        ({"suite": {"a": "CartPol-v1"}}, "suite.a.id: "),
        ({"suite": {"c": PAYS}}, "no model for any task.*There are runs on a, b"),
        (
            {"suite": False, "env": PAYS, "evaluate": {}},
            "policies.0: a pattern of training runs needs `suite`",
        ),
        ({"suite": False, "env": PAYS, "gate": GATE}, "gate.candidate: this names a method of a suite"),
        ({"policies": ["runs/{method}/{seed}.zip"]}, "'seed' is not allowed"),
        ({"policies": ["absent/{method}/{run}.zip"]}, "matches no file"),
    ],
)
def test_what_a_suite_cannot_honour_is_refused_by_name(runs, changes, words):
    with pytest.raises(rleval.InputError, match=words):
        found(suite_of(runs, **changes))


def test_the_resolved_config_loads_again(runs):
    config = rleval.load_config(suite_of(runs, gate=GATE, missing_runs="warn"))
    assert config.gate.statistic == "iqm"
    assert rleval.load_config(yaml.safe_load(config.to_yaml())).resolved() == config.resolved()
    changed = rleval.load_config(suite_of(runs), ["suite.a.max_episode_steps=7"]).suite["a"]
    assert (changed.id, changed.max_episode_steps) == (PAYS, 7)


def test_the_form_changes_a_suite_that_states_no_evaluate(runs, write_config):
    path = write_config(**{key: part for key, part in suite_of(runs, gate=GATE).items() if key != "evaluate"})
    one = str(runs / "runs/new/a/seed_1/model.txt")
    config = rleval.load_config(path, form_overrides(str(path), {"duration": 7, "policy": one}, {}))
    assert (config.evaluate.duration, config.gate) == (7, None)
    assert found(config)[0] == ["model/a", "model/b"]


def test_a_check_plays_each_method_on_each_task(runs):
    assert "suite.b: old: old/b/3 took 2 steps" in rehearse(rleval.load_config(suite_of(runs)), "suite.yaml")
    (runs / "runs/new/b/seed_3/model.txt").write_text("diverged")
    with pytest.raises(rleval.ConfigError, match=r"suite\.b: new: .*diverged"):
        rehearse(rleval.load_config(suite_of(runs)), "suite.yaml")


def test_a_run_is_missing_whether_or_not_it_has_left_a_folder(runs):
    (runs / "runs/new/a/seed_1/model.txt").unlink()
    (runs / "runs/old/b/seed_2").rename(runs / "elsewhere")
    (runs / "runs/new/b").rename(runs / "runs/new/c")
    finals, gaps, warnings = found(suite_of(runs))
    assert len(finals) == 12 - 1 - 1 - 3
    assert sorted(gaps) == ["new/a/1", "new/b", "old/b/2"]
    assert "seed_1 holds no model.txt" in gaps["new/a/1"][1]
    assert "Runs on c are left out" in warnings


def test_a_seed_that_is_gone_from_every_task_is_warned_of(tmp_path):
    write_runs(tmp_path, {"new": {"a": [1, 2], "b": [1, 2]}, "old": {"a": [1, 2, 3], "b": [1, 2, 3]}})
    _, gaps, warnings = found(suite_of(tmp_path))
    assert not gaps
    assert "new has no run 3 on any task" in warnings


def test_runs_with_names_of_their_own_are_counted(runs):
    for number, folder in enumerate(sorted(runs.glob("runs/*/*/*"))):
        folder.rename(folder.with_name(f"seed_x{number}") if number else runs / "elsewhere")
    assert found(suite_of(runs))[1] == {
        "new/a": ("missing", "the method has 3 runs on another task, but 2 here.")
    }


def test_a_wildcard_does_not_pass_several_runs_off_as_one(runs):
    finals, gaps, _ = found(suite_of(runs, "runs/{method}/{task}/*/model.txt"))
    assert not finals
    assert {state for state, _ in gaps.values()} == {"failed"}
    assert "several models" in gaps["new/a"][1]


def test_the_last_step_stands_for_a_run_unless_it_is_far_behind(tmp_path):
    for run, steps in {1: [20, 100], 2: [20, 95], 3: [20]}.items():
        for step in steps:
            (tmp_path / f"new_lr_a_{run}-{step}.txt").write_text("1")
    config = suite_of(tmp_path, "{method}_{task}_{run}-{step}.txt", suite={"a": PAYS})
    finals, gaps, _ = found(config)
    assert finals == ["new_lr/a/1 at 100", "new_lr/a/2 at 95"]
    assert "unfinished" in gaps["new_lr/a/3"][1]
    config["policies"][0]["select"] = "latest"
    assert [each.row.step for each in roster(rleval.load_config(config)).plays] == [100, 95, 20]


def test_methods_share_episodes_and_runs_do_not(runs):
    seeds = {
        each.row.name: each.config.seed for each in roster(rleval.load_config(suite_of(runs, seed=5))).plays
    }
    assert all(seeds[name] == seeds[name.replace("new", "old")] for name in seeds)
    assert seeds["new/a/1"] == 5
    assert len({seeds[f"new/{each}"] for each in ("a/1", "a/2", "a/3", "b/2", "b/3")}) == 5


NAMES = st.text("ab1_-.[]* é", min_size=1, max_size=4).filter(lambda name: name[0] != "." and name.strip())


@settings(max_examples=25)
@given(st.sets(st.tuples(NAMES, st.sampled_from("ab"), NAMES), min_size=1, max_size=6))
def test_each_file_is_found_under_its_own_names(written):
    with tempfile.TemporaryDirectory() as folder:
        for method, task, run in written:
            (place := Path(folder, "runs", method, task, f"seed_{run}")).mkdir(parents=True)
            (place / "model.txt").write_text("1")
        with notices.gather():
            plays = roster(rleval.load_config(suite_of(Path(folder)))).plays
    assert sorted(each.row.identity for each in plays) == sorted(written)


class Empty:
    def save(self, path):
        path.touch()


def test_a_zoo_log_folder_says_which_methods_tasks_and_runs_there_are(tmp_path):
    write_run(tmp_path / "ppo", "CartPole-v1", Empty())
    write_run(tmp_path / "ppo", "Pendulum-v1", Empty())
    write_run(tmp_path / "ppo", "Pendulum-v1", Empty(), args={"env_kwargs": {"g": 3}}, number=2)
    write_run(tmp_path / "dqn", "CartPole-v1", Empty())
    (write_run(tmp_path / "dqn", "CartPole-v1", Empty(), number=2) / "CartPole-v1.zip").unlink()
    config = {"policies": [str(tmp_path)]}
    finals, gaps, _ = found(config)
    assert finals == ["dqn/CartPole-v1/1", "ppo/CartPole-v1/1", "ppo/Pendulum-v1/1", "ppo/Pendulum-v1 g=3/2"]
    assert list(gaps) == ["dqn/CartPole-v1/2"]
    assert roster(rleval.load_config(config)).tasks["Pendulum-v1 g=3"].kwargs == {"g": 3}
    assert "dqn/Pendulum-v1" in found(config | {"gate": {"candidate": "ppo", "baseline": "dqn"}})[1]
    finals, gaps, _ = found(config | {"suite": {"swing": "Pendulum-v1", "car": "MountainCar-v0"}})
    assert (finals, list(gaps)) == (["ppo/swing/1", "ppo/swing/2"], ["ppo/car"])


def test_a_game_in_which_a_run_only_meets_itself_is_warned_of():
    def warnings_of(**settings):
        result = rleval.evaluate(even(9), TIC_TAC_TOE, mode="sample", duration=5, **settings)
        with notices.gather() as warnings:
            scored(SuiteRun("new", "board", "1"), metric_rows(result, "sample"), "return")
        return " ".join(warnings)

    assert "On board a run plays all the agents" in warnings_of()
    assert not warnings_of(agents={"play": "player_1"})
