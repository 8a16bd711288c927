"""Several looks at a growing set of episodes, with the error rate held across them (Pocock, 1977)."""

import math
from functools import cache
from itertools import pairwise

import numpy as np

_GRID = 601


def unseen_rate(episodes: int) -> float:
    """A failure this common misses all the episodes one time in 20: about 3 / episodes."""
    return float(1 - 0.05 ** (1 / episodes))


def episodes_to_meet(rate: float, but_for: float = 0.05) -> int:
    """The episodes among which a failure of this rate is met, but for that chance."""
    return math.ceil(math.log(but_for) / math.log1p(-rate))


def look_sizes(first: int, most: int, through: int = 0) -> tuple[int, ...]:
    """The episodes double, with a look at `through`, and no last step that adds less than a half."""
    sizes = [first]
    while sizes[-1] < most:
        size = through if sizes[-1] < through <= 3 * sizes[-1] else 2 * sizes[-1]
        sizes.append(size if 3 * size <= 2 * most else most)
    return tuple(sizes)


@cache
def confidence_per_look(sizes: tuple[int, ...], confidence: float) -> float:
    """The level at which all the looks' intervals together hold the truth with `confidence`."""
    from scipy import optimize, special  # Slow to import, and most configs are read without them.

    def staying_inside(bound: float) -> float:
        """The chance that a sum of standard normal steps is within `bound` standard errors at every look."""
        places, masses = np.zeros(1), np.ones(1)
        for before, size in pairwise((0, *sizes)):
            edges = np.linspace(-bound, bound, _GRID) * np.sqrt(size)
            masses = masses @ np.diff(special.ndtr((edges - places[:, None]) / np.sqrt(size - before)))
            places = (edges[1:] + edges[:-1]) / 2
        return float(masses.sum())

    if len(sizes) == 1:
        return confidence
    alone, bonferroni = (-float(special.ndtri((1 - confidence) / (2 * count))) for count in (1, len(sizes)))
    if staying_inside(alone) >= confidence or staying_inside(bonferroni) <= confidence:
        bound = bonferroni  # The grid cannot resolve this level, or looks this close together.
    else:
        bound = optimize.brentq(lambda bound: staying_inside(bound) - confidence, alone, bonferroni)
    return float(1 - 2 * special.ndtr(-bound))
