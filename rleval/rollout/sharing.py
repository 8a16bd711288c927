"""Which evaluations may share the workers at once.

Workers are sent the present state of the user's code. So wherever that code runs in the main process, and
may change what another evaluation is about to send, evaluations are played one after the other.
"""

from collections.abc import Iterable

from rleval.config.playing import Evaluation
from rleval.config.policy import PolicyConfig, is_plain_file
from rleval.usercode import references
from rleval.workers.shared import Workers


def variants_at_once(workers: Workers, settings: Evaluation) -> int:
    """Or the levels of a sweep."""
    sees_results = any(hasattr(references.resolve(hook), "on_result") for hook in settings.hooks)
    return 1 if sees_results else workers.at_once


def checkpoints_at_once(workers: Workers, played: Iterable[tuple[PolicyConfig, Evaluation]]) -> int:
    """A loader may put each file's weights into one and the same network."""
    widths = (
        variants_at_once(workers, settings) if is_plain_file(policy) and settings.function is None else 1
        for policy, settings in played
    )
    return min(widths, default=1)
