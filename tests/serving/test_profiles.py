"""Prefect's own settings for a team's server, or for Prefect Cloud."""

import os

import pytest
from prefect import settings
from prefect.context import SettingsContext

from rleval.runtime.home import use_prefect_profile
from rleval.serving.deployments import ui_address

PROFILES = """active = "team"
[profiles.team]
PREFECT_API_URL = "http://127.0.0.1:4300/api"
[profiles.alone]
PREFECT_LOGGING_LEVEL = "DEBUG"
"""


@pytest.mark.parametrize(
    ("variables", "url", "is_used"),
    [
        ({}, "http://127.0.0.1:4300/api", True),
        ({"PREFECT_PROFILE": "alone"}, None, False),
        ({"PREFECT_API_URL": ""}, "", False),
        ({"PREFECT_API_URL": "http://127.0.0.1:4400/api"}, "http://127.0.0.1:4400/api", False),
    ],
)
def test_a_profile_counts_if_it_alone_names_a_server(tmp_path, monkeypatch, variables, url, is_used):
    (tmp_path / "profiles.toml").write_text(PROFILES)
    monkeypatch.setattr(os, "environ", {"PREFECT_HOME": str(tmp_path)} | variables)
    use_prefect_profile()
    assert (os.environ.get("PREFECT_API_URL"), "PREFECT_PROFILES_PATH" in os.environ) == (url, is_used)


@pytest.mark.parametrize(
    ("api", "pages"),
    [
        ("http://me:secret@127.0.0.1:4300/api", "http://127.0.0.1:4300/v2"),
        (
            "https://api.prefect.cloud/api/accounts/a/workspaces/w",
            "https://app.prefect.cloud/account/a/workspace/w",
        ),
    ],
)
def test_the_address_of_prefects_pages(monkeypatch, api, pages):
    """Only the text is worked out. Nothing is called."""
    monkeypatch.setenv("PREFECT_API_URL", api)
    with SettingsContext(profile=settings.Profile(name="any"), settings=settings.Settings()):
        assert ui_address() == pages
