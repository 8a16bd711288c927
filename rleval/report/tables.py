"""The tables of a run as text, so that every medium shows the same figures in the same way."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from rleval.results import CheckpointResult, Row, Rows, RunResult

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


def _share(value: float) -> str:
    return f"{value:.1%}" if abs(value) < 100 else number(value)


def _or_dash(value: float, form: Callable[[float], str] = number) -> str:
    return "-" if math.isnan(value) else form(value)


def _off_policy(result: RunResult) -> Table:
    estimated = [each for each in result.checkpoints if each.ope]
    beside = any(each.truth for each in estimated)
    first = max(estimated[0].ope.values(), key=lambda row: row["steps"])
    body, notes = [], []
    for each in estimated:
        online = [with_interval(each.truth) if each.truth else "-"] if beside else []
        marked = [_estimate(row) + " *" * row["recommended"] for row in each.ope.values()]
        best = next((row for row in each.ope.values() if row["recommended"]), None)
        gain = best and {
            "value": best["difference"],
            "low": best["difference_low"],
            "high": best["difference_high"],
        }
        body.append([each.name, *online, *marked, with_interval(gain) if gain else "-"])
        notes += _doubts(each.name, each.ope)
    what = {"reward": "discounted return"}.get(
        first["of"], "discounted " * first["of"].startswith("info.") + first["of"]
    )
    estimated_note = " The behaviour probabilities are estimated." * (first["behaviour"] == "estimated")
    return Table(
        f"Off-policy {what}: mode {first['mode']}, horizon {first['horizon']}, "
        f"from {first['episodes']} episodes ({first['steps']} steps)",
        ["policy", *(["online"] if beside else []), *estimated[0].ope, "* less behaviour"],
        body,
        [
            f"* Recommended. The behaviour policy has {number(first['behaviour_value'])}.{estimated_note}",
            *_merged(notes),
        ],
    )


def _doubts(policy: str, rows: Rows) -> list[tuple[str, str, str]]:
    by_reason: dict[str, list[str]] = {}
    for name, row in rows.items():
        if row["reason"]:
            by_reason.setdefault(row["reason"], []).append(name)
    return [(policy, ", ".join(names), reason) for reason, names in by_reason.items()]


def _merged(doubts: list[tuple[str, str, str]]) -> list[str]:
    policies: dict[tuple[str, str], list[str]] = {}
    for policy, names, reason in doubts:
        policies.setdefault((names, reason), []).append(policy)
    return [
        f"? Not trusted, {', '.join(whose)} ({names}): {reason}"
        for (names, reason), whose in policies.items()
    ]


def _estimated_metrics(checkpoints: list[CheckpointResult]) -> Table:
    names = list(dict.fromkeys(name for each in checkpoints for name in each.ope_metrics))
    first = next(iter(checkpoints[0].ope_metrics.values()))
    body = [
        [
            each.name,
            *(_estimate(each.ope_metrics[name]) if name in each.ope_metrics else "-" for name in names),
        ]
        for each in checkpoints
    ]
    said = {row["reason"] for each in checkpoints for row in each.ope.values()}
    doubts = [
        doubt
        for each in checkpoints
        for doubt in _doubts(each.name, each.ope_metrics)
        if doubt[2] not in said
    ]
    return Table(
        f"Off-policy metrics, by wis: mode {first['mode']}", ["policy", *names], body, _merged(doubts)
    )


def _backtest(rows: Rows) -> Table:
    body = [
        [
            name,
            _or_dash(row["error"], _share),
            _or_dash(row["rank_correlation"], "{:.2f}".format),
            _or_dash(row["regret"], _share),
            *(str(row[each]) for each in ("n", "trusted", "agreeing")),
        ]
        for name, row in rows.items()
    ]
    header = [
        "estimator",
        "mean error",
        "rank correlation",
        "regret",
        "estimates",
        "trusted",
        "of those, agreeing",
    ]
    note = "The online means have errors of their own. An estimate agrees if the two intervals meet."
    return Table("Backtest against online episodes of the same mode", header, body, [note])


def diagnostics_table(result: RunResult) -> Table | None:
    body = []
    for each in (each for each in result.checkpoints if each.ope):
        row = each.ope.get("fqe") or max(each.ope.values(), key=lambda row: row["model"])
        weights = (_or_dash(row[name]) for name in ("ess", "mean_weight", "max_weight", "weight_tail"))
        model = (_or_dash(row[name], _share) for name in ("unsupported", "misfit", "disagreement"))
        body.append([each.name, *weights, row["model"] or "-", *model])
    header = [
        "policy",
        "ess",
        "mean weight",
        "largest",
        "tail",
        "model",
        "unsupported",
        "misfit",
        "disagreement",
    ]
    return Table("Off-policy diagnostics", header, body) if body else None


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
    if having := [each for each in checkpoints if each.ope_metrics]:
        yield _estimated_metrics(having)
    if result.backtest:
        yield _backtest(result.backtest)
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
            _or_dash(row["probability_of_improvement"], "{:.0%}".format),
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
    if gate.off_policy:
        table = verdicts_table(
            f"{gate.candidate} against the champion, estimated on the log", gate.verdicts, "champion"
        )
        return replace(
            table, notes=["These intervals are widened to hold across all checkpoints and guards."]
        )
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
