"""The tables of a run, for the terminal, Markdown and the report."""

import re
from collections.abc import Iterator, Sequence

from rleval.config.statistics import Statistic
from rleval.metrics.summary import column_of
from rleval.report.cells import Table, number, or_dash, with_interval
from rleval.report.checks import checks_table
from rleval.report.estimate_tables import backtest_table, estimates_table, metrics_table
from rleval.report.explanation_table import segments_table
from rleval.report.league import league_tables
from rleval.report.scenarios import scenarios_table
from rleval.report.segment_table import estimates_by_segment
from rleval.report.suite_tables import suite_tables
from rleval.report.sweeps import sweep_tables
from rleval.results import Row, Rows, RunResult, name_of


def _metric(rows: Rows, name: str) -> str:
    if name not in rows:
        return "-"
    return with_interval(rows[name]) + (
        f" ({rows[name]['missing']} missing)" if rows[name]["missing"] else ""
    )


def _online(title: str, named: Sequence[tuple[str, int | None, Rows]]) -> Table:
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
    yield from _further(result)
    if names := list(dict.fromkeys(name for each in checkpoints for name in each.custom)):
        body = [
            [each.name, *(number(each.custom[name]) if name in each.custom else "-" for name in names)]
            for each in checkpoints
            if each.custom
        ]
        yield Table("Custom numbers", ["policy", *names], body)
    if any(each.ope for each in checkpoints):
        yield estimates_table(result)
    if having := [each for each in checkpoints if each.ope_metrics]:
        yield metrics_table(having)
    if having := [each for each in checkpoints if each.ope_segments]:
        yield estimates_by_segment(having)
    if result.backtest:
        yield backtest_table(result.backtest)
    if unmeasured := [each for each in checkpoints if not (each.online or each.ope or each.failures)]:
        yield Table("Checkpoints", ["policy", "step"], [[each.name, str(each.step)] for each in unmeasured])


def _further(result: RunResult) -> Iterator[Table]:
    """A table for each statistic beside the mean. Of a CVaR that the gate judges, only the judged tail."""
    checks = result.gate.checks if result.gate else []
    judged = {column_of(Statistic.of(each["statistic"]), each["direction"]) for each in checks}
    stems = {each["statistic"] for each in checks}
    played = [
        (f"{each.name} in {variant}" if variant else each.name, rows)
        for each in result.checkpoints
        for variant, rows in [("", each.online), *each.variants.items()]
        if rows
    ]
    metrics = list(dict.fromkeys(name for _, rows in played for name in rows))
    for label in played[0][1]["return"].get("statistics", {}) if played else ():
        if (stem := label.removeprefix("upper_")) in stems and label not in judged:
            continue
        fewest = Statistic.of(stem).fewest
        notes = [f"An interval needs {fewest} episodes."] if played[0][1]["return"]["n"] < fewest else []
        body = [
            [
                name,
                *(
                    with_interval(rows[each]["statistics"][label]) if each in rows else "-"
                    for each in metrics
                ),
            ]
            for name, rows in played
        ]
        yield Table(f"Online, {label}", ["policy", *metrics], body, notes)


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


def verdict_table(title: str, verdict: Row) -> Table:
    row = [
        f"{name_of(verdict)} ({verdict['direction']})",
        verdict["outcome"],
        *(number(verdict[each]) for each in ("candidate", "baseline")),
        with_interval(verdict),
        number(verdict["margin"]) if verdict["margin"] else "0",
        or_dash(verdict["probability_of_improvement"], "{:.0%}".format),
        str(verdict["n"]),
    ]
    unseen = f"A failure rarer than {verdict['unseen_rate']:.2%} of episodes could have gone unseen."
    header = ["metric", "outcome", "candidate", "baseline", "gain", "margin", "P(improvement)", "n"]
    return Table(title, header, [row], [f"{unseen} {verdict['reason']}".strip()])


def tables(result: RunResult) -> list[Table]:
    if result.suite:
        return suite_tables(result, result.suite)
    return [
        *checkpoint_tables(result),
        *sweep_tables(result),
        *league_tables(result.league),
        *filter(
            None, [scenarios_table(result), checks_table(result.gate), segments_table(result.explanation)]
        ),
    ]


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
