"""rleval as a user installs it: outside the checkout, in a new environment with only its own dependencies."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from toys import ROOT

pytestmark = pytest.mark.slow


def run(*command, cwd=None):
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in ("RLEVAL_HOME", "PREFECT_HOME", "PYTHONPATH")
    } | {"PREFECT_API_URL": ""}  # Not the server of the developer's profile.
    done = subprocess.run(
        list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True, timeout=1200
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The checkout's present files, less the links that only editors need."""
    copy = tmp_path_factory.mktemp("source")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    yield folder / "bin"
    shutil.rmtree(folder)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_init_and_run_work_after_an_install(way, source, scripts, tmp_path):
    if way == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path / "dist", source)  # By way of the sdist.
        (target,) = (tmp_path / "dist").glob("*.whl")
    else:
        target = f"git+{ROOT.as_uri()}"
    run(scripts / "pip", "uninstall", "--yes", "rleval")
    run(scripts / "pip", "install", "--constraint", ROOT / "constraints.txt", target)
    for own in ("flows", "tasks"):
        (tmp_path / f"{own}.py").write_text("raise SystemExit('rleval imported the module of a user')")
    run(scripts / "rleval", "init", cwd=tmp_path)
    result = json.loads(run(scripts / "rleval", "run", "rleval.yaml", "--json", cwd=tmp_path))
    assert result["checkpoints"][-1]["online"]["return"]["low"] > result["behaviour"]["return"]["high"]
    assert result["tracking_uri"] == f"sqlite:///{tmp_path / '.rleval/mlflow.db'}"
    assert (tmp_path / ".rleval/prefect/prefect.db").exists()
