"""Whether the probabilities logged for discrete actions are those that the actions were drawn with.

Only p, the probability of the action taken, is known. Each test holds for any behaviour policy, however it
depends on the state and changes over time.
"""

from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Discrete, MultiBinary, MultiDiscrete

from rleval import spaces
from rleval.datasets.checks import e_values
from rleval.datasets.checks.e_values import SLACK, STAKES
from rleval.datasets.checks.sample import Predictor, Sample, numbered, row_hashes
from rleval.spaces import Space
from rleval.spaces.categorical import NamedActions
from rleval.spaces.trees import Array

ADVICE = "Log the probability of the action that was taken, with exploration and masks, and do not round it."

_CERTAIN = 1 - 1e-9
_MAX_PREDICTED = 16
_FLOORS = (0.001, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3)


def contradictions(sample: Sample, space: Space | None, *, is_ours: bool) -> Iterator[str]:
    """rleval's own collector may be certain of two actions in one state: it can have a memory."""
    assert sample.logp is not None
    chances, actions = np.exp(sample.logp.clip(-300, 300)), numbered(row_hashes(sample.actions))
    if chances.max() > 1 + 1e-5:
        yield f"one is {chances.max():.4g}, for a discrete action. Is it in percent, or not a logarithm?"
    if not is_ours and _is_certain_of_two(sample, actions, chances):
        yield (
            "two different actions each have probability 1 in the same state. Log the probability under "
            "exploration, not the greedy one."
        )
    if not is_ours and (found := _constant(sample, actions, chances)):
        yield f"{found} {ADVICE}"
    if len(sample) < 10 or chances.min() > _CERTAIN:
        return
    for test in (
        _too_few_others,
        _too_often,
        _too_small,
        _too_often_together,
        _over_one,
        _floored,
        _too_often_somewhere,
        _sticky,
        _never_small,
    ):
        if found := test(sample, actions, chances, space):
            yield f"{found} {ADVICE}"


def _is_certain_of_two(sample: Sample, actions: Array, chances: Array) -> bool:
    """In a state that never shows a choice. Elsewhere, an unlogged mask may have forced the actions."""
    if not (certain := chances > _CERTAIN).any():
        return False
    states = sample.state_numbers
    is_forced = np.bincount(states, ~certain) == 0
    if certain.mean() <= 0.9:
        is_forced &= np.bincount(states) >= 20
    rows = is_forced[states]
    return len(np.unique(states[rows] * (actions.max() + 1) + actions[rows])) > int(is_forced.sum())


def _name(sample: Sample, row: int, space: Space | None) -> str:
    parts = [f"{part:g}" for part in sample.actions[row]]
    if isinstance(space, NamedActions):
        return repr(space.names[int(sample.actions[row, 0])])
    return parts[0] if len(parts) == 1 else f"[{', '.join(parts)}]"


