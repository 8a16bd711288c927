"""Looking for rules that set apart the pairs with the lowest gains. Nothing here is a finding yet.

A rule's score is the z-score of its pairs' mean gain against that of the other pairs or, if it is
smaller, against 0.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rleval.spaces.trees import Array
from rleval.verdict.explanation.features import Starts
from rleval.verdict.explanation.rules import Condition, Rule, roundest_between

FEWEST_PAIRS = 3
_MOST_RULES = 5
_COARSE_BINS, _FINE_BINS = 16, 32
_SHORTLIST = 3
_FEATURES_AT_ONCE = 1024
_CLIPPED_SHARE = 0.02
_MOST_KEPT = 0.8
"""Of a rule's pairs, by a second condition. One that drops fewer may only be fitting a few odd pairs."""
_Z_OF_A_BOUND = 2.5
"""What each end of a band, or each of two tails, must show by itself."""
_COST_OF_A_BOUND = 4.0
"""In squared z. There are more bands than thresholds, so by luck alone the best band would score higher."""


def proposals(starts: Starts, rows: Array, gains: Array) -> Iterator[Rule]:
    """From these rows alone, the best rule, then the best on the rows that it leaves, and so on.

    A feature leads only one rule, as a slope would otherwise give a rule for each of its steps. Its
    categories count as features.
    """
    values, gains = starts.values[rows], _clipped(gains[rows])
    known = np.nan_to_num(starts.values)
    is_whole = ((known == known.round()) & (abs(known) < 2**51)).all(0)
    columns = np.arange(values.shape[1])
    for place in range(_MOST_RULES):
        if (rule := _best_rule(values, gains, columns, is_whole)) is None:
            return
        left, first = ~rule.holds(values), rule.conditions[0]
        if place and _z(gains, ~left, np.ones_like(left)) < _beyond_luck(len(columns)):
            return
        yield rule
        is_one_value = first.is_whole and not first.is_outside and first.high - first.low == 1
        values, gains = values[left], gains[left]
        columns = columns if is_one_value else columns[columns != first.column]


def _beyond_luck(features: int) -> float:
    """The z-score that a further rule or condition needs: 1 more than the best of so many has by luck."""
    return math.sqrt(2 * math.log(features * _COARSE_BINS)) + 1


