"""The starts on which a night's candidate lost, as a table for the terminal, Markdown and the report."""

from rleval.report.cells import Table, with_interval
from rleval.results import ExplanationResult, Row


def subject_of(why: ExplanationResult) -> str:
    return why.metric if why.variant is None else f"{why.metric} in {why.variant}"


def finding_of(why: ExplanationResult) -> str:
    if not why.segments:
        return f"No kind of start is confirmed to stand out in {subject_of(why)}, in {why.episodes} pairs."
    half = why.episodes // 2
    return (
        f"The rules were found on {half} pairs. The figures come from the other {why.episodes - half}, which "
        "confirm them."
    )


def segments_table(why: ExplanationResult | None) -> Table | None:
    if why is None or why.elsewhere is None:
        return None
    rows: list[Row] = [*why.segments, why.elsewhere]
    return Table(
        f"The starts on which the candidate's {subject_of(why)} is worse",
        ["starts", "share", "gain"],
        [[row["rule"], f"{row['share']:.1%}", with_interval(row)] for row in rows],
        [finding_of(why)],
    )
