"""Nights that end in a verdict, as real flow runs."""

import json
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from PIL import Image
from servers import prefect_run
from toys import ROOT

import rleval
from rleval.report.headline import headline
from rleval.results import BadNewsError, RegressedError
from rleval.tracking import registry


@pytest.fixture
def night(pipeline, request):
    """A night on an env that pays the action at each step, with policies that always take the same one."""

    def run(*actions, steps=1, gate=(), **settings):
        policies = [
            {"name": f"always {a}", "source": lambda batch, a=a: [[a]] * len(batch), "output": "actions"}
            for a in actions
        ]
        env = {"id": "toys:PaysAmount", "kwargs": {"rewards": [0] * steps}}
        config = {"name": request.node.name, "env": env, "policies": policies, "evaluate": {"duration": 2}}
        try:
            return pipeline(config | {"gate": {"max_episodes": 4} | dict(gate)} | settings)
        except BadNewsError as error:
            return error.result

    run.champion = lambda: rleval.load_policy(f"models:/{request.node.name}@champion").model([0])[0][0]
    return run


def test_the_gate_judges_the_success_that_is_reported_unasked(night):
    env = {"id": "toys:PaysAmount", "kwargs": {"infos": [{"is_success": True}]}}
    result = night(1, env=env, gate={"metric": "success"})
    assert (result.outcome, result.best_row["mean"]) == ("first", 1)


def test_only_first_and_better_move_the_champion_and_promote_moves_it_back(night, request):
    name = request.node.name
    assert (night(1, 2).outcome, night.champion()) == ("first", 2)
    assert (night(2).outcome, night.champion()) == ("unchanged", 2)
    no_worse = night(1.9, gate={"margin": "10%"})
    assert (no_worse.outcome, night.champion()) == ("no_worse", 2)
    assert (night(2, 3, gate={"promote": False}).outcome, night.champion()) == ("better", 2)
    better = night(2, 3)
    assert (better.outcome, better.gate.promoted, night.champion()) == ("better", "2", 3)
    assert better.gate.seed != no_worse.gate.seed

    registry.promote_by_hand(name, number=None, run_id=None)
    assert (night(3).outcome, night.champion()) == ("unchanged", 2)
    with pytest.raises(rleval.InputError, match="no earlier champion"):
        registry.promote_by_hand(name, number=None, run_id=None)
    with pytest.raises(rleval.InputError, match=f"a whole night.*{no_worse.checkpoints[0].run_id}"):
        registry.promote_by_hand(name, number=None, run_id=no_worse.run_id)
    registry.promote_by_hand(name, number=None, run_id=no_worse.checkpoints[0].run_id)
    assert night.champion() == 1.9
    registry.promote_by_hand(name, number=2, run_id=None)
    assert night.champion() == 3


@pytest.mark.slow
def test_a_failed_or_nan_evaluation_never_promotes(night, request):
    failed = night(np.nan)
    assert (failed.outcome, bool(failed.failures)) == (None, True)
    with pytest.raises(rleval.InputError, match="is FAILED"):
        registry.promote_by_hand(request.node.name, number=None, run_id=failed.checkpoints[0].run_id)
    for function in (lambda episode: None, lambda episode: episode.seed or None):
        settings = {"metrics": [{"name": "m", "function": function}], "evaluate": {"seeds": [0, 1]}}
        assert night(1, gate={"metric": "m"}, **settings).outcome == "inconclusive"
    assert registry.champion(request.node.name) is None


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
@pytest.mark.slow
def test_a_night_meant_for_a_gpu_reaches_its_verdict_without_one(night):
    def on_gpu(amount):
        network = torch.nn.Linear(1, 1)
        torch.nn.init.zeros_(network.weight), torch.nn.init.constant_(network.bias, amount)
        return [{"source": network, "output": "actions", "device": "cuda"}]

    with pytest.warns(rleval.RlevalWarning, match="device"):
        assert [night(policies=on_gpu(amount)).outcome for amount in (1, 2)] == ["first", "better"]


@pytest.mark.slow
def test_a_guard_stops_a_better_return(night):
    settings = {
        "metrics": [{"name": "risk", "of": "reward", "at_least": 5}],
        "gate": {"guards": [{"metric": "risk", "direction": "min"}]},
    }
    assert [night(action, **settings).outcome for action in (1, 7, 4)] == ["first", "regressed", "better"]


