"""Off-policy estimates in real flow runs: the backtest, and the gate with no simulator."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rleval
from rleval.report import drawing
from rleval.report.headline import headline
from rleval.results import BadNewsError


def chooses(chance):
    return {
        "name": f"p{chance}",
        "source": lambda batch: [[1 - chance, chance]] * len(batch),
        "output": "probs",
    }


@pytest.mark.filterwarnings("ignore:All the episodes are the same")
@pytest.mark.slow
def test_the_backtest_plays_in_the_mode_and_over_the_horizon_of_the_estimates(pipeline, store):
    """Greedy play earns 0 or 3. Sampled over two steps it earns 1.5 p at gamma 0.5."""
    result = pipeline(
        {
            "name": "backtest",
            "gamma": 0.5,
            "env": {"id": "toys:PaysAction", "kwargs": {"rewards": [0, 0, 0]}},
            "collect": {"policy": {"source": "toys:coin", "output": "probs"}, "duration": 400},
            "policies": [chooses(0.3), chooses(0.8)],
            "evaluate": {"duration": 500, "mode": "greedy"},
            "metrics": [{"name": "always", "of": "reward", "reduce": "min"}],
            "ope": {"mode": "sample", "horizon": 2},
        }
    )
    for each, chance in zip(result.checkpoints, (0.3, 0.8), strict=True):
        assert each.truth["low"] < 1.5 * chance < each.truth["high"]
        assert each.ope_metrics["always"]["low"] < chance**2 < each.ope_metrics["always"]["high"]
    errors = [abs(each.ope["fqe"]["value"] / each.truth["mean"] - 1) for each in result.checkpoints]
    logged = store().get_run(result.run_id).data.metrics
    assert [
        logged[f"backtest/fqe/{name}"] for name in ("error", "rank_correlation", "regret")
    ] == pytest.approx([np.mean(errors), 1, 0])
    assert logged["ope/recommended"] == pytest.approx(1.2, rel=0.01)
    page = Path(result.report).read_text()
    assert "Backtest against online episodes" in page
    assert "Off-policy diagnostics" in page


def test_an_estimate_beyond_a_plot_is_an_arrow_and_never_a_dot():
    axes = drawing.canvas("")
    drawing.untrusted(axes, np.arange(3), np.array([-50.0, 5, 200]), drawing.BLUE, (0, 10))
    assert {line.get_marker(): list(line.get_ydata()) for line in axes.lines} == {
        "v": [0],
        "o": [5],
        "^": [10],
    }


@pytest.mark.slow
def test_with_no_simulator_the_gate_decides_on_trusted_estimates_only(pipeline, tmp_path):
    generator = np.random.default_rng(0)
    actions = generator.integers(2, size=2000)
    log = pd.DataFrame({"obs_0": 0.0, "action": actions, "action_prob": 0.5})
    log["reward"], log["info.risk"] = actions + generator.normal(size=2000), actions
    log.to_csv(tmp_path / "log.csv", index=False)

    def night(*chances, ope=(), **gate):
        config = {
            "name": "no simulator",
            "policies": list(map(chooses, chances)),
            "metrics": [{"name": "risk", "of": "info.risk"}],
            "ope": {"dataset": tmp_path / "log.csv"} | dict(ope),
            "gate": gate,
        }
        try:
            return pipeline(config)
        except BadNewsError as error:
            return error.result

    assert night(0.2, ope={"duration": 10}).outcome == "inconclusive"
    first = night(0.3)
    assert headline(first).startswith("first, promoted to version 1: p0.3 has discounted_return")
    assert night(0.7, guards=[{"metric": "risk", "direction": "min"}]).outcome == "regressed"
    better = night(0.1, 0.8)
    assert (better.outcome, better.best, better.gate.promoted) == ("better", "p0.8", "2")
    assert better.gate.verdicts[0]["low"] < 0.8 - 0.3 < better.gate.verdicts[0]["high"]
    assert "estimated on the log" in Path(better.report).read_text()
    assert rleval.load_policy("models:/no simulator@champion").model([0])[0][1] == 0.8


@pytest.mark.slow
def test_a_night_records_segments_and_keeps_its_window_when_resumed(pipeline, store, tmp_path):
    pays = {"<b>ä/@|": 1, "x" * 300: 2, None: 3}
    rows = [(name, action, action * pay) for name, pay in pays.items() for action in [0, 1] * 50]
    log = pd.DataFrame([*rows, ("LI", 0, 0)], columns=["info.country", "action", "reward"])
    now = pd.Timestamp.now("UTC")
    log = log.assign(obs=0.0, action_prob=0.5, time=now - pd.Timedelta(days=1))
    pd.concat([log, log.assign(reward=99, time=now - pd.Timedelta(days=8))]).to_csv(tmp_path / "log.csv")
    ope = {"dataset": {"path": tmp_path / "log.csv", "since": "7d"}, "estimators": ["wis"]}

    def night(by, **options):
        return pipeline({"name": "segments", "policies": [chooses(0.8)], "ope": ope | {"by": by}}, **options)

    def since(result):
        return pd.Timestamp(store().get_run(result.run_id).data.tags["ope.since"])

    with pytest.raises(BadNewsError, match="Did you mean 'country'") as failed:
        night("info.county")
    result = night("info.country", resume=True)
    assert since(result) == since(failed.value.result) < since(night(None))
    assert abs(now - since(result) - pd.Timedelta(days=7)) < pd.Timedelta("1h")
    (checkpoint,) = result.checkpoints
    assert list(checkpoint.ope_segments) == ["<b>ä/@|", "LI", "x" * 300, "(missing)"]
    assert checkpoint.ope["wis"]["episodes"] == 301
    child = store().get_run(checkpoint.run_id).data
    assert child.metrics["ope_segment/_x3c_b_x3e_ä_x2f__x40__x7c_/wis"] == pytest.approx(0.8)
    assert "only 1 of the 30 episodes" in child.tags["ope_segment.LI.reason"]
    parent = store().get_run(result.run_id).data.metrics
    assert parent["ope_segment/_x28_missing_x29_/recommended"] == pytest.approx(2.4)
    page = Path(result.report).read_text()
    assert "&lt;b&gt;ä/@|" in page
    assert "none trusted" in page