def _too_few_others(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """For each step whose action has p > 1/2, (1 - p) / p steps are expected with a less likely one."""
    likely = chances > 0.5 * SLACK
    expected = np.where(likely, (1 - chances) / chances, 0)
    if not e_values.rejects(np.where(likely, expected / SLACK, -1)):
        return None
    return (
        f"they lead one to expect {expected.sum():.0f} steps with an unlikely action, and there are "
        f"{(~likely).sum()}. Are they those of the greedy action?"
    )


def _too_often(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """In any set of states, [a = b] / p has a mean of at most 1 for each action b."""
    groupings = {"": np.zeros(len(sample), int)}
    if sample.states_recur and sample.state_numbers.any():
        groupings["in one state, "] = sample.state_numbers
    for where, groups in groupings.items():
        cells = numbered(groups * (actions.max() + 1) + actions) if where else actions
        sizes, hits = np.bincount(groups)[groups], np.bincount(cells)
        # The cap keeps a rare action of a huge space, tested only for having been seen, from rejecting.
        weights = np.minimum(1 / (chances * SLACK), sizes / 3).astype(np.float32)
        rows = np.zeros(len(hits), int)
        rows[cells] = np.arange(len(sample))
        excess, needed = np.bincount(cells, weights) - sizes[rows], e_values.log_threshold(len(hits))
        if excess.max() * STAKES[0] < needed:
            continue
        log_e_values = np.max(
            [
                np.bincount(cells, np.log1p(stake * (weights - 1))) + (sizes[rows] - hits) * np.log1p(-stake)
                for stake in STAKES
            ],
            axis=0,
        )
        if log_e_values.max() > needed:
            row = rows[cell := log_e_values.argmax()]
            return (
                f"{where}action {_name(sample, row, space)} was taken in {hits[cell]} of {sizes[row]} steps, "
                f"{(1 / chances[cells == cell]).sum() / sizes[row]:.3g} times as often as they allow."
            )
    return None


def _too_often_together(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """Actions may be too frequent only as a set. One half of the log picks it, and the other tests it."""
    for half in (sample.is_second_half, ~sample.is_second_half):
        chosen = np.bincount(actions[half], 1 / chances[half], actions.max() + 1) > half.sum() * SLACK
        if (count := chosen.sum()) < 2:
            continue
        ratios = chosen[actions[~half]] / (count * chances[~half])
        if e_values.rejects(ratios / SLACK - 1, 2):
            return f"{count} actions were together taken {ratios.mean():.3g} times as often as they allow."
    return None


def _too_small(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """Over any k actions, [a is one of them] / p has a mean of at most k."""
    among: Array | float = 1.0
    if (index := _places_in_mask(sample, space)) is not None:
        assert sample.masks is not None
        among, count = sample.masks[np.arange(len(sample)), index], np.maximum(sample.masks.sum(axis=1), 1)
    elif isinstance(space, Discrete | MultiDiscrete | MultiBinary):
        count = np.prod(spaces.choices(space)[0], dtype=float)
    else:
        return None
    if not e_values.rejects((ratios := among / (count * chances)) / SLACK - 1):
        return None
    return f"they are {ratios.mean():.3g} times too small to add up to 1 over the actions that were allowed."


def _places_in_mask(sample: Sample, space: Space | None) -> Array | None:
    if sample.masks is None or sample.actions.shape[1] > 1:
        return None
    index = sample.actions[:, 0].astype(int) - (space.start if isinstance(space, Discrete) else 0)
    return np.asarray(index) if 0 <= index.min() <= index.max() < sample.masks.shape[1] else None


def _over_one(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """Actions whose probability in a state never changes, though it had time to, must add up to 1 at most."""
    if not sample.states_recur:
        return None
    cells = numbered(sample.state_numbers * (actions.max() + 1) + actions)
    rows, hits = np.zeros(cells.max() + 1, int), np.bincount(cells)
    rows[cells] = np.arange(len(sample))
    own = chances[rows]
    is_fixed = (np.bincount(cells, np.abs(chances / own[cells] - 1) > 1e-4) == 0) & (hits * (1 - own) >= 10)
    totals = np.bincount(sample.state_numbers[rows], own * is_fixed)
    if totals.max() <= 1.05:
        return None
    return f"in one state, each action always has the same one, and they add up to {totals.max():.3g}."


def _floored(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """Of k actions, those with floor <= p <= 1 - floor give 1 - 1 / (k p) a mean of at least 0."""
    count = int(actions.max()) + 1
    floors = [floor for floor in _FLOORS if floor * count < 1 and floor > chances.min() / SLACK]
    for floor in floors[:2] if np.bincount(actions).min() >= 5 else ():
        counted = (chances >= floor / SLACK) & (chances <= 1 - 0.8 * floor)
        gains = np.where(counted, 1 / (count * chances * SLACK) - 1, 0)
        if e_values.rejects(gains, 2):
            return "the small ones are too large for how seldom their actions were taken. Were they clipped?"
    return None


def _too_often_somewhere(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """One half of the log predicts which action is too frequent in each state. The other half tests that."""
    counts = np.bincount(actions)
    common = np.argsort(-counts, kind="stable")[:_MAX_PREDICTED]
    common = common[counts[common] >= 10]
    if len(sample) < 60 or not common.size or not sample.state_numbers.any():
        return None
    weights = 1 / (chances * SLACK)
    excess = (actions[:, None] == common) * np.minimum(weights, 4 * len(counts))[:, None] - 1
    predicted = _predicted(sample, excess)
    best = predicted.argmax(axis=1)
    expected, ratios = predicted[np.arange(len(sample)), best], (actions == common[best]) * weights
    for least in (0, 0.3):
        if e_values.rejects(ratios[expected > least] - 1, 2):
            return (
                "the observation tells which action will be taken, "
                f"{ratios[expected > least].mean() * SLACK:.3g} times as often as they allow."
            )
    return None


def _predicted(sample: Sample, values: Array) -> Array:
    if not sample.states_recur:
        return Predictor(sample, with_last_action=False)(values)
    cells, size = 2 * sample.state_numbers + sample.is_second_half, 2 * sample.state_numbers.max() + 2
    sums = np.column_stack([np.bincount(cells, column, size) for column in values.T])
    return np.asarray((sums / (np.bincount(cells, minlength=size)[:, None] + 2))[cells ^ 1])


def _sticky(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    ratios = ((actions == np.roll(actions, 1)) / chances)[sample.time > 0]
    if not e_values.rejects(ratios / SLACK - 1):
        return None
    return f"an action repeats the one before {ratios.mean():.3g} times as often as they allow."


def _constant(sample: Sample, actions: Array, chances: Array) -> str | None:
    """One p on every row allows 1 / p actions in a state. If more are taken, the state must tell which."""
    counts = np.bincount(actions)
    is_open = (
        np.ptp(chances) > 1e-6 or sample.masks is not None or sample.states_recur or not sample.shows_all
    )
    if (
        is_open
        or len(counts) > _MAX_PREDICTED
        or counts.min() < 100
        or counts.max() > 0.75 * chances[0] * len(sample)
    ):
        return None
    guesses = _predicted(sample, (actions[:, None] == np.arange(len(counts))) * 1.0).argmax(axis=1)
    if (guesses == actions).sum() > counts.max() + 2 * np.sqrt(counts.max()):
        return None
    return (
        f"each is {chances[0]:.3g}, but {len(counts)} actions are taken, whatever the observation. If only "
        "some were allowed at each step, log `action_mask`."
    )


def _never_small(sample: Sample, actions: Array, chances: Array, space: Space | None) -> str | None:
    """1 / p has the number of possible actions as its mean. An unlogged mask could explain fewer."""
    count, weights = int(actions.max()) + 1, 1 / chances[chances < _CERTAIN]
    if sample.masks is not None or len(weights) < 30 * count:
        return None
    mean, error = weights.mean(), 5 * weights.std() / np.sqrt(len(weights))
    if sample.actions.shape[1] > 1 and weights.max() < len(weights) / 100 and mean + error < count / 1.5:
        cause = "Are they those of one part of the action?"
    elif (
        weights.max() <= count * SLACK <= 9
        and abs(mean - round(mean)) > error + 0.02 * mean
        and mean + error < 0.9 * count
    ):
        cause = "Are they those of the greedy action?"
    else:
        return None
    return (
        f"{count} different actions were taken, but they are large enough for only {mean:.2g}. {cause} "
        "If not all were allowed in each state, log `action_mask`."
    )