def _clipped(gains: Array) -> Array:
    """So that a few extreme pairs do not pick the rule."""
    ordered, cut = np.sort(gains), max(FEWEST_PAIRS - 1, int(_CLIPPED_SHARE * len(gains)))
    high = ordered[-1 - cut]
    low = ordered[cut] if ordered[cut] < min(ordered[len(gains) // 2], 0) else ordered[0]
    return np.asarray(np.clip(gains, low, high) / (max(-low, abs(high)) or 1))


def _best_rule(values: Array, gains: Array, columns: Array, is_whole: Array) -> Rule | None:
    def best(within: Array, among: Array) -> Condition | None:
        return _best_condition(values[within], gains[within], among, is_whole)

    everywhere = np.ones(len(gains), bool)
    if (first := best(everywhere, columns)) is None:
        return None
    inside, others = first.holds(values), columns[columns != first.column]
    second = best(inside, others)
    if second is None:
        return Rule((first,))
    both = inside & second.holds(values)
    if both.sum() > _MOST_KEPT * inside.sum() or _z(gains, both, inside) < _beyond_luck(len(columns)):
        return Rule((first,))
    refitted = best(second.holds(values), np.array([first.column])) or first
    rules = Rule((first,)), Rule((refitted, second))
    return max(rules, key=lambda rule: _z(gains, rule.holds(values), everywhere))


def _best_condition(values: Array, gains: Array, columns: Array, is_whole: Array) -> Condition | None:
    """All features on a coarse grid, the best few on a finer one, and then the winner near its bounds."""
    if (pairs := len(gains)) < 2 * FEWEST_PAIRS or gains.min() == gains.max():
        return None
    if len(columns) > _SHORTLIST:
        parts = np.array_split(columns, -(-len(columns) // _FEATURES_AT_ONCE))
        grid = np.linspace(0, pairs, _COARSE_BINS + 1)
        best = [_scores(values[:, part], gains, grid)[0].max((0, 1, 2)) for part in parts]
        columns = np.sort(columns[np.argsort(-np.concatenate(best), kind="stable")[:_SHORTLIST]])

    def best_on(grid: Array, among: list[int]) -> Condition | None:
        found = [each for one in among for each in _shapes(values, gains, one, bool(is_whole[one]), grid)]
        found.sort(key=lambda each: -each[0])
        return next((each for _, each in found if _needs_its_bounds(each, values, gains)), None)

    rough = best_on(np.linspace(0, pairs, _FINE_BINS + 1), columns.tolist())
    if rough is None or pairs <= _FINE_BINS:
        return rough
    near = np.linspace(-1, 1, _FINE_BINS + 1) * pairs / _FINE_BINS
    cuts = [(values[:, rough.column] < bound).sum() for bound in (rough.low, rough.high)]
    return best_on(np.concatenate([[0, pairs], *(each + near for each in cuts)]), [rough.column]) or rough


def _scores(values: Array, gains: Array, grid: Array) -> tuple[Array, Array, Array]:
    """Squared scores by (inside or outside, lower cut, upper cut, feature), the cuts, and the sorted values.

    A cut is the number of values below it, and is the first from a point of the grid on that parts no equal
    values. What is no rule scores -1.
    """
    pairs, order = len(gains), np.argsort(values, axis=0)
    ordered, known = np.take_along_axis(values, order, 0), (~np.isnan(values)).sum(0)
    places = np.where(ordered[1:] > ordered[:-1], np.arange(1, pairs)[:, None], known)
    next_cut = np.minimum.accumulate(np.vstack([0 * known, places, known])[::-1])[::-1]
    last = np.where(places < known, places, 0).max(0)  # Or a rare highest value would have no cut below it.
    cuts = np.sort(np.vstack([next_cut[np.unique(grid.round().clip(0, pairs).astype(int))], last]), axis=0)
    mean, spread = gains.mean(), gains.std()
    below = np.take_along_axis(np.vstack([0 * known, ((gains - mean) / spread)[order].cumsum(0)]), cuts, 0)
    counts, sums = cuts[None] - cuts[:, None], below[None] - below[:, None]
    has_two_bounds = (cuts > 0)[:, None] & (cuts < known)[None]
    is_rule = np.stack([(counts > 0) & (counts < known), (counts > 0) & has_two_bounds])
    counts, sums = np.stack([counts, known - counts]), np.stack([sums, below[-1] - sums])
    is_rule &= (counts >= FEWEST_PAIRS) & (counts <= pairs - FEWEST_PAIRS)
    counts = counts.clip(1, pairs - 1)
    against_zero = (sums + counts * (mean / spread)) / np.sqrt(counts)
    z = -np.maximum(sums / np.sqrt(counts * (1 - counts / pairs)), against_zero)
    return np.where(is_rule & (z > 0), (z**2 - _COST_OF_A_BOUND * has_two_bounds).clip(0), -1), cuts, ordered


def _shapes(
    values: Array, gains: Array, column: int, is_whole: bool, grid: Array
) -> Iterator[tuple[float, Condition]]:
    """One feature's best threshold, band and pair of tails, with their scores."""
    scores, cuts, ordered = (each[..., 0] for each in _scores(values[:, [column]], gains, grid))

    def bound(cut: int) -> float:
        if cut in (0, cuts[-1]):
            return math.inf if cut else -math.inf
        low, high = map(float, ordered[cut - 1 : cut + 1])
        return (low + high - 1) // 2 + 0.5 if is_whole else roundest_between(low, high)

    is_band = (cuts > 0)[:, None] & (cuts < cuts[-1])[None]
    shapes = np.where(is_band, -1, scores[0]), np.where(is_band, scores[0], -1), scores[1]
    for table, is_outside in zip(shapes, (False, False, True), strict=True):
        low, high = divmod(int(table.argmax()), len(table))
        if (score := table[low, high]) > 0:
            yield score, Condition(column, bound(cuts[low]), bound(cuts[high]), is_outside, is_whole)


def _needs_its_bounds(condition: Condition, values: Array, gains: Array) -> bool:
    """Each of two bounds is judged by the spread of the pairs on either side of it, and not of all pairs."""
    if math.isinf(condition.low) or math.isinf(condition.high):
        return True
    holds, band = condition.holds(values), replace(condition, is_outside=False)
    sides = replace(band, low=-math.inf).holds(values), replace(band, high=math.inf).holds(values)
    return all(_z(gains, holds & side, side) >= _Z_OF_A_BOUND for side in sides)


def _z(gains: Array, inside: Array, among: Array) -> float:
    """How far the mean gain inside lies below that of the others among these."""
    count, total = inside.sum(), among.sum()
    if count in (0, total) or not (spread := gains[among].std()):
        return 0.0
    return float((gains[among].mean() - gains[inside].mean()) / spread * np.sqrt(count / (1 - count / total)))
