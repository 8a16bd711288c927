"""Each kind of saved model as a champion: selected, played on workers, promoted, fetched and served."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from gymnasium.spaces import Discrete
from sb3_contrib import MaskablePPO, RecurrentPPO
from test_sb3 import VECTOR, Masked, Noise, untrained
from toys import DATA, reference

import rleval
from rleval.config import PolicyConfig
from rleval.policies import bundle
from rleval.tracking.pyfunc import GreedyActions

SEEN = np.random.default_rng(0).uniform(-2, 2, (4, 20, 3)).astype(np.float32)


def served(model, folder):
    model.save(folder / "model.zip")
    bundle.write(PolicyConfig(source=folder / "model.zip"), folder / "frozen")
    assert bundle.optional_packages(folder / "frozen") == ["sb3-contrib"]
    return GreedyActions(folder / "frozen")


def test_a_recurrent_champion_is_served_with_its_state(tmp_path):
    model = untrained(RecurrentPPO, Noise(VECTOR, Discrete(5)), "MlpLstmPolicy", lstm_hidden_size=4)
    champion, ours, theirs = served(model, tmp_path), {"state": None}, None
    for batch in SEEN:
        ours = champion.predict({"observations": batch, "state": ours["state"]})
        expected, theirs = model.predict(batch, theirs, deterministic=True)
        assert list(ours["actions"]) == list(expected)
        assert ours["state"][1][:, 0] == pytest.approx(theirs[1][0], abs=1e-5)
    with pytest.raises(rleval.InputError, match="recurrent"):
        champion.predict(SEEN[0])


def test_a_masked_champion_is_served_with_masks(tmp_path):
    model, masks = (
        untrained(MaskablePPO, Masked(VECTOR, Discrete(3))),
        ~np.eye(3, dtype=bool)[np.arange(20) % 3],
    )
    actions = served(model, tmp_path).predict({"observations": SEEN[0], "action_masks": masks})
    assert list(actions) == list(model.predict(SEEN[0], action_masks=masks, deterministic=True)[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "policy", "needs"),
    [
        ("exported/ppo_cartpole", {"source": "*.onnx"}, "onnxruntime"),
        ("exported/ppo_cartpole", {"source": "*.pt2", "output": "logits"}, "torch"),
        ("rllib_checkpoint/ppo_cartpole", {"source": "."}, "torch"),
    ],
)
def test_a_file_becomes_a_champion_that_outlives_it(pipeline, home, tmp_path, folder, policy, needs):
    import mlflow

    probe, models, name = reference(f"{folder}/probe.json"), tmp_path / "models", tmp_path.name
    shutil.copytree(DATA / folder, models)
    result = pipeline(
        {
            "name": name,
            "env": "CartPole-v1",
            "policies": [policy | {"source": str(models / policy["source"]), "select": "new"}],
            "evaluate": {"seeds": probe["reset_seeds"]},
            "gate": {},
            "execution": {"workers": 2},
        }
    )
    assert result.outcome == "first"
    assert result.checkpoints[0].online["return"]["mean"] == pytest.approx(
        np.mean(probe["deterministic_returns"])
    )
    shutil.rmtree(models)
    uri = f"models:/{name}@champion"
    assert (
        rleval.evaluate(uri, "CartPole-v1", seeds=[0]).episodes["return"][0]
        == probe["deterministic_returns"][0]
    )
    mlflow.set_tracking_uri(f"sqlite:///{home}/mlflow.db")
    try:
        saved = Path(mlflow.artifacts.download_artifacts(uri, dst_path=str(tmp_path / "saved")))
    finally:
        mlflow.set_tracking_uri(None)
    actions = mlflow.pyfunc.load_model(saved).predict(np.array(probe["observations"]))
    assert list(actions) == probe["deterministic_actions"]
    assert f"{needs}==" in (saved / "requirements.txt").read_text()
