import shutil

import pytest

from rleval.tracking import store


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    """Copying one is far quicker than making one."""
    file = tmp_path_factory.mktemp("empty") / "mlflow.db"
    store.client(f"sqlite:///{file}").search_experiments()
    return file


@pytest.fixture
def own_home(empty_database, tmp_path, monkeypatch):
    (folder := tmp_path / "project/.rleval").mkdir(parents=True)
    shutil.copy(empty_database, folder)
    monkeypatch.setenv("RLEVAL_HOME", str(folder))
    return folder
