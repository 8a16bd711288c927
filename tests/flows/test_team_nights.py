"""Whole nights of a team on MPE's particle envs."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from toys import DATA

import rleval

pytestmark = pytest.mark.slow

TALK = "mpe2.simple_speaker_listener_v4:parallel_env"


def save(path, weights):
    network = torch.nn.Linear(*weights.shape[::-1], bias=False)
    network.weight.data = torch.tensor(weights, dtype=torch.float32)
    torch.jit.save(torch.jit.script(network), path)


def save_team(folder, step, pull):
    """With a `pull` above 0 the listener heads for the middle of the landmarks. Below 0 it flees."""
    right, up = (np.isin(np.arange(11), columns) * pull for columns in ([2, 4, 6], [3, 5, 7]))
    save(folder / f"speaker_{step}_steps.pt", np.eye(3))
    save(folder / f"listener_{step}_steps.pt", np.array([0 * up, -right, right, -up, up]))


def even(width):
    return {"source": lambda batch: np.zeros((len(batch), width)), "output": "logits"}


def served(uri, home, folder):
    import mlflow

    mlflow.set_tracking_uri(f"sqlite:///{home}/mlflow.db")
    try:
        return mlflow.pyfunc.load_model(mlflow.artifacts.download_artifacts(uri, dst_path=str(folder)))
    finally:
        mlflow.set_tracking_uri(None)


def test_a_team_of_files_is_gated_promoted_and_outlives_them(pipeline, home, tmp_path):
    (files := tmp_path / "files").mkdir()
    agents = {f"{name}_0": str(files / f"{name}_*_steps.pt") for name in ("speaker", "listener")}
    config = {
        "name": tmp_path.name,
        "env": {"id": TALK, "kwargs": {"max_cycles": 8}},
        "policies": [{"agents": agents, "output": "logits", "select": "new"}],
        "evaluate": {"duration": 6},
        "gate": {"max_episodes": 40},
    }
    save_team(files, 100, -1)
    assert pipeline(config).outcome == "first"
    save_team(files, 200, 1)
    second = pipeline(config | {"execution": {"workers": 2}})
    assert (second.outcome, [(each.name, each.step) for each in second.checkpoints]) == (
        "better",
        [("team/200", 200)],
    )
    assert pipeline(config).outcome == "unchanged"

    shutil.rmtree(files)
    uri = f"models:/{tmp_path.name}@champion"
    again = rleval.evaluate(uri, config["env"], duration=6)
    assert again.episodes["return"].mean() == pytest.approx(second.checkpoints[0].online["return"]["mean"])
    model, own = served(uri, home, tmp_path / "saved"), again.dataset[0].agents
    answer = model.predict({name: each.observations[:-1] for name, each in own.items()})
    assert {name: list(each) for name, each in answer.items()} == {
        name: list(each.actions) for name, each in own.items()
    }
    with pytest.raises(rleval.InputError, match="no agent 'speaker_1'"):
        model.predict({"speaker_1": np.eye(3)})
    with pytest.raises(rleval.InputError, match="by agent"):
        model.predict(np.eye(3))


def test_rllibs_checkpoint_earns_what_rllib_saw_and_is_promoted_whole(pipeline, home, tmp_path):
    with tarfile.open(DATA / "rllib_checkpoint/teams.tar.xz") as archive:
        archive.extractall(made := tmp_path / "made", filter="data")
    probe = json.loads((made / "by_side/probe.json").read_text())
    env = {
        "id": "mpe2.simple_adversary_v3:parallel_env",
        "kwargs": {"max_cycles": 5, "continuous_actions": True},
    }
    entry = {"source": str(made / "by_side"), "modules": {"adversary_0": "bad", "agent_*": "good"}}
    result = pipeline(
        {"name": tmp_path.name, "env": env, "policies": [entry], "evaluate": {"seeds": [7]}, "gate": {}}
    )
    assert result.outcome == "first"
    for agent in probe["rewards"][0]:
        theirs = sum(step[agent] for step in probe["rewards"])
        assert result.checkpoints[0].online[f"return/{agent}"]["mean"] == pytest.approx(theirs, abs=1e-4)
    shutil.rmtree(made)
    model = served(f"models:/{tmp_path.name}@champion", home, tmp_path / "saved")
    answer = model.predict({agent: np.float32([seen]) for agent, seen in probe["observations"][0].items()})
    for agent, action in probe["actions"][0].items():
        assert answer[agent][0] == pytest.approx(action, abs=1e-5)


def test_a_night_collects_for_a_team_then_trains_and_estimates_one_agent(pipeline, store):
    """A policy on its own log has every weight 1, so its estimate is the log's mean."""
    behaviour = {"agents": {"speaker_0": even(3), "listener_0": even(5)}}
    env = {"id": TALK, "kwargs": {"max_cycles": 3}}
    result = pipeline(
        {
            "env": env,
            "gamma": 1,
            "collect": {"policy": behaviour, "duration": 100, "seed": 5},
            "train": {"algorithm": "offline_dqn", "agent": "listener_0", "timesteps": 5, "checkpoints": 1},
            "policies": [behaviour | {"name": "same"}],
            "ope": {"agent": "listener_0", "estimators": ["is"]},
        }
    )
    trained, same = (each.ope["is"] for each in result.checkpoints)
    held_out = rleval.collect(behaviour, env, duration=100, seed=5).episodes["return/listener_0"][70:]
    assert same["value"] == pytest.approx(held_out.mean())
    assert (trained["agent"], trained["episodes"], trained["horizon"]) == ("listener_0", 30, 3)
    tags = store().get_run(result.checkpoints[1].run_id).data.tags
    assert "other agents go on" in tags["ope.assumes"]
    assert "other agents go on" in Path(store().download_artifacts(result.run_id, "report.html")).read_text()
