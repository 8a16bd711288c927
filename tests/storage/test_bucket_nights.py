"""Whole nights whose checkpoints and MLflow artifacts lie on S3."""

import buckets
import pytest
from suites import PAYS

import rleval
from rleval.cli.replay import show_replay
from rleval.runtime import files, stores

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::rleval.RlevalWarning")]


def test_nights_on_a_bucket_go_on_after_an_outage(pipeline, store, home, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "WAITS", (0, 0))
    with buckets.serving() as s3:
        bucket, name = s3.bucket(), tmp_path.name
        monkeypatch.setenv("MLFLOW_DEFAULT_ARTIFACT_ROOT", f"{bucket.url}/mlflow")
        policies = {"source": f"{bucket.url}/run/*.txt", "loader": "suites:load", "output": "actions"}
        config = {
            "name": name,
            "env": PAYS,
            "policies": [policies | {"select": "new"}],
            "evaluate": {"duration": 4},
            "gate": {"max_episodes": 40},
        }
        bucket.put("run/net_1.txt", b"1")
        assert pipeline(config).outcome == "first"

        url = bucket.put("run/net_2.txt", b"2")
        s3.fault = lambda _, path: path.endswith("net_2.txt") and (503, "ServiceUnavailable")
        with pytest.raises(rleval.RlevalError, match=f"{url} cannot be read, after 3 tries"):
            pipeline(config)
        s3.fault = None
        second = pipeline(config)
        assert (second.outcome, [each.name for each in second.checkpoints]) == ("better", ["net_2"])
        assert [key for key in s3.downloads if key.startswith("run/")] == ["run/net_1.txt", "run/net_2.txt"]

        child, kept = second.checkpoints[0].run_id, bucket.keys()
        assert store().get_run(child).data.params["policy.source"] == url
        assert any(key.endswith(f"{second.run_id}/artifacts/report.html") for key in kept)
        assert rleval.read_dataset(f"runs:/{child}/datasets/online").episodes["return"].tolist() == [2] * 4
        assert show_replay(child, 1, None, None, []) == 0
        assert any("/models/" in key for key in kept)
        champion = rleval.evaluate(f"models:/{name}@champion", PAYS, duration=2)
        assert champion.episodes["return"].tolist() == [2, 2]
    assert [path for path in files.held_in(home) if buckets.SECRET.encode() in path.read_bytes()] == []
