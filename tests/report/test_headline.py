import math

import pytest
from toys import coin

import rleval
from rleval.report.headline import headline
from rleval.results import CheckpointResult, RunResult


@pytest.fixture(scope="module")
def row():
    """Three steps pay 1 each: a return of 3, and 1.5 over two steps at gamma 0.5."""
    policy = rleval.load_policy(coin, output="probs")
    log = rleval.collect(policy, "toys:Scripted", duration=200)
    table = rleval.estimate(policy, log, estimators=["wis"], mode="sample", gamma=0.5, horizon=2)
    return table.loc["wis"].to_dict() | {"of": "reward"}


def estimated(row, best):
    behaviour = {"return": {"mean": 3, "low": 3, "high": 3, "n": 200, "mode": "sample"}}
    checkpoints = [CheckpointResult("coin", None, "", ope={"wis": row})]
    return headline(RunResult("night", "", "", "", "", "", checkpoints, behaviour, best=best))


def test_an_estimate_stands_beside_the_same_quantity_of_the_log(row):
    line = estimated(row, "coin")
    assert line.startswith("Discounted_return: coin, 1.50 ")
    assert "Behaviour policy: 1.50 on the same log, a difference of " in line


def test_with_nothing_alike_to_stand_beside_the_behaviour_policy_is_left_out(row):
    assert "Behaviour" not in estimated(row | {"difference": math.nan}, "coin")
    assert "Behaviour" not in estimated(row | {"trusted": False, "recommended": False}, None)
