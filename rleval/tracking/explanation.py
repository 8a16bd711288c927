"""Why a night lost, in MLflow. Recording it twice does no harm."""

from collections.abc import Sequence

from rleval.results import Row
from rleval.stages.explanation import Explained
from rleval.tracking.record import Record
from rleval.tracking.recording import evaluations

_OF_A_SEGMENT = ("share", "difference", "low", "high")


def explained(record: Record, found: Explained) -> None:
    evaluations(record, found.datasets, "explanation")
    for path in filter(None, (each.video for each in found.section.pairs)):
        record.file(path, "explanation")
    segments: Sequence[Row] = found.result.segments
    record.figures({"explain/segments": len(segments), "explain/episodes": found.result.episodes})
    for place, row in enumerate(segments, start=1):
        record.tag({f"explain.{place}.rule": row["rule"], f"explain.{place}.feature": row["feature"]})
        record.figures({f"explain/{place}/{name}": row[name] for name in _OF_A_SEGMENT})
