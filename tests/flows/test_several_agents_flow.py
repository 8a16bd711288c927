"""A real board game and a real particle task, from the check to the replay."""

import shutil
from pathlib import Path

import pytest
from toy_games import as_stored, plain_loop
from toys import ROOT

import rleval
from rleval.cli.rehearsal import rehearse
from rleval.cli.replay import show_replay
from rleval.rollout.evaluation import evaluated
from rleval.usercode import references

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "least"), [("rleval.yaml", 0.5), ("team.yaml", -40)])
def test_the_example_runs_on_two_workers_as_on_one_and_as_in_a_plain_loop(
    name, least, pipeline, store, tmp_path, capsys
):
    folder = shutil.copytree(ROOT / "examples/several_agents", tmp_path / "example")
    changes = ["execution.workers=2", "evaluate.duration=30", "evaluate.scenarios=[{name: seven, seed: 7}]"]
    config = rleval.load_config(folder / name, changes)
    assert any("took" in line for line in rehearse(config, name))
    result = pipeline(config)
    (checkpoint,) = result.checkpoints
    assert (checkpoint.online["return"]["n"], result.warnings) == (30, [])
    assert checkpoint.online["return"]["low"] > least
    assert result.scenarios[0].candidate.failure is None

    stored = rleval.read_dataset(Path(store().download_artifacts(checkpoint.run_id, "datasets/online")))
    policy = rleval.load_policy(config.policies[0].model_dump(exclude_none=True, exclude={"name", "select"}))
    alone = evaluated(policy, config.evaluation().model_copy(update={"workers": 1, "variants": {}}))
    assert stored.digest == alone.dataset.digest
    env = references.resolve(config.env.id)()
    for episode in stored:
        assert episode.returns == pytest.approx(plain_loop(env, episode.seed, as_stored(episode)))

    assert len(store().list_artifacts(result.run_id, "videos")) == 3
    assert show_replay(result.run_id, 1, None, None, []) == 0
    assert "It went exactly as stored." in capsys.readouterr().out
