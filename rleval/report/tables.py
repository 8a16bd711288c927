"""The tables of a run as text, so that every medium shows the same figures in the same way."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from rleval.results import Row, Rows, RunResult

_DECIMALS = ((1000, 0), (10, 1), (1, 2), (0.01, 3), (0.001, 4))


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)


def number(value: float, like: float | None = None) -> str:
    """Three or four significant digits, or as many decimals as `like` would get."""
    if not math.isfinite(value):
        return "undefined" if math.isnan(value) else f"{value}"
    size = abs(value if like is None else like)
    if size >= 1e7 or 0 < size < 1e-3:
        return f"{value:.2e}"
    decimals = next((places for least, places in _DECIMALS if size >= least), 3)
    return f"{value:.{decimals}f}"


def with_interval(row: Row) -> str:
    value, low, high = (
        next(row[key] for key in ("mean", "value", "difference") if key in row),
        row["low"],
        row["high"],
    )
    if not math.isfinite(value):
        return number(value)
    if not (math.isfinite(low) and math.isfinite(high)):
        return f"{number(value)} [no interval]"
    size = abs(value) or max(abs(low), abs(high))
    return f"{number(value, size)} [{number(low, size)}, {number(high, size)}]"


def _metric(rows: Rows, name: str) -> str:
    if name not in rows:
        return "-"
    return with_interval(rows[name]) + (
        f" ({rows[name]['missing']} missing)" if rows[name]["missing"] else ""
    )


def _estimate(row: Row) -> str:
    return with_interval(row) + ("" if row["trusted"] or math.isnan(row["value"]) else " ?")


def _online(title: str, named: list[tuple[str, int | None, Rows]]) -> Table:
    metrics = list(dict.fromkeys(name for *_, rows in named for name in rows))
    body = [
        [
            name,
            "-" if step is None else str(step),
            rows["return"]["mode"],
            str(rows["return"]["n"]),
            *(_metric(rows, metric) for metric in metrics),
        ]
        for name, step, rows in named
    ]
    return Table(title, ["policy", "step", "mode", "n", *metrics], body)


def _off_policy(result: RunResult) -> Table:
    estimated = [each for each in result.checkpoints if each.ope]
    beside = any(each.online for each in estimated)
    first = next(iter(estimated[0].ope.values()))
    body = []
    reasons: dict[str, list[str]] = {}
    for each in estimated:
        online = [_metric(each.online, "discounted_return")] if beside else []
        effective = next(iter(each.ope.values()))["ess"]
        body.append([each.name, *online, *map(_estimate, each.ope.values()), number(effective)])
        for reason in dict.fromkeys(row["reason"] for row in each.ope.values() if row["reason"]):
            reasons.setdefault(reason, []).append(each.name)
    mode = next((each.online["return"]["mode"] for each in estimated if each.online), "")
    what = "discounted return" if first["of"] == "reward" else f"discounted {first['of']}"
    return Table(
        f"Off-policy {what}: mode {first['mode']}, horizon {first['horizon']}, "
        f"from {first['episodes']} episodes ({first['steps']} steps)",
        ["policy", *([f"online ({mode})"] if beside else []), *estimated[0].ope, "ess"],
        body,
        [f"? Not trusted, {', '.join(names)}: {reason}" for reason, names in reasons.items()],
    )


def checkpoint_tables(result: RunResult) -> Iterator[Table]:
    checkpoints = result.checkpoints
    behaviour = "behaviour" if result.behaviour_is_comparable else "behaviour (in another env)"
    played = [(behaviour, None, result.behaviour)] if result.behaviour else []
    if named := [*played, *((each.name, each.step, each.online) for each in checkpoints if each.online)]:
        yield _online("Online", named)
    for variant in dict.fromkeys(name for each in checkpoints for name in each.variants):
        having = [each for each in checkpoints if variant in each.variants]
        yield _online(
            f"Online, variant {variant}", [(each.name, each.step, each.variants[variant]) for each in having]
        )
    if names := list(dict.fromkeys(name for each in checkpoints for name in each.custom)):
        body = [
            [each.name, *(number(each.custom[name]) if name in each.custom else "-" for name in names)]
            for each in checkpoints
            if each.custom
        ]
        yield Table("Custom numbers", ["policy", *names], body)
    if any(each.ope for each in checkpoints):
        yield _off_policy(result)
    if idle := [each for each in checkpoints if not (each.online or each.ope or each.failures)]:
        yield Table("Checkpoints", ["policy", "step"], [[each.name, str(each.step)] for each in idle])


def summary_table(title: str, rows: Rows) -> Table:
    """Every statistic of every metric, for one set of episodes."""
    body = [
        [
            name,
            with_interval(row),
            *(number(row[each]) for each in ("std", "min", "max")),
            str(row["n"]),
            str(row["missing"]),
        ]
        for name, row in rows.items()
    ]
    return Table(title, ["metric", "mean", "std", "min", "max", "n", "missing"], body)


def verdicts_table(title: str, verdicts: list[Row], other: str) -> Table:
    body = [
        [
            f"{'guard: ' if place else ''}{row['metric']} ({row['direction']})",
            row["outcome"],
            *(number(row[each]) for each in ("candidate", "baseline")),
            with_interval(row),
            number(row["margin"]) if row["margin"] else "0",
            f"{row['probability_of_improvement']:.0%}",
            str(row["n"]),
        ]
        for place, row in enumerate(verdicts)
    ]
    unseen = f"A failure rarer than {verdicts[0]['unseen_rate']:.2%} of episodes could have gone unseen."
    header = ["metric", "outcome", "candidate", other, "gain", "margin", "P(improvement)", "n"]
    return Table(title, header, body, [unseen])


def gate_table(result: RunResult) -> Table | None:
    if not (gate := result.gate) or not gate.verdicts:
        return None
    title = f"{gate.candidate} against the champion, on fresh episodes (seed {gate.seed}, look {gate.looks})"
    table = verdicts_table(title, gate.verdicts, "champion")
    return replace(
        table, notes=[f"These intervals are widened to hold across all looks and guards. {table.notes[0]}"]
    )


def tables(result: RunResult) -> list[Table]:
    return [*checkpoint_tables(result), *filter(None, [gate_table(result)])]


def as_text(text: str) -> str:
    """Markdown that shows `text` as it is."""
    return re.sub(r"([\\`*\[\]<>|~&#!$@]|:(?=//)|(?<![^\W_])_|_(?![^\W_]))", r"\\\1", " ".join(text.split()))


def markdown(result: RunResult) -> str:
    lines = []
    for table in tables(result):
        header, *body = ("| " + " | ".join(map(as_text, row)) + " |" for row in (table.header, *table.rows))
        lines += [f"**{as_text(table.title)}**", "", header, "|---" * len(table.header) + "|", *body, ""]
        lines += [f"{as_text(note)}\n" for note in table.notes]
    lines += [f"- {as_text(line)}" for line in (*result.failures, *result.warnings)]
    return "\n".join(lines)
