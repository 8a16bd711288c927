"""`rleval compare` on a table of scores."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.cli import terminal
from rleval.datasets import fetching
from rleval.datasets.formats.table.files import SUFFIXES, File
from rleval.errors import InputError
from rleval.report.method_tables import method_headline, method_tables
from rleval.verdict.methods import MethodVerdict, compare_methods, summarize_methods


def show_methods(
    source: str,
    names: tuple[str | None, str | None],
    columns: list[str],
    normalize: list[str],
    report: Path | None,
    as_json: bool,
    **options: Any,
) -> int:
    roles = dict(_pair("--column", each, "ROLE=NAME, such as run=seed") for each in columns)
    options |= {"columns": roles, "normalize": dict(map(_scale, normalize)) or None}
    candidate, baseline = names
    if (candidate is None) != (baseline is None) or (candidate is None and options["margin"]):
        raise InputError("A verdict needs both --candidate and --baseline.")
    path = Path(fetching.downloaded(source))
    scores = _read(path, roles.get("score", "score"))
    if candidate is not None and baseline is not None:
        found: Any = compare_methods(scores, candidate=candidate, baseline=baseline, **options)
    else:
        found = summarize_methods(scores, **{key: options[key] for key in options if key != "margin"})
    outcome = found.outcome if isinstance(found, MethodVerdict) else None
    if report:
        from rleval.report.methods import methods_page  # Matplotlib is slow to import.

        if report.exists() and report.samefile(path):
            raise InputError(f"--report {report} would overwrite the scores.")
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(methods_page(found, path.stem), encoding="utf-8")
    if as_json:
        print(json.dumps({"outcome": outcome} | found.to_json(), indent=1))
    else:
        for table in method_tables(found):
            terminal.show(table)
        headline = method_headline(found)
        print(
            f"{outcome}: {headline}"
            if outcome
            else f"{headline} For a verdict, add --candidate and --baseline."
        )
    return 3 if outcome == "regressed" else 0


def _read(path: Path, score: str) -> pd.DataFrame:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.is_dir() or path.suffix.lower() not in (*SUFFIXES, ".txt"):
        raise InputError(
            f"{path} is no table of scores ({', '.join(SUFFIXES)}). To compare episodes, name two datasets."
        )
    advice = "Name yours with --column score=NAME. To compare episodes, name two datasets."
    if not (sheets := File(path, score, advice).sheets):
        raise InputError(f"{path} has no rows.")
    return pd.concat([sheet.frame().set_axis(list(sheet.labels.values()), axis=1) for sheet in sheets])


def _pair(flag: str, text: str, form: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=") if flag == "--normalize" else text.partition("=")
    if not (name and value):
        raise InputError(f"{flag} {text}: expected {form}.")
    return name.strip(), value


def _scale(text: str) -> tuple[str, tuple[float, float]]:
    form = "TASK=LOW,HIGH, such as hopper=0,3000"
    task, ends = _pair("--normalize", text, form)
    try:
        low, high = map(float, ends.split(","))
    except ValueError:
        raise InputError(f"--normalize {text}: expected {form}.") from None
    return task, (low, high)
