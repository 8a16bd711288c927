"""The tables of off-policy estimates."""

import math

from rleval.report.cells import Table, difference_of, number, or_dash, with_interval
from rleval.results import CheckpointResult, Row, Rows, RunResult


def _estimate(row: Row) -> str:
    return with_interval(row) + ("" if row["trusted"] or math.isnan(row["value"]) else " ?")


def _share(value: float) -> str:
    return f"{value:.1%}" if abs(value) < 100 else number(value)


def estimates_table(result: RunResult) -> Table:
    estimated = [each for each in result.checkpoints if each.ope]
    has_online = any(each.truth for each in estimated)
    first = max(estimated[0].ope.values(), key=lambda row: row["steps"])
    body, notes = [], []
    for each in estimated:
        online = [with_interval(each.truth) if each.truth else "-"] if has_online else []
        marked = [_estimate(row) + " *" * row["recommended"] for row in each.ope.values()]
        best = next((row for row in each.ope.values() if row["recommended"]), None)
        body.append([each.name, *online, *marked, difference_of(best) if best else "-"])
        notes += _reasons(each.name, each.ope)
    what = {"reward": "discounted return"}.get(
        first["of"], "discounted " * first["of"].startswith("info.") + first["of"]
    )
    estimated_note = " The behaviour probabilities are estimated." * (first["behaviour"] == "estimated")
    is_any = any(row["recommended"] for each in estimated for row in each.ope.values())
    legend = "* Recommended." if is_any else "No estimate is recommended."
    behaviour = f"The behaviour policy has {number(first['behaviour_value'])}.{estimated_note}"
    whose, assumed = (f" of {first['agent']}", [first["assumes"]]) if "agent" in first else ("", [])
    return Table(
        f"Off-policy {what}{whose}: mode {first['mode']}, horizon {first['horizon']}, "
        f"from {first['episodes']} episodes ({first['steps']} steps)",
        ["policy", *(["online"] if has_online else []), *estimated[0].ope, "* minus behaviour"],
        body,
        [f"{legend} {behaviour}", *assumed, *_notes(notes)],
    )


def _reasons(policy: str, rows: Rows) -> list[tuple[str, str, str]]:
    """Why estimates are not trusted, each as (policy, estimators, reason)."""
    by_reason: dict[str, list[str]] = {}
    for name, row in rows.items():
        if row["reason"]:
            by_reason.setdefault(row["reason"], []).append(name)
    return [(policy, ", ".join(names), reason) for reason, names in by_reason.items()]


def _notes(reasons: list[tuple[str, str, str]]) -> list[str]:
    """One note for all the policies that share a reason."""
    policies: dict[tuple[str, str], list[str]] = {}
    for policy, names, reason in reasons:
        policies.setdefault((names, reason), []).append(policy)
    return [
        f"? Not trusted, {', '.join(whose)} ({names}): {reason}"
        for (names, reason), whose in policies.items()
    ]


def metrics_table(checkpoints: list[CheckpointResult]) -> Table:
    names = list(dict.fromkeys(name for each in checkpoints for name in each.ope_metrics))
    first = next(iter(checkpoints[0].ope_metrics.values()))
    body = [
        [
            each.name,
            *(_estimate(each.ope_metrics[name]) if name in each.ope_metrics else "-" for name in names),
        ]
        for each in checkpoints
    ]
    noted_above = {row["reason"] for each in checkpoints for row in each.ope.values()}
    reasons = [
        (policy, metrics, reason)
        for each in checkpoints
        for policy, metrics, reason in _reasons(each.name, each.ope_metrics)
        if reason not in noted_above
    ]
    notes = _notes(reasons)
    if any(row["reason"] in noted_above - {""} for each in checkpoints for row in each.ope_metrics.values()):
        notes.append("Where one is undefined or marked ?, the reasons under the table above hold too.")
    return Table(f"Off-policy metrics, by wis: mode {first['mode']}", ["policy", *names], body, notes)


def backtest_table(rows: Rows) -> Table:
    body = [
        [
            name,
            or_dash(row["error"], _share),
            or_dash(row["rank_correlation"], "{:.2f}".format),
            or_dash(row["regret"], _share),
            *(str(row[each]) for each in ("n", "trusted", "agreeing")),
        ]
        for name, row in rows.items()
    ]
    header = ["estimator", "mean error", "rank correlation", "regret"]
    header += ["estimates", "trusted", "of those, agreeing"]
    note = "The online means have errors of their own. An estimate agrees if the two intervals meet."
    return Table("Backtest against online episodes of the same mode", header, body, [note])


def diagnostics_table(result: RunResult) -> Table | None:
    body = []
    for each in (each for each in result.checkpoints if each.ope):
        row = each.ope.get("fqe") or max(each.ope.values(), key=lambda row: row["model"])
        weights = (or_dash(row[name]) for name in ("ess", "mean_weight", "max_weight", "weight_tail"))
        model = (or_dash(row[name], _share) for name in ("unsupported", "misfit", "disagreement"))
        body.append([each.name, *weights, row["model"] or "-", *model])
    header = ["policy", "ess", "mean weight", "largest", "tail"]
    header += ["model", "unsupported", "misfit", "disagreement"]
    return Table("Off-policy diagnostics", header, body) if body else None