@pytest.mark.slow
def test_a_requirement_binds_the_first_champion_and_picks_the_candidate(night, store, request):
    gate = {"requirements": [{"metric": "return", "at_most": 5}]}
    blocked = night(7, gate=gate)
    assert (blocked.outcome, registry.champion(request.node.name)) == ("blocked", None)
    assert store().get_run(blocked.run_id).data.metrics["requirement/return/value"] == 7
    assert night(7, gate=gate).outcome == "unchanged"
    assert (night(7, 2, gate=gate).outcome, night.champion()) == ("first", 2)
    better = night(9, 3, gate=gate)
    assert (better.outcome, night.champion()) == ("better", 3)
    assert "4 episodes cannot exclude a failure in 52.7%" in headline(better)
    assert (night(8, gate=gate).outcome, night.champion()) == ("blocked", 3)


@pytest.mark.slow
def test_example_fragile_tail(pipeline, cli, tmp_path):
    config = shutil.copytree(ROOT / "examples/fragile_tail", tmp_path / "example") / "rleval.yaml"
    assert pipeline(config).outcome == "first"
    changes = ["--set", "policies.0.source=drivers:thrifty", "--set", "gate.seed=1"]
    done = cli("run", config, *changes, "--json", "--junit", "out/gate.xml")
    result = json.loads(done.stdout)
    main, guard, _ = result["gate"]["checks"]
    assert (done.returncode, main["outcome"], result["gate"]["lost_on"]) == (3, "better", guard)
    cases = ElementTree.parse(tmp_path / "out/gate.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "main: return": False,
        "guard: cvar_0.05 of return in noisy": True,
        "requirement: stranded": False,
    }
    assert "of gate-candidate-noisy" in cli("replay", result["run_id"]).stdout


@pytest.mark.slow
def test_a_changed_env_is_noticed_once_and_the_changed_setting_is_shown(night):
    night(1)
    with pytest.warns(rleval.RlevalWarning, match=r"champion scores differently .*2\.00, against 1\.00"):
        changed = night(1, steps=2)
    assert changed.gate.champion_drifted
    assert "<td>env.kwargs.rewards</td><td>[0]</td><td>[0, 0]</td>" in Path(changed.report).read_text()
    assert not night(1, steps=2).gate.champion_drifted


def test_a_champion_that_is_gone_fails_the_gate_and_is_not_replaced(night, store, request):
    night(1)
    shutil.rmtree(store().get_model_version(request.node.name, "1").source.removeprefix("file://"))
    second = night(2)
    assert (second.outcome, registry.champion(request.node.name).number) == (None, "1")
    assert "The gate failed" in second.failures[0]


