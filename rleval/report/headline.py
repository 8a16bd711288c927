"""A run in one line."""

import math

from rleval.report.cells import difference_of, number, with_interval
from rleval.report.checks import in_words
from rleval.report.suite_tables import suite_headline
from rleval.results import GateResult, Row, RunResult, name_of

_RELATIONS = {
    "better": "beats",
    "regressed": "is worse than",
    "no_worse": "is no worse than",
    "inconclusive": "has no clear result against",
}


def headline(result: RunResult) -> str:
    if result.suite:
        return suite_headline(result, result.suite)
    checkpoints = result.checkpoints
    parts = [_verdict(result.gate, result)] if result.gate else []
    if result.gate_failure:
        parts.append("failed: the gate gave no verdict.")
    if failed := [each.name for each in checkpoints if each.failures]:
        parts.append(f"{len(failed)} of {len(checkpoints)} checkpoints failed: {', '.join(failed)}.")
    if not result.gate:
        parts += _findings(result)
    if checkpoints and not parts:
        return f"{len(checkpoints)} checkpoints were kept."
    return " ".join(parts) or "unchanged: there is no new checkpoint."


def _figure(row: Row) -> str:
    basis = f"n {row['n']}" if "n" in row else f"estimated from {row['episodes']} logged episodes"
    return f"{with_interval(row)} (mode {row['mode']}, {basis})"


def _metric(result: RunResult) -> str:
    """An estimate of the return is discounted."""
    return "discounted_return" if result.metric == "return" and "of" in result.best_row else result.metric


def _verdict(gate: GateResult, result: RunResult) -> str:
    label: str = gate.outcome
    if gate.outcome in ("first", "better"):
        label += f", promoted to version {gate.promoted}" if gate.promoted else ", not promoted"
    sentences = []
    if gate.outcome == "first" and result.best_row:
        sentences.append(
            f"{gate.candidate} has {_metric(result)} {_figure(result.best_row)}, and no champion to beat."
        )
    if gate.verdicts:
        main = gate.verdicts[0]
        sentences.append(
            f"{gate.candidate} {_RELATIONS[main['outcome']]} the champion (version {gate.champion}) on "
            f"{name_of(main)}: {number(main['candidate'])} against {number(main['baseline'])}, a gain of "
            f"{with_interval(main)} over {main['n']} {'logged' if gate.off_policy else 'paired'} episodes "
            f"(mode {result.best_row['mode']})."
        )
    if gate.lost_on and gate.lost_on["kind"] != "main":
        sentences.insert(0, f"For {gate.candidate}, {in_words(gate.lost_on)}")
    # What stopped a candidate comes first, and a caveat on a winner last.
    sentences.insert(len(sentences) if gate.outcome == "better" else 0, gate.reason)
    if gate.champion_drifted:
        sentences.append("The env or the code has changed.")
    return f"{label}: {' '.join(filter(None, sentences))}"


def _findings(result: RunResult) -> list[str]:
    found = []
    if result.best:
        played = sum(bool(each.online) for each in result.checkpoints)
        played = played or sum(bool(each.trusted_estimate(result.metric)) for each in result.checkpoints)
        which = (
            f"Best {_metric(result)} of {played} checkpoints" if played > 1 else _metric(result).capitalize()
        )
        found.append(f"{which}: {result.best}, {_figure(result.best_row)}.")
    if estimated := [each for each in result.checkpoints if each.ope and not each.online]:
        trusted = sum(any(row["trusted"] for row in each.ope.values()) for each in estimated)
        found.append(f"{trusted} of {len(estimated)} checkpoints have a trusted off-policy estimate.")
    return found + _behaviour(result, is_estimated=bool(estimated))


def _behaviour(result: RunResult, *, is_estimated: bool) -> list[str]:
    """In the quantity of the figure beside it: an estimate is discounted, and ends at a horizon."""
    row = result.best_row
    if "of" in row:
        if math.isnan(row["difference"]):  # The estimate goes on past the logged episodes.
            return []
        value = number(row["behaviour_value"])
        return [f"Behaviour policy: {value} on the same log, a difference of {difference_of(row)}."]
    if is_estimated or result.metric not in result.behaviour or not result.behaviour_is_comparable:
        return []
    return [f"Behaviour policy: {_figure(result.behaviour[result.metric])}."]
