"""Simulated tournaments: how often a rating's interval holds the truth, and how often a ring is false."""

import numpy as np
from scipy import special

from rleval.verdict.league.standings import Standings, rings

TOURNAMENTS = 1000


def board_game(generator, strengths, seeds, *, draws=0.0, shared=0.0):
    """A win pays 1 and a loss -1, and the first seat has an edge. Gives the returns and their expectations.

    `shared` is the share of the luck's variance that the seed fixes for all who sit in a seat.
    """
    size, edge = len(strengths), np.subtract.outer(strengths, strengths) + 0.4
    luck = shared**0.5 * generator.standard_normal(seeds)
    luck = luck + (1 - shared) ** 0.5 * generator.standard_normal((size, size, seeds))
    first = 1.0 * (edge[..., None] + luck > draws) - (edge[..., None] + luck < -draws)
    expected = special.ndtr(edge - draws) - special.ndtr(-edge - draws)
    return (first - first.transpose(1, 0, 2)) / 2, (expected - expected.T) / 2


def scores(generator, strengths, seeds):
    """Not zero-sum, and skewed: each gets a log-normal score, which a strong opponent lowers."""
    means = np.exp(strengths[:, None] - strengths / 2)
    return means[..., None] * generator.lognormal(-0.5, 1, (*means.shape, seeds)), means


def simulate(game, strengths, seeds, tournaments=TOURNAMENTS, **rules):
    """The share of ratings' intervals that hold, in all and for the worst player, and that with a ring."""
    generator, held, ringed = np.random.default_rng(0), [], 0
    for _ in range(tournaments):
        returns, expected = game(generator, np.array(strengths, float), seeds, **rules)
        standings = Standings(returns, np.zeros(expected.shape, bool), seeds, 0.95)
        (_, low, high), truth = standings.ratings().T, (expected - expected.T).mean(1)
        held.append((low <= truth) & (truth <= high))
        ringed += bool(rings(standings.beats()))
    return np.mean(held), np.mean(held, axis=0).min(), ringed / tournaments


CASES = {
    "3 equals, 100 seeds": (board_game, [0] * 3, 100, {}),
    "3 equals, 10 seeds": (board_game, [0] * 3, 10, {}),
    "10 equals, 30 seeds": (board_game, [0] * 10, 30, {}),
    "4 on a ladder, shared luck": (board_game, [0, 0.3, 0.6, 0.9], 100, {"shared": 0.8}),
    "4 on a ladder, 95% draws": (board_game, [0, 0.1, 0.2, 0.3], 50, {"draws": 2.2}),
    "one of 3 almost unbeaten": (board_game, [0, 0, 2.8], 50, {}),
    "4 with skewed scores": (scores, [0, 0, 0.3, 0.6], 30, {}),
}


def found_rings(win, seeds, tournaments=TOURNAMENTS):
    """The share of tournaments that report a true ring of three, in which each wins with that chance."""
    generator, ring = np.random.default_rng(0), np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]])
    chances = 0.5 + (win - 0.5) * ring[..., None]
    firsts = np.where(generator.random((tournaments, 3, 3, seeds)) < chances, 1, -1)
    tables = (
        Standings(each, np.zeros((3, 3), bool), seeds, 0.95) for each in (firsts - firsts.swapaxes(1, 2)) / 2
    )
    return np.mean([bool(rings(each.beats())) for each in tables])


def main():
    print(f"{TOURNAMENTS} tournaments: intervals that hold, those of the worst-served player, false rings")
    for name, (game, strengths, seeds, rules) in CASES.items():
        print(f"  {name:<28}", *(f"{each:6.1%}" for each in simulate(game, strengths, seeds, **rules)))
    for win, seeds in ((0.7, 100), (0.6, 100), (0.6, 400)):
        print(f"A ring of {win:.0%} wins is found with {seeds} seeds: {found_rings(win, seeds):.1%}")


if __name__ == "__main__":
    main()
