"""Nights that the first release was killed in. Each has the champion `weak`, and finds `good` and `great`."""

import json

import pytest
from mlflow import MlflowClient

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("moment", ["evaluating", "matching", "registered", "crowned"])
def test_a_killed_night_resumes_to_its_verdict_and_one_new_version(sample, pipeline, moment):
    home = sample(moment) / ".rleval"
    (journal,) = (json.loads(path.read_text()) for path in home.glob("resume/*/journal.json"))
    (killed,) = journal["runs"]

    result = pipeline("walk.yaml", resume=True)

    client = MlflowClient(f"sqlite:///{home / 'mlflow.db'}")
    assert client.get_run(result.run_id).data.tags["rleval.resumes"] == killed
    assert client.get_run(killed).info.status == "KILLED"
    assert sorted(int(each.version) for each in client.search_model_versions()) == [1, 2]
    champion = client.get_model_version_by_alias("walk", "champion")
    assert (int(champion.version), champion.tags["rleval.checkpoint"]) == (2, "great")
    assert champion.tags["rleval.previous"] == "1"
    gate = result.gate
    assert (gate.outcome, gate.candidate, gate.champion, gate.promoted) == ("better", "great", "1", "2")
    assert gate.seed == journal["gate_seed"]
    assert gate.verdicts[0]["difference"] == pytest.approx(10 * (0.95 - 0.1), abs=1.5)
    assert not list(home.glob("resume/*/journal.json"))
    assert pipeline("walk.yaml").outcome == "unchanged"
