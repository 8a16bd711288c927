"""Champions and run records in a home that the first release wrote."""

import json
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from records import collect_garbage

import rleval

pytestmark = pytest.mark.slow

FILES = ["sb3", "sb3_normalized", "onnx", "torch_program", "rllib"]
CODE = ["function", "class", "live_network"]


@pytest.fixture
def expected(sample):
    return json.loads((sample("champions") / "expected.json").read_text())


@pytest.fixture
def code_where_it_was(expected, monkeypatch):
    """A pickle of the user's code names its file, so the same code in another folder is another policy."""
    module = ModuleType("mine")
    module.__file__, module.__package__ = "/tmp/rleval-sample/champions/mine.py", ""
    exec(compile(Path("mine.py").read_text(), module.__file__, "exec"), vars(module))
    sys.modules["mine"] = module


@pytest.mark.parametrize("kind", [*FILES, *CODE, "live_sb3", "offline_dqn"])
def test_a_champion_acts_as_it_did(expected, kind):
    import mlflow.pyfunc

    Path("mine.py").unlink()
    uri, before = f"models:/{kind}@champion", expected["champions"][kind]
    played = rleval.collect(rleval.load_policy(uri), "CartPole-v1", duration=2, max_episode_steps=20)
    assert np.concatenate([each.actions for each in played]).tolist() == before["actions"]
    assert np.concatenate([each.action_logp for each in played]) == pytest.approx(before["logp"], abs=1e-5)
    mlflow.set_tracking_uri(f"sqlite:///{Path('.rleval/mlflow.db').resolve()}")
    try:
        served = mlflow.pyfunc.load_model(uri)
    finally:
        mlflow.set_tracking_uri(None)
    assert served.predict(np.float32(expected["observations"])).tolist() == before["served"]


@pytest.mark.parametrize("kind", [*FILES, *CODE])
def test_the_source_of_a_champion_is_known_again(code_where_it_was, pipeline, kind):
    gate = pipeline(f"{kind}.yaml").gate
    assert (gate.outcome, gate.champion, gate.champion_drifted) == ("unchanged", "1", False)


def test_a_live_sb3_model_whose_pickle_has_changed_does_not_beat_itself(code_where_it_was, pipeline):
    gate = pipeline("live_sb3.yaml").gate
    assert (gate.champion, gate.promoted, gate.champion_drifted) == ("1", None, False)
    assert [each["difference"] for each in gate.verdicts] in ([], [0])


def test_a_new_night_beats_the_champion_and_shows_the_earlier_nights(expected, released, pipeline):
    Path("great.policy").write_bytes((released / "crowned/great.policy").read_bytes())
    config = json.loads(Path("walk.yaml").read_text())
    Path("walk.yaml").write_text(json.dumps(config | {"gate": {"max_episodes": 64, "seed": 1}}))
    result = pipeline("walk.yaml")
    assert [each.name for each in result.checkpoints] == ["great"]
    assert (result.outcome, result.gate.champion, result.gate.promoted) == ("better", "2", "3")
    assert not result.gate.champion_drifted
    assert result.gate.verdicts[0]["difference"] == pytest.approx(10 * (0.95 - 0.7), abs=0.6)
    report = Path(result.report).read_text()
    assert "return over the last 3 runs" in report
    assert "<td>gate.max_episodes</td><td>16</td><td>64</td>" in report


def test_after_one_night_the_old_runs_can_be_deleted_for_good(expected, pipeline):
    import mlflow.pyfunc

    def served():
        mlflow.set_tracking_uri(f"sqlite:///{Path('.rleval/mlflow.db').resolve()}")
        try:
            models = [mlflow.pyfunc.load_model(f"models:/walk{each}") for each in ("/1", "@champion")]
        finally:
            mlflow.set_tracking_uri(None)
        return [each.metadata.model_uuid for each in models]

    assert pipeline("walk.yaml").checkpoints == []
    before = served()
    collect_garbage()
    result = pipeline("walk.yaml")
    assert (result.outcome, result.checkpoints, result.gate.champion) == ("unchanged", [], "2")
    assert (result.gate.champion_drifted, served()) == (False, before)


def test_the_commands_read_a_run(expected, cli):
    night = expected["nights"][1]
    (verdict,) = night["gate"]["verdicts"]
    pair = [f"runs:/{night['run_id']}/datasets/gate-{side}" for side in ("candidate", "champion")]

    def output(*arguments):
        done = cli(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert "It went exactly as stored." in output("replay", night["run_id"])
    compared = json.loads(output("compare", *pair, "--paired", "--json"))
    assert (compared["n"], compared["difference"]) == (verdict["n"], pytest.approx(verdict["difference"]))
    inspected = json.loads(output("inspect", pair[0], "--json"))
    assert inspected["metrics"]["return"]["mean"] == pytest.approx(verdict["candidate"])
    assert "version 1 (weak)" in output("promote", "walk", "--rollback")
