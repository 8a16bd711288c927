"""A registered model brings along all that it needs of rleval."""

import json
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from gymnasium.spaces import Discrete
from mlflow.artifacts import download_artifacts
from records import checkpoint, night

from rleval import spaces
from rleval.tracking import registry, store

SERVE = """
import sys
sys.path += sys.argv[1:]
import mlflow.pyfunc, rleval
print(rleval.__file__.startswith(sys.argv[1]), mlflow.pyfunc.load_model(".").predict([[0.0]] * 3).tolist())
"""


@pytest.mark.slow
def test_a_model_serves_with_the_rleval_that_its_requirements_install(own_home, tmp_path):
    run_id = checkpoint(night(), 1)
    store.client().log_text(run_id, json.dumps(spaces.to_json(Discrete(2))), "action_space.json")
    registry.promote("walk", run_id, None, None)
    model = download_artifacts(store.client().get_model_version("walk", "1").source, dst_path=tmp_path / "m")
    ours = [line for line in Path(model, "requirements.txt").read_text().split() if "rleval" in line]
    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, f"--target={tmp_path / 'site'}", *ours], cwd=model, check=True)
    # With -I and -S, neither the checkout nor an editable install of it is found.
    python = [sys.executable, "-I", "-S", "-c", SERVE, tmp_path / "site", sysconfig.get_path("purelib")]
    served = subprocess.run(python, cwd=model, capture_output=True, text=True)
    assert served.stdout == "True [1, 1, 1]\n", served.stderr
