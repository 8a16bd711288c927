"""A gate's checks as text: one line each, their table, and what to do next."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

from rleval.config import Config
from rleval.config.looks import unseen_rate
from rleval.report.cells import Table, number, with_interval
from rleval.results import CheckRow, GateResult, RunResult, name_of


def target_of(check: CheckRow) -> str:
    """What the check's whole interval has to show."""
    limits = {"at least": check["at_least"], "at most": check["at_most"]}
    if check["kind"] == "requirement":
        return " and ".join(f"{words} {limit:g}" for words, limit in limits.items() if limit is not None)
    if check["margin"] is None:
        return "-"
    if check["kind"] == "main":
        return "gain above 0"
    return f"gain at least {number(-check['margin']) if check['margin'] else 0}"


def in_words(check: CheckRow) -> str:
    episodes = f"over {check['episodes']} episodes"
    if check["champion"] is None:
        needs = f", and must be {target_of(check)}" if check["kind"] == "requirement" else ""
        return f"{name_of(check)} is {with_interval(check)} {episodes}{needs}."
    beside = "to the champion's" if "opponent" in check else "against"
    both = f"{number(check['candidate'])} {beside} {number(check['champion'])}"
    margin = f", with a margin of {number(check['margin'])}" if check["margin"] else ""
    return f"{name_of(check)} is {both}, a gain of {with_interval(check)} {episodes}{margin}."


def checks_table(gate: GateResult | None) -> Table | None:
    if not gate or not gate.checks:
        return None
    rows = [
        [
            f"{each['kind']}: {name_of(each)}" + " (lower is better)" * _is_turned(each),
            each["outcome"].replace("_", " "),
            with_interval(each) if each["champion"] is None else number(each["candidate"]),
            "-" if each["champion"] is None else number(each["champion"]),
            "-" if each["champion"] is None else with_interval(each),
            target_of(each),
            str(each["episodes"]),
        ]
        for each in gate.checks
    ]
    table = Table("", ["check", "outcome", "candidate", "champion", "gain", "needs", "episodes"], rows)
    if gate.off_policy:
        note = "These intervals are widened to hold across all checkpoints and guards."
        return replace(table, title=f"The checks of {gate.candidate}, estimated on the log", notes=[note])
    fewest = min(each["episodes"] for each in gate.checks)
    note = "A check passes if its whole interval does. The intervals are widened to hold across all looks."
    if fewest > 1:
        note += f" A failure rarer than {unseen_rate(fewest):.2%} of episodes could have gone unseen."
    if gate.opponents:
        note += (
            f" Both sides met {', '.join(gate.opponents)} in each seat, and all the games of a seed count as "
            "one episode."
        )
    reasons = dict.fromkeys(each["reason"] for each in gate.checks if each["reason"] not in gate.reason)
    title = f"The checks of {gate.candidate}, on fresh episodes (seed {gate.seed}, look {gate.looks})"
    return replace(table, title=title, notes=[" ".join([note, *reasons])])


def _is_turned(check: CheckRow) -> bool:
    return check["direction"] == "min" and check["kind"] != "requirement"


def next_steps(result: RunResult, config: Config) -> Iterator[tuple[str, str]]:
    """Each is a sentence and a command, which may be empty."""
    if result.failures:
        yield "Mend the failure named above, and go on from the finished work:", "rleval run CONFIG --resume"
    if not (gate := result.gate) or not config.gate:
        return
    name, lost_on = shlex.quote(result.name), gate.lost_on
    run_id = next((each.run_id for each in result.checkpoints if each.name == gate.candidate), "RUN")
    by_hand = f"rleval promote {name} --run {run_id}"
    if gate.promoted:
        yield "Ship it. The new champion is:", f"models:/{result.name}@champion"
        if gate.champion:
            yield "To take it back:", f"rleval promote {name} --rollback"
        if gate.unseen_rate:
            yield f"Raise gate.max_episodes, if a failure in {gate.unseen_rate:.1%} of episodes matters.", ""
    elif gate.outcome in ("first", "better"):
        yield "It passed, but gate.promote is false. To make it the champion:", by_hand
    elif gate.outcome == "no_worse":
        yield "Nothing needs doing: the champion stays. To take the candidate all the same:", by_hand
    elif gate.outcome == "unchanged":
        yield "Nothing needs doing. The next new checkpoint will be judged.", ""
    elif lost_on is None:
        yield "Mend what the headline names. Nothing was promoted.", ""
    elif gate.off_policy:
        yield "Do not ship it on this log. More logged episodes would narrow the intervals.", ""
    elif lost_on["outcome"] in ("regressed", "fails"):
        yield f"Do not ship it. Look at where it loses on {name_of(lost_on)}, below.", ""
        if config.evaluate and config.evaluation().env.vectorized != "native":
            file = "" if isinstance(config.evaluate.scenarios, str) else " --to scenarios.yaml"
            yield "Play its worst episode again:", f"rleval replay {result.run_id}"
            yield "Keep its worst episodes as scenarios:", f"rleval scenarios {result.run_id}{file}"
    else:
        wider = "" if lost_on["kind"] == "requirement" else ", or give the check a margin"
        wider = ", or set gate.opponent_margin" if "opponent" in lost_on else wider
        yield f"The episodes could not settle {name_of(lost_on)}. Raise gate.max_episodes{wider}.", ""
        yield "To see what that would take:", "rleval plan CONFIG"