@pytest.mark.slow
def test_a_champion_made_of_code_outlives_that_code(pipeline, write_config, tmp_path, home):
    (tmp_path / "tuned.py").write_text("AMOUNT = 2.0\ndef act(batch): return [[AMOUNT]] * len(batch)")
    pipeline(
        write_config(
            name="of code",
            env="toys:PaysAmount",
            policies=[{"source": "tuned:act", "output": "actions"}],
            evaluate={"duration": 2},
            gate={},
        )
    )
    (tmp_path / "tuned.py").unlink()
    script = (
        "import mlflow, numpy, rleval\n"
        "print(rleval.load_policy('models:/of code@champion').model([0]))\n"
        f"mlflow.set_tracking_uri('sqlite:///{home}/mlflow.db')\n"
        "print(mlflow.pyfunc.load_model('models:/of code@champion').predict(numpy.zeros((2, 1))).tolist())"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.splitlines() == ["[[2.0]]", "[[2.0], [2.0]]"], done.stderr


def test_a_champion_that_still_needs_the_users_code_is_warned_of(pipeline, write_config, tmp_path):
    (tmp_path / "cached.py").write_text(
        "import functools\n@functools.cache\ndef amount(): return 2\n"
        "def act(batch): return [[amount()]] * len(batch)"
    )
    policies = [{"source": "cached:act", "output": "actions"}]
    with pytest.warns(rleval.RlevalWarning, match="loads only beside your code.*'cached'"):
        pipeline(
            write_config(
                name="cached", env="toys:PaysAmount", policies=policies, evaluate={"duration": 2}, gate={}
            )
        )


def test_an_old_run_with_no_artifacts_or_a_huge_figure_does_not_cost_the_verdict(night, store):
    shutil.rmtree(store().get_run(night(1).run_id).info.artifact_uri.removeprefix("file://"))
    result = night(
        2,
        metrics=[{"name": "huge", "function": lambda episode: 1e308}],
        evaluate={"duration": 1},
        gate={"promote": False},
    )
    assert "better, not promoted" in Path(result.report).read_text()


@pytest.mark.slow
def test_example_three_nights(pipeline, store, cli, tmp_path):
    folder = shutil.copytree(
        ROOT / "examples/three_nights",
        tmp_path / "example",
        ignore=shutil.ignore_patterns("*.zip", ".rleval"),
    )
    config = folder / "rleval.yaml"

    def day(number):
        runpy.run_path(str(folder / "trainer.py"))["train"](number)

    assert pipeline(config).outcome == "unchanged"
    day(1)
    first = pipeline(config)
    day(2)
    better = pipeline(config)
    day(3)
    with pytest.raises(RegressedError, match=r"^regressed: ") as caught:
        pipeline(config)
    regressed = caught.value.result
    assert (first.outcome, better.outcome, pipeline(config).outcome) == ("first", "better", "unchanged")
    assert [each.step for each in regressed.checkpoints] == [14336, 16384, 18432]

    (found,) = store().search_runs(
        [regressed.experiment_id], "tags.outcome = 'regressed' and metrics.`gate/difference` < 0"
    )
    assert (found.info.run_id, found.info.status) == (regressed.run_id, "FINISHED")
    assert found.data.tags["mlflow.note.content"].startswith("regressed: ")
    mine, theirs = (
        rleval.read_dataset(store().download_artifacts(found.info.run_id, f"datasets/gate-{who}"))
        for who in ("candidate", "champion")
    )
    assert rleval.compare(mine, theirs).difference == pytest.approx(found.data.metrics["gate/difference"])
    assert mine.origin.seed == int(found.data.tags["gate.seed"]) != 0
    assert Image.open(store().download_artifacts(found.info.run_id, "videos/best.gif")).n_frames > 5

    shutil.move(folder / "checkpoints", tmp_path / "gone")
    again = rleval.evaluate(
        "models:/three-nights@champion",
        theirs.origin.env,
        duration=len(theirs),
        mode="sample",
        seed=theirs.origin.seed,
    )
    assert list(again.episodes["return"]) == list(theirs.episodes["return"])

    command = re.search(r"rleval (replay \w+ --episode \d+)", Path(regressed.report).read_text())[1].split()
    replayed = cli(*command)
    assert (replayed.returncode, f"in {mine.episodes['length'].min()} steps" in replayed.stdout) == (0, True)
    assert cli(*command, "--set", "env.kwargs.sutton_barto_reward=true").returncode == 1
    assert "now version 1" in cli("promote", "three-nights", "--rollback").stdout


@pytest.mark.slow
def test_regressed_exits_3_and_the_flow_run_is_not_green(pipeline, cli, write_config, store):
    def config(action):
        return write_config(
            name="exits",
            env="toys:PaysAction",
            policies=[{"source": f"toys:always_{action}", "output": "actions"}],
            evaluate={"duration": 2},
            gate={},
        )

    pipeline(config("one"))
    done = cli("run", config("zero"), "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["outcome"], result["gate"]["verdicts"][0]["difference"]) == (
        3,
        "regressed",
        -3,
    )
    flow_run, _, artifacts = prefect_run(store().get_run(result["run_id"]))
    assert (flow_run.state_name, flow_run.state.is_failed()) == ("Regressed", True)
    assert any(each.data.startswith("regressed: ") for each in artifacts)


def test_a_champion_that_was_crowned_on_a_log_has_no_probe():
    assert registry.Version("model", "1", {registry.PROBE: json.dumps(None)}).probe is None


@pytest.mark.slow
def test_a_config_may_be_larger_than_prefects_limit_on_parameters(night):
    env = {"id": "toys:PaysAmount", "kwargs": {"infos": [{"note": "x" * 600_000}]}}
    assert night(1, env=env).outcome == "first"
