"""The first release's examples and flows, unchanged, give the figures that they gave."""

import json
import runpy
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def example(sample, monkeypatch):
    return lambda name: monkeypatch.chdir(sample("programs") / name)


def assert_holds(now, before):
    """What was added since does not count."""
    if isinstance(before, dict):
        for key in before.keys() - {"run_id"}:
            assert_holds(now[key], before[key])
    elif isinstance(before, list):
        for new, old in zip(now, before, strict=True):
            assert_holds(new, old)
    else:
        assert now == (pytest.approx(before, rel=1e-4) if isinstance(before, float) else before)


def assert_as_before(result):
    assert_holds(result.to_json()["checkpoints"], json.loads(Path("expected.json").read_text()))


@pytest.mark.parametrize("name", ["custom_evaluation", "custom_trainer"])
def test_an_example(example, pipeline, name):
    example(name)
    assert_as_before(pipeline("rleval.yaml"))


@pytest.mark.parametrize(
    ("name", "file", "call"),
    [
        ("custom_evaluation", "own_flow.py", lambda names: names["evaluate_newest"]()),
        ("custom_storage", "stages.py", lambda names: names["run_stages"]("rleval.yaml", {})),
    ],
    ids=["the manual's", "a copy of the pipeline"],
)
def test_a_flow_made_of_the_tasks(example, name, file, call):
    from prefect import flow

    from rleval.flows.launch import prefect_server

    example(name)
    with prefect_server():
        assert_as_before(flow(lambda: call(runpy.run_path(f"../{file}")), name="own")())
