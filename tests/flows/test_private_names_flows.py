"""What flows, tasks and tracking use of Prefect and MLflow that their manuals do not promise."""

import inspect
import sqlite3
from contextlib import closing

import pytest

from rleval.tracking import server, store

pytestmark = pytest.mark.slow


def test_prefects_embedded_server_is_one_object_that_names_its_process():
    from prefect.server.api.server import SubprocessASGIServer

    assert SubprocessASGIServer() is SubprocessASGIServer()
    assert "self.server_process = " in inspect.getsource(SubprocessASGIServer.start)


def test_prefects_engine_still_holds_its_lease_through_the_name_that_we_replace():
    from prefect import flow_engine

    held = inspect.getsource(flow_engine.FlowRunEngine.setup_run_context)
    assert (" maintain_concurrency_lease(" in held, "raise_on_lease_renewal_failure=True" in held) == (
        True,
        True,
    )


def test_mlflows_app_reads_each_variable_that_we_set():
    from mlflow.server import constants

    ours = {word.strip('":') for word in inspect.getsource(server).split() if word.startswith('"_MLFLOW')}
    assert (len(ours), ours - set(filter(lambda each: isinstance(each, str), vars(constants).values()))) == (
        4,
        set(),
    )


def test_mlflow_remembers_where_a_runs_files_are_in_the_cache_that_we_clear():
    from mlflow.tracking._tracking_service.client import TrackingServiceClient

    assert "utils._artifact_repos_cache.get(" in inspect.getsource(TrackingServiceClient)


def test_a_full_disk_under_mlflow_is_known_by_its_cause(tmp_path, capsys):
    import sqlalchemy

    client = store.client(f"sqlite:///{tmp_path / 'full.db'}")
    run_id = client.create_run("0").info.run_id
    with closing(sqlite3.connect(tmp_path / "full.db")) as database:
        (pages,) = database.execute("pragma page_count").fetchone()

    def limit(connection, *_):
        connection.execute(f"pragma max_page_count = {pages}")

    def fill():
        for number in range(100):
            client.set_tag(run_id, f"tag {number}", "x" * 5000)

    sqlalchemy.event.listen(sqlalchemy.pool.Pool, "checkout", limit)
    try:
        with pytest.raises(OSError, match=r"No space left on the disk of MLflow's store.*full\.db"):
            fill()
        assert "SQL" not in capsys.readouterr().err
    finally:
        sqlalchemy.event.remove(sqlalchemy.pool.Pool, "checkout", limit)
