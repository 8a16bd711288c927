import hashlib
import json
import shutil
import sys
from pathlib import Path

import pytest
from toys import DATA

WRITTEN_IN = "/tmp/rleval-sample"


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """What the first release wrote. See tests/data/released/make.py."""
    if sys.version_info[:2] != (3, 11):
        pytest.skip("the sample's pickles hold bytecode of Python 3.11")
    folder = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(DATA / "released/made.tar.xz", folder, filter="data")
    return folder


@pytest.fixture
def sample(released, tmp_path, monkeypatch):
    """Copies a folder of the sample, and makes it the working folder and its `.rleval` the home."""

    def enter(name):
        folder = shutil.copytree(released / name, tmp_path / name)
        if (folder / ".rleval").exists():
            relocate(folder / ".rleval", f"{WRITTEN_IN}/{name}", str(folder))
            monkeypatch.setenv("RLEVAL_HOME", str(folder / ".rleval"))
        monkeypatch.chdir(folder)
        monkeypatch.syspath_prepend(folder)
        return folder

    yield enter
    for name, module in list(sys.modules.items()):
        if name == "mine" or str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def relocate(home, old, new):
    """rleval follows the move of the store by itself, but not that of a half-finished night."""
    for path in (*home.rglob("config.yaml"), *home.rglob("journal.json")):
        path.write_text(path.read_text().replace(old, new))
    for path in home.rglob("journal.json"):
        journal = json.loads(path.read_text())
        assert journal["subject"] == subject(old)
        path.write_text(json.dumps(journal | {"subject": subject(new)}))


def subject(folder):
    """How the release marks whose journal it is: by the config's name and folder, and by the store."""
    spelt_out = ("list", ["walk", ("list", [folder]), f"sqlite:///{Path(folder, '.rleval/mlflow.db')}"])
    return hashlib.sha256(repr(spelt_out).encode()).hexdigest()[:32]
