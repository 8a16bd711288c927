"""What log would give importance weights enough effective episodes.

With a chi-square divergence of d between the two policies at each of L steps, n episodes count as about
n / (1 + d)^L. The divergence follows from the logged ratios, also for a logger that mixes in the target.
"""

import math

import numpy as np

from rleval.ope.trust import MIN_EFFECTIVE_EPISODES, about
from rleval.spaces.trees import Array

_SHARES = tuple(each / 100 for each in (1, 2, 5, *range(10, 100, 10), 95, 99))
_MAX_RATIOS = 200_000
_MOST_EPISODES = 10**9


def better_log(log_ratios: Array, episodes: int, ess: float) -> str:
    """For a log whose effective sample size is too small. The ratios are by step."""
    length, ratios = len(log_ratios) / episodes, np.exp(np.minimum(log_ratios[:_MAX_RATIOS], 100))
    lacking = 1 - ratios.mean()  # The target's chance of an action that the logger never takes.
    if lacking <= max(3 * ratios.std() / math.sqrt(len(ratios)), 1e-6):
        lacking = 0.0

    def lost_by_step(share: float) -> float:
        """The logarithm of 1 + d, if the logger let the target act at this share of its steps."""
        if lacking and not share:
            return math.inf
        seen = float(((ratios - 1) ** 2 / (1 - share + share * ratios)).mean())
        return math.log1p((1 - share) ** 2 * (seen + (lacking / share if share else 0)))

    room, lost = math.log(episodes / MIN_EFFECTIVE_EPISODES), lost_by_step(0)
    ways = []
    if ess and lost * length < math.log(_MOST_EPISODES / MIN_EFFECTIVE_EPISODES):
        ways.append(
            f"about {about(MIN_EFFECTIVE_EPISODES * max(math.exp(lost * length), episodes / ess))} episodes"
        )
    share = next((each for each in _SHARES if lost_by_step(each) * length <= room), None)
    if share:
        ways.append(f"a log of this size in which the target chooses {share:.0%} of the actions")
    elif lost:
        ways.append(f"{MIN_EFFECTIVE_EPISODES} episodes of the target itself")
    if lost <= room < lost * length:
        ways.append(f"a horizon of about {int(room / lost)}")
    return f"Weights would need {', or '.join(ways)}."
