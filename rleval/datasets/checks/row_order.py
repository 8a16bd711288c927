"""Putting a log's rows into episodes, and checking their order by next observations, step numbers and times.

Only a reader can check this, since an episode keeps each observation once.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from rleval.datasets.failures import Affects, Check, Failure
from rleval.datasets.paging.arrays import Rows
from rleval.datasets.spans import Spans
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

MAX_BROKEN = 0.05
"""The share of episodes that may be left out, as with unfinished ones."""
_MAX_ENVS, _ROWS_TRIED = 256, 3000
_CELLS_AT_ONCE = 2**22


@dataclass
class RowOrder:
    """The columns that show the order of rows. Its methods add what they find wrong to `failures`."""

    observations: Tree
    following: Tree | None
    ended: Array
    place: Callable[[int], str]
    has_ids: bool
    steps: Array | None = None
    """Where they count within each episode."""
    times: Array | None = None
    outcomes: Tree = ()
    """Actions and rewards, which tell envs in lockstep from copies of one row."""
    failures: list[Failure] = field(default_factory=list)

    def in_order(self, spans: Spans) -> Spans:
        """The rows as they stand, unless they follow each other far better in another order.

        With no ids, a span is a stretch of the log, and holds many episodes.
        """
        if (self.has_ids and self.steps is not None) or not (wrong := self._wrong(spans)):
            return spans
        if self._time_limit(self.split_at_ends(spans)) and not self._wrong(spans, by_observations=False):
            return spans
        tried = [
            (self._wrong(other), other, check, detail)
            for other, check, detail in self._other_orders(spans)
            if not self._early_flags(other)
        ]
        fewest, best, check, detail = min(tried, key=lambda each: each[0], default=(wrong, spans, None, ""))
        if check is None or fewest > wrong / 4:
            return spans
        if check == "rows_follow" and any(
            self._are_copies(best[one], best[other]) for one, other in pairwise(range(len(best)))
        ):
            self._fail(check, "all", "Rows are repeated, each right after itself: drop the copies.")
            return spans
        self._fail(check, "nothing", detail)
        return best

    def _early_flags(self, spans: Spans) -> int:
        return int(self.ended[spans.pairs()[0]].sum()) if self.has_ids else 0

    def _are_copies(self, one: Array, other: Array) -> bool:
        count = min(len(one), len(other), _ROWS_TRIED)
        return count >= 3 and all(
            np.array_equal(leaf[one[:count]], leaf[other[:count]])
            for leaf in trees.leaves((self.observations, self.ended, self.outcomes))
        )

    def _may_sort(self, spans: Spans, by_time: Spans) -> bool:
        """Clocks are set back, and with no ids a sort would mix the rows of workers that ran side by side."""
        assert self.times is not None
        untimed = replace(self, times=None)
        now, then = (untimed._wrong(each) + self._early_flags(each) for each in (spans, by_time))
        gaps = np.diff(self.times[by_time.rows])[by_time.has_next[:-1]]
        if self.following is None and (gaps == 0).any():
            return False
        if then < now / 4:
            return True
        is_counter = bool((gaps == 1).all())
        return (self.has_ids or is_counter) and not self._is_seldom_backward(spans)

    def _set_back(self, spans: Spans) -> Array:
        """Whether each row was logged before the one that it follows."""
        assert self.times is not None
        before, after = spans.pairs()
        found = np.zeros(len(self.ended), bool)
        found[after] = self.times[after] < self.times[before]
        return found

    def _is_seldom_backward(self, spans: Spans) -> bool:
        backward = self._set_back(spans)
        if backward.sum() > max(1, MAX_BROKEN * (len(backward) - len(spans))):
            return False
        return int(spans.any(backward).sum()) <= max(1, MAX_BROKEN * len(spans))

    def _other_orders(self, spans: Spans) -> Iterator[tuple[Spans, Check, str]]:
        yield (
            spans.turned_round(),
            "time_runs_forward",
            "The rows run from the newest to the oldest, so they were turned round.",
        )
        if self.times is not None:
            by_time = spans.sorted_by(self.times)
            if self._may_sort(spans, by_time):
                yield (
                    by_time,
                    "time_runs_forward",
                    "The rows are not in the order of their times, so they were sorted.",
                )
        if not self.has_ids and (self.following is not None or self.steps is not None):
            head = spans[0][:_ROWS_TRIED]
            counts = range(2, min(_MAX_ENVS, len(head) // 3) + 1)
            shares = [self._is_wrong(head[:-count], head[count:]).mean() for count in counts]
            if shares:
                envs = counts[int(np.argmax(np.array(shares) <= min(shares) * 1.2))]
                turns = Spans.by_key(spans.episode.astype(np.int64) * envs + spans.time % envs)
                yield (
                    replace(turns, rows=spans.rows[turns.rows]),
                    "rows_follow",
                    f"The rows do not follow each other: {envs} envs take turns in them, as in a replay "
                    "buffer. They were taken apart.",
                )

    def _wrong(self, spans: Spans, *, by_observations: bool = True) -> int:
        return int(self._is_wrong(*spans.pairs(), by_observations=by_observations).sum())

    def _is_wrong(self, before: Array, after: Array, *, by_observations: bool = True) -> Array:
        wrong = self.jumps(before, after) if by_observations else np.zeros(len(before), bool)
        if self.steps is not None:
            wrong |= self.steps[after] != self.steps[before] + 1
        if self.times is not None:
            wrong |= self.times[after] < self.times[before]
        return np.asarray(wrong if self.has_ids else wrong & ~self.ended[before])

    def jumps(self, before: Array, after: Array) -> Array:
        """Where the next observation of one row is not the observation of the other, even up to rounding."""
        found = np.zeros(len(before), bool)
        for seen, following, tolerance in self._leaves:
            size = _rows_at_once(seen)
            for start in range(0, len(before), size):
                one = trees.flatten(following[before[start : start + size]])
                other = trees.flatten(seen[after[start : start + size]])
                differs = one != other
                if tolerance is not None and differs.any():
                    with np.errstate(invalid="ignore", over="ignore"):
                        differs &= ~(np.abs(one - other) <= tolerance + 1e-7 * np.abs(other).clip(max=1e30))
                found[start : start + size] |= differs.any(axis=1)
        return found

    @cached_property
    def _leaves(self) -> list[tuple[Rows, Rows, Array | None]]:
        found = []

        def add(seen: Rows, following: Rows) -> None:
            heads = (trees.flatten(each[: _rows_at_once(seen)]) for each in (seen, following))
            is_float = "f" in (seen.dtype.kind, following.dtype.kind)
            found.append((seen, following, _tolerance(*heads) if is_float else None))

        if self.following is not None:
            trees.apply(add, self.observations, self.following)
        return found

    def split_at_ends(self, spans: Spans) -> Spans:
        if self.has_ids:
            return spans
        pieces, _, places = spans.split(self.ended[spans.rows])
        numbers = np.arange(len(pieces), dtype=np.int32)
        return replace(pieces, numbers=numbers, has_start=pieces.has_start | (places > 0))

    def unbroken(self, spans: Spans) -> Spans:
        """The episodes, cut wherever a row does not follow from the one before."""
        if self.times is not None:
            spans = self._checked_against_times(spans)
        before, after = spans.pairs()
        jumps = self.jumps(before, after)
        if not jumps.any():
            return spans
        if limit := self._time_limit(spans):
            return self._split_every(limit, spans)
        breaks = np.zeros(len(self.ended), bool)
        breaks[before[jumps]] = True
        broken = int(spans.any(breaks).sum())
        check, cause = self._cause(spans, before[jumps], after[jumps], jumps.mean())
        found = (
            f"The rows do not follow each other: in {jumps.sum()} of {len(jumps)} places the next "
            "observation is not that of the following row, first at "
            f"{self.place(int(before[jumps].min()))}. {cause}"
        )
        is_rare = broken <= MAX_BROKEN * len(spans)
        if self.has_ids and self.steps is not None and not is_rare:
            self._fail(check, "episodes", f"{found} If only the next observations are wrong, leave them out.")
            return spans
        is_lost = not self.has_ids and (jumps.mean() > 0.2 or check == "ends_match_flags") and not is_rare
        outcome = "No episode can be told from them" if is_lost else f"{broken} episodes count as unfinished"
        self._fail(check, "nothing" if is_rare else "episodes", f"{found} {outcome}.")
        pieces, owners, places = spans.split(breaks[spans.rows])
        return replace(
            pieces,
            has_start=pieces.has_start & (places == 0) & (not is_lost),
            is_cut=pieces.is_cut | spans.any(breaks)[owners],
        )

    def one_step_each(self) -> Spans:
        """For a log with neither ids nor flags, unless its next observations show longer episodes."""
        rows = np.arange(len(self.ended), dtype=np.int32)
        whole = Spans.of(rows, np.array([len(rows)]))
        if len(rows) >= 10 and self.following is not None and self.jumps(rows, rows).mean() > 0.25:
            if limit := self._time_limit(whole):
                return self._split_every(limit, whole)
            if self._chains(rows):
                self._fail(
                    "ends_match_flags",
                    "episodes",
                    "Most rows follow from the one before, but no column says where episodes end, so each "
                    "row counts as one. Add `episode` or `terminated`, or set `bandit: true`.",
                )
        return Spans.of(rows, np.ones(len(rows), np.int32))

    def _chains(self, rows: Array) -> bool:
        """Far more often than rows drawn at random would."""
        shuffled = np.random.default_rng(0).permutation(rows)
        by_chance = min(self.jumps(shuffled[:-1], shuffled[1:]).mean(), 0.6)
        return bool(self.jumps(rows[:-1], rows[1:]).mean() < by_chance * (0.6 if len(rows) > 200 else 0.2))

    def _time_limit(self, spans: Spans) -> int | None:
        """The number of steps after which, and only after which, observations jump."""
        before, after = spans.pairs()
        jumps = self.jumps(before, after)
        time = spans.time[spans.time > 0]
        if jumps.sum() < 2 or (limit := int(np.gcd.reduce(time[jumps]))) < 2:
            return None
        # A reset may happen to show what the last step led to, but only if episodes do start like that.
        unseen = after[(time % limit == 0) & ~jumps]
        starts = trees.flatten(trees.take(self.observations, after[jumps]))
        known = {row.tobytes() for row in starts}
        if unseen.size > 2 * jumps.sum() or (
            unseen.size
            and np.mean(
                [row.tobytes() in known for row in trees.flatten(trees.take(self.observations, unseen))]
            )
            < 0.9
        ):
            return None
        return limit

    def _split_every(self, limit: int, spans: Spans) -> Spans:
        self._fail(
            "ends_match_flags",
            "nothing",
            f"Observations jump after every {limit} steps, where no flag ends the episode. That was taken "
            "for a time limit, and the episodes were split there. Log it as `truncated`.",
        )
        pieces, owners, places = spans.split((spans.time + 1) % limit == 0)
        is_open = ~self.ended[pieces.last_rows]
        return replace(
            pieces,
            parts=np.where(spans.lengths[owners] > limit, places, -1),
            has_start=pieces.has_start | (places > 0),
            is_cut=is_open & (pieces.lengths < limit) & ((places > 0) | pieces.is_cut),
            timed_out=is_open & (pieces.lengths == limit),
        )

    def _cause(self, spans: Spans, before: Array, after: Array, share: float) -> tuple[Check, str]:
        one, other = (
            trees.flatten(trees.take((self.observations, self.following), rows[:_ROWS_TRIED]))
            for rows in (before, after)
        )
        if (one == other).all(axis=1).mean() > 0.8:
            return "rows_follow", "Rows are repeated: drop the copies."
        if len(before) >= max(3, len(spans) / 2) and not self.has_ids:
            seconds = spans.first_rows[1:]
            if self.ended[after].mean() > 0.9:
                return "ends_match_flags", "The flags come a row late, on the first row of the next episode."
            if np.isin(before, seconds).mean() > 0.9:
                return "ends_match_flags", "The flags come a row early."
        if share > 0.5 and self.jumps(after, before).mean() < 0.1:
            return "time_runs_forward", "They run from the newest to the oldest."
        if share > 0.2:
            return "rows_follow", (
                "Were they shuffled, as in a replay buffer? Log `episode` and `step`, or for the reward of "
                "single steps set `bandit: true`."
            )
        return "rows_follow", "Rows are missing, or episodes end there without a flag."

    def _checked_against_times(self, spans: Spans) -> Spans:
        """Clocks are sometimes set back, which does no harm where something else shows the order."""
        backward, pairs = self._set_back(spans), len(self.ended) - len(spans)
        has_other_evidence = self.following is not None or self.steps is not None
        if backward.sum() <= has_other_evidence * max(1, MAX_BROKEN * pairs):
            return spans
        found = (
            f"Time runs backward within episodes in {backward.sum()} of {pairs} places, first at "
            f"{self.place(int(backward.argmax()))}."
        )
        if not self._is_seldom_backward(spans):
            self._fail(
                "time_runs_forward", "episodes", f"{found} Log `episode` and `step` in the order of time."
            )
            return spans
        self._fail(
            "time_runs_forward",
            "nothing",
            f"{found} A clock was set back, or another log starts there. Those episodes count as unfinished.",
        )
        return replace(spans, has_start=spans.has_start & ~spans.any(backward))

    def _fail(self, check: Check, affects: Affects, detail: str) -> None:
        self.failures.append(Failure(check, affects, detail))


def _rows_at_once(leaf: Rows) -> int:
    return max(_CELLS_AT_ONCE // max(int(np.prod(leaf.shape[1:])), 1), 2)


def _tolerance(seen: Array, following: Array) -> Array:
    """For each feature, a thousandth of its spread, or what was lost by rounding only one of the two."""
    one, other = (
        np.where(np.abs(each) < np.float64(1e30), each, 0).astype(float) for each in (seen, following)
    )
    spread = one.std(axis=0)
    rows = slice(None, None, len(one) // _ROWS_TRIED + 1)
    lost = [_rounding(each[rows]) for each in (one, other)]
    by_rounding = np.where(np.minimum(*lost) < np.maximum(*lost) / 5, np.maximum(*lost), 0)
    return np.asarray(1e-3 * spread * (one % 1).any(axis=0) + by_rounding * (by_rounding < 0.1 * spread))


def _rounding(values: Array) -> Array:
    """The largest error in each column, if it has few decimals or is of half precision."""
    with np.errstate(over="ignore"):
        found = (values.astype(np.float16) == values).all(axis=0) * np.abs(values).max(axis=0) * 2.0**-11
    for decimals in range(5, -1, -1):
        is_round = (np.abs(values - values.round(decimals)) <= 1e-7 * np.abs(values)).all(axis=0)
        found = np.where(is_round, 0.5 * 10.0**-decimals, found)
    return np.asarray(found)
