"""Which of a night's checkpoints is the candidate."""

import math
from collections.abc import Mapping, Sequence, Set

from rleval.config.gate import Criterion, GateConfig
from rleval.results import CheckpointResult, MetricRow
from rleval.verdict.comparison import sign_of


def contenders(digests: Mapping[str, str | None], seen: Set[str], champion: str) -> list[str]:
    """The names of the new checkpoints. With none, old ones get a turn unless the champion is among them."""
    new = [name for name, digest in digests.items() if digest != champion and digest not in seen]
    return new if new or champion in digests.values() else list(digests)


def candidate_of(results: Sequence[CheckpointResult], gate: GateConfig, *, online: bool) -> str | None:
    """The best in the gate's metric, of those that can be judged on the guards' metrics too."""
    metrics = [each.metric for each in (gate, *gate.guards)]
    if online:
        whole = [each for each in results if all(_is_whole(each.online.get(metric)) for metric in metrics)]
        return best_of({each.name: each.online[gate.metric]["mean"] for each in whole}, gate)
    rows = {each.name: [each.trusted_estimate(metric) for metric in metrics] for each in results}
    return best_of({name: each[0]["value"] for name, each in rows.items() if each[0] and all(each)}, gate)


def _is_whole(row: MetricRow | None) -> bool:
    """A mean over only the episodes that have a value may flatter a checkpoint."""
    return row is not None and row["missing"] == 0 and math.isfinite(row["mean"])


def best_of(scores: Mapping[str, float], criterion: Criterion) -> str | None:
    """The name with the best finite score. Of equals, the last: the one trained longest."""
    finite = [name for name in reversed(list(scores)) if math.isfinite(scores[name])]
    return max(finite, key=lambda name: sign_of(criterion.direction) * scores[name], default=None)
