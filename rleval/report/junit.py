"""A run as JUnit XML, for a CI system: a case for each check, and one for each failure."""

import re
from collections import Counter
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from rleval.report.checks import in_words
from rleval.report.headline import headline
from rleval.results import STOPPED, RunResult, name_of

_FAILED = ("regressed", "fails")
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

_Case = tuple[str, str | None, str]
"""Its name, what it is if not a pass (`failure`, `error` or `skipped`), and its message."""


def of_run(result: RunResult) -> str:
    """A case fails only where the run's exit code says so too. One that is not settled is skipped."""
    gate, cases, named = result.gate, list[_Case](), Counter[str]()
    checks = gate.checks if gate else []
    was_cut_short = any(each["outcome"] in _FAILED for each in checks)
    for check in checks:
        is_unmet = check["outcome"] == "not_shown" and result.outcome == "blocked" and not was_cut_short
        is_open = check["outcome"] in ("inconclusive", "not_shown")
        state = "failure" if is_unmet or check["outcome"] in _FAILED else "skipped" if is_open else None
        message = f"{check['outcome']}: {in_words(check)} {check['reason']}".strip()
        name = f"{check['kind']}: {name_of(check)}"
        named[name] += 1
        cases.append((f"{name} #{named[name]}" if named[name] > 1 else name, state, message))
    if not cases:
        is_open = result.outcome in ("inconclusive", "unchanged")
        state = "failure" if result.outcome in STOPPED else "skipped" if is_open else None
        cases += (
            [] if result.failures and not gate else [("gate" if gate else "run", state, headline(result))]
        )
    cases += [(line.partition(":")[0], "error", line) for line in result.failures]
    return _document(result.name, cases)


def of_error(name: str, message: str) -> str:
    """For a run that gave no result."""
    return _document(name, [("run", "error", message)])


def _document(name: str, cases: list[_Case]) -> str:
    states = [state for _, state, _ in cases]
    counts = {"failures": "failure", "errors": "error", "skipped": "skipped"}
    totals = {"tests": str(len(cases))} | {key: str(states.count(each)) for key, each in counts.items()}
    suites = Element("testsuites")
    suite = SubElement(suites, "testsuite", {"name": name} | totals)
    for title, state, message in cases:
        case = SubElement(suite, "testcase", classname=name, name=title)
        SubElement(case, state or "system-out", {"message": message} if state else {}).text = message
    indent(suites)
    return _NOT_IN_XML.sub("?", tostring(suites, encoding="unicode")) + "\n"
