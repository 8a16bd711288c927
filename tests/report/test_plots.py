from rleval.report.plots import curves
from rleval.results import CheckpointResult, RunResult


def test_the_returns_of_many_agents_do_not_crowd_out_the_plot_of_a_metric():
    names = ["return", *(f"return/agent_{each}" for each in range(9)), "goals"]
    online = {name: {"mean": 1.0, "low": 0.0, "high": 2.0, "mode": "greedy"} for name in names}
    result = RunResult("night", "", "", "", "", "", [CheckpointResult("team", None, "", online)])
    assert any("Online goals" in each for each in curves(result))
