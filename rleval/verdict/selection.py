"""Which of a night's checkpoints is the candidate."""

import math
from collections.abc import Callable, Mapping, Sequence, Set

from rleval.config.checks import Criterion, RequirementConfig
from rleval.config.gate import GateConfig
from rleval.metrics.result import column_for
from rleval.metrics.statistics import sign_of
from rleval.metrics.summary import column_of
from rleval.results import CheckpointResult, EstimateRow


def contenders(digests: Mapping[str, str | None], seen: Set[str], champion: str) -> list[str]:
    """The names of the new checkpoints. With none, old ones get a turn unless the champion is among them."""
    new = [name for name, digest in digests.items() if digest != champion and digest not in seen]
    return new if new or champion in digests.values() else list(digests)


def candidate_of(
    results: Sequence[CheckpointResult], gate: GateConfig, *, online: bool, has_champion: bool = False
) -> str | None:
    """The best by the main check, of those that every check can judge.

    One whose evaluation is within every requirement's limit goes before any that is not. Against a
    champion it is the difference that must be sure, so a wide estimate serves if none is trusted.
    """
    if not online:
        trusted = _best_estimated(results, gate, CheckpointResult.trusted_estimate)
        if trusted is not None or not has_champion:
            return trusted
        return _best_estimated(results, gate, CheckpointResult.comparable_estimate)
    whole = [each for each in results if all(math.isfinite(_figure(each, check)) for check in gate.checks)]
    within = [
        each
        for each in whole
        if all(check.limits[0] <= _figure(each, check) <= check.limits[1] for check in gate.requirements)
    ]
    return best_of({each.name: _figure(each, gate) for each in within or whole}, gate)


def _best_estimated(
    results: Sequence[CheckpointResult],
    gate: GateConfig,
    row_of: Callable[[CheckpointResult, str], EstimateRow | None],
) -> str | None:
    rows = {each.name: [row_of(each, check.metric) for check in gate.checks] for each in results}
    return best_of({name: each[0]["value"] for name, each in rows.items() if each[0] and all(each)}, gate)


def _figure(result: CheckpointResult, check: Criterion | RequirementConfig) -> float:
    """NaN unless every episode has a value: leaving some out may flatter a checkpoint."""
    rows = result.online if check.played_in is None else result.variants.get(check.played_in, {})
    if (row := rows.get(column_for(check.metric, rows))) is None or row["missing"]:
        return math.nan
    if check.statistic == "mean":
        return row["mean"]
    return row["statistics"][column_of(check.summed_by, check.direction)]["value"]


def best_of(scores: Mapping[str, float], criterion: Criterion) -> str | None:
    """The name with the best finite score. Of equals, the last: the one trained longest."""
    finite = [name for name in reversed(list(scores)) if math.isfinite(scores[name])]
    return max(finite, key=lambda name: sign_of(criterion.direction) * scores[name], default=None)
