"""Payoffs, ratings and rings, and the guard on each opponent, on returns that are given."""

import runpy

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import arrays
from scipy import stats
from toys import ROOT

from rleval.config import GateConfig
from rleval.verdict.league.standings import Standings, rings
from rleval.verdict.sequential import Played, decide


def standings(returns, exact=False):
    returns = np.asarray(returns, float)
    return Standings(returns, np.full(returns.shape[:2], exact), returns.shape[2], 0.95)


def test_ratings_are_the_least_squares_fit_of_the_leads():
    returns = np.random.default_rng(0).normal(size=(5, 5, 8))
    payoffs, unit = returns.mean(2), np.eye(5)
    pairs = [(i, j) for i in range(5) for j in range(i)]
    design, leads = [unit[i] - unit[j] for i, j in pairs], [payoffs[i, j] - payoffs[j, i] for i, j in pairs]
    fit = np.linalg.lstsq(np.array(design), np.array(leads))[0]
    assert standings(returns).ratings()[:, 0] == pytest.approx(fit)


def test_luck_that_a_seed_gives_to_all_pairs_counts_once():
    luck, returns = np.resize([-1.0, 1.0], 400), np.zeros((4, 4, 400))
    returns[0, 1:] = luck
    half = stats.t.ppf(0.975, 399) * stats.sem(luck) * 3 / 4
    assert standings(returns).ratings()[0] == pytest.approx([0, -half, half])


def test_ten_wins_in_ten_are_not_taken_for_a_certain_win():
    wins = np.multiply.outer([[0, 1], [-1, 0]], np.ones(10))
    least = stats.binomtest(10, 10).proportion_ci().low
    assert standings(wins).payoffs()[0, 1] == pytest.approx([1, 2 * least - 1, 1])
    assert standings(wins, exact=True).payoffs()[0, 1].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    "case", ["3 equals, 100 seeds", "4 on a ladder, shared luck", "one of 3 almost unbeaten"]
)
def test_the_intervals_of_ratings_cover_the_truth_and_no_ring_is_false(case):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/league.py"))
    game, strengths, seeds, rules = benchmark["CASES"][case]
    held, worst, ringed = benchmark["simulate"](game, strengths, seeds, 200, **rules)
    assert (held > 0.93, worst > 0.9, ringed) == (True, True, 0)


def test_a_ring_in_the_means_is_reported_only_once_the_games_show_it():
    ring = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]])

    def found(seeds):
        return rings(standings(np.multiply.outer(ring, np.resize([1, 1, 1, -1, -1], seeds))).beats())

    assert (found(20), found(500)) == ([], [[0, 1, 2]])


@given(arrays(np.int8, (6, 6)))
def test_each_win_that_is_part_of_a_ring_is_in_a_reported_one(scores):
    beats = scores > scores.T
    reaches = np.linalg.matrix_power(beats + np.eye(6), 6) > 0
    wins = {pair for ring in rings(beats) for pair in zip(ring, [*ring[1:], ring[0]], strict=True)}
    assert wins == set(map(tuple, np.argwhere(beats & reaches.T).tolist()))


def judged(gains, **gate):
    """`gains` are the candidate's, with a row for each seed and a column for each opponent."""
    opponents = ["old", "new"]

    def play(who, variant, n):
        return Played({"return": np.resize(gains, (n, 2)) * (who == "candidate")}, opponents=opponents)

    return decide(GateConfig(**gate).guarding(opponents), 0.95, play)


def test_a_gain_over_the_pool_does_not_make_up_for_a_loss_to_one_opponent():
    gains = [[-0.5, 4.0], [-1.5, 6.0]]
    found = judged(gains)
    assert [(each["outcome"], each["value"]) for each in found.checks] == [
        ("better", 2),
        ("regressed", -1),
        ("better", 5),
    ]
    assert (found.outcome, found.reason) == ("regressed", "The guard on return against old failed.")
    assert judged(gains, opponent_margin=2).outcome == "better"


@pytest.mark.parametrize("statistic", ["mean", "iqm", {"cvar": 0.5}])
def test_two_games_of_a_seed_that_go_alike_are_no_surer_than_one(statistic):
    gains = np.random.default_rng(0).normal(size=(100, 1))
    main, guard, _ = judged(gains.repeat(2, 1), max_episodes=100, statistic=statistic).checks
    assert main["episodes"] == 100
    assert main["high"] - main["low"] == pytest.approx(guard["high"] - guard["low"], rel=0.1)
