"""What `rleval up` uses of Prefect and MLflow that their manuals do not promise."""

import inspect
import os

import pytest

from rleval.serving import deployments
from rleval.serving.guard import LOGIN
from rleval.serving.up import _environment

pytestmark = pytest.mark.slow


def test_a_deployment_still_sends_the_schema_in_its_private_attribute(write_config):
    """Prefect has no public way to refuse a misspelt parameter."""
    config = write_config(env="CartPole-v1", collect={"policy": {"source": "toys:coin", "output": "probs"}})
    for made in deployments.build([str(config)]):
        assert "_parameter_openapi_schema" in type(made).__private_attributes__
        assert "self._parameter_openapi_schema.model_dump(" in inspect.getsource(type(made))
        schema = made._parameter_openapi_schema.model_dump(exclude_unset=True)
        assert (schema["additionalProperties"], schema["required"]) == (False, ["config"])


def test_prefects_server_is_still_made_by_create_app():
    from prefect.server.api.server import create_app

    assert "final" in inspect.signature(create_app).parameters


def test_prefect_and_mlflow_know_each_variable_that_we_set(monkeypatch):
    """Both ignore one that they do not know, and some of these limit who may call the servers."""
    from mlflow import environment_variables
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    inherited = set(os.environ)
    monkeypatch.setenv(LOGIN, "user:password")
    names = _environment({"prefect": "http://localhost:1", "mlflow": "http://localhost:2"}).keys() - inherited
    known = _get_valid_setting_names(Settings) | set(vars(environment_variables))
    assert [name for name in names if name.startswith(("PREFECT_", "MLFLOW_")) and name not in known] == []


def test_a_runner_that_stops_still_cancels_its_runs_with_the_message_that_we_look_for():
    from prefect.runner._cancellation_manager import CancellationManager

    assert (
        inspect.signature(CancellationManager.cancel_all).parameters["state_msg"].default
        == deployments._SHUT_DOWN
    )
