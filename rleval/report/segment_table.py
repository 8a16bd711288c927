"""The table of off-policy estimates by segment."""

from rleval.report.cells import Table, difference_of, number, or_dash, with_interval
from rleval.results import CheckpointResult, Rows


def estimates_by_segment(checkpoints: list[CheckpointResult]) -> Table:
    """The recommended estimate of each, or else why there is none."""
    body, notes = [], dict[str, dict[str, None]]()
    for name in dict.fromkeys(name for each in checkpoints for name in each.ope_segments):
        for each in (each for each in checkpoints if name in each.ope_segments):
            rows = each.ope_segments[name]
            cells = ["none trusted", "-", "-"]
            if best := next((estimator for estimator, row in rows.items() if row["recommended"]), None):
                cells = [with_interval(rows[best]), best, difference_of(rows[best])]
            else:
                notes.setdefault(why_untrusted(rows), {})[f"{name} ({each.name})"] = None
            most = max(rows.values(), key=lambda row: row["episodes"])
            body.append(
                [name, each.name, str(most["episodes"]), or_dash(most["behaviour_value"], number), *cells]
            )
    return Table(
        "Off-policy estimates by segment",
        ["segment", "policy", "episodes", "behaviour", "estimate", "estimator", "minus behaviour"],
        body,
        [
            "Each interval holds by itself. Among many segments, expect a few to miss.",
            *(f"Not trusted, {', '.join(whose)}: {reason}" for reason, whose in notes.items()),
        ],
    )


def why_untrusted(rows: Rows) -> str:
    """The reasons of the two estimators that ask least of a log."""
    names = [name for name in ("wis", "fqe") if name in rows] or list(rows)[:1]
    if len({rows[name]["reason"] for name in names}) == 1:
        return str(rows[names[0]]["reason"])
    return " ".join(f"{name}: {rows[name]['reason']}" for name in names)
