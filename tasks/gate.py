"""The task that ends a night in a verdict, and moves the champion."""

import functools
import json
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rleval.config import GateConfig
from rleval.errors import ConfigError
from rleval.policies import load_policy
from rleval.results import STOPPED, CheckpointResult, GateResult
from rleval.resume.decisions import StoredDecision, stamps_of
from rleval.resume.inputs import key_of
from rleval.rollout.finished import keeping_blocks
from rleval.runtime import keys, notices
from rleval.stages.estimates import read_log
from rleval.stages.gate import Champion, Decision, Gate
from rleval.stages.league import Pool, pool_of
from rleval.tasks import decisions
from rleval.tasks.run import Child, Run, say
from rleval.tasks.stage import stage
from rleval.tracking import history, recording, registry, store
from rleval.tracking.registry import Version

_NOT_CONFIRMED = (
    "Run {run_id} promoted {name}. The settings or the code have changed since, and "
    "by tonight's it is `{outcome}`."
)


@stage("gate")
def gate(
    run: Run, children: list[Child], results: list[CheckpointResult], dataset: Path | None = None
) -> GateResult:
    """Judge the best of the new checkpoints against the champion, and promote it if it is better.

    The decision is stored before the champion moves. If the run dies after that, the next one finishes it.

    Args:
        run: From `tracked_run`, of a config that has a `gate`.
        children: From `register`.
        results: From `conclude`, one for each child.
        dataset: With no `evaluate`, the log that the estimates come from. The gate then judges by it.

    Returns:
        The `outcome` and its `reason`, the `candidate`, the `champion`'s version, the version that was
        `promoted`, and a row for each of the `checks`.

    Example:
        >>> from rleval import tasks
        >>> def judge(run, children, results):
        ...     return tasks.gate(run, children, results).outcome
    """
    settings, name = run.config.gate, run.config.name
    if settings is None:
        raise ConfigError("gate: the config has no such section.")
    if not (dataset or run.config.evaluate):
        raise ConfigError("gate: with no `evaluate`, pass the dataset that the estimates come from.")
    finished = {each.name for each in results if not each.failures}
    sound = [each for each in children if each.checkpoint.name in finished]
    inputs = key_of(run.journal, [[each.checkpoint for each in sound], dataset])

    def decide(champion: Version | None, among: list[Child]) -> StoredDecision:
        with (
            notices.noting() as warnings,
            keeping_blocks(run.journal.blocks(f"{inputs}-{_number(champion)}")),
        ):
            judge = _gate(run, settings, champion, children, dataset)
            decision = judge.decide([each.checkpoint for each in among], results)
        return _to_store(run, decision, children, sound, inputs, warnings)

    def judge(among: list[Child]) -> GateResult:
        settled = decisions.settled(run.config, run.journal)
        champion = registry.champion(name)
        if earlier := _standing(run, champion, inputs):
            return _record(run, earlier)
        # Asked last: a night marks its losers before it promotes, and the rest before its journal goes.
        settled |= history.seen_meanwhile(run.record, settings)
        settled -= {champion.digest} if champion else set()
        stored = decide(champion, [each for each in among if each.checkpoint.digest not in settled])
        if earlier := _promotion_that_stands(run, champion, stored, sound):
            return _record(run, earlier)
        if stored.decision.result.outcome != "unchanged":
            run.journal.update(decisions=[*run.journal.manifest.decisions, stored])
        elif champion and (earlier := _promotion_to_report(run, champion, sound, decide)):
            return _record(run, earlier)
        if champion and stored.decision.champion_probe is not None:
            champion.tag(registry.PROBE, json.dumps(stored.decision.champion_probe))
        try:
            return _record(run, stored)
        except registry.ChampionChangedError:  # By hand, or by a night on another machine.
            if _number(registry.champion(name)) == _number(champion):
                raise
            say(f"The champion has changed, so {stored.decision.result.candidate} is judged anew.")
            _discard(stored.decision)
            return judge([each for each in among if each.record.run_id == stored.decision.winner])

    with store.lock(f"gate-{keys.file_name(name)}"):  # Nights that share a disk take turns.
        return judge(children)


def _discard(decision: Decision) -> None:
    """The episodes of a match against a former champion must not pass for those of the next."""
    if decision.result.folder:
        shutil.rmtree(decision.result.folder, ignore_errors=True)


def _gate(
    run: Run, settings: GateConfig, version: Version | None, children: list[Child], dataset: Path | None
) -> Gate:
    seed = run.journal.manifest.gate_seed if settings.seed is None else settings.seed
    log = read_log(run.config, dataset) if dataset and not run.config.evaluate else None
    folder = run.folder / "evaluations" / run.record.run_id
    seen, was_judged = history.seen(run.record, settings), functools.partial(history.was_judged, run.record)
    pool = _pool(run, settings, version)
    gate = Gate(pool.config, settings, None, log, seed, folder, seen, was_judged, pool.digests)
    if version is None:
        return gate
    if log is None:
        run.record.tag({"gate.seed": str(seed)})
    device = next(filter(None, (each.checkpoint.policy.device for each in children)), None)
    policy = load_policy(version.uri, device=device)
    return replace(gate, champion=Champion(policy, version.number, version.digest, version.probe))


def _pool(run: Run, settings: GateConfig, champion: Version | None) -> Pool:
    """The night's own, unless the champion has changed since the night began."""
    if run.pool and next(iter(run.pool.champions), None) == _number(champion):
        return run.pool
    has_champions = run.pool and champion
    champions = registry.champions(run.config.name, settings.champions, champion) if has_champions else []
    return pool_of(run.stated, run.journal.opponents, champions)


def _to_store(
    run: Run, decision: Decision, children: list[Child], sound: list[Child], inputs: str, warnings: list[str]
) -> StoredDecision:
    digests = {each.record.run_id: each.checkpoint.digest for each in sound if each.checkpoint.digest}
    return StoredDecision(
        decision=decision,
        run_id=run.record.run_id,
        digests=set(digests.values()),
        absent={each.checkpoint.digest for each in children if each.checkpoint.digest} - {*digests.values()},
        checkpoint_runs=list(digests),
        depth=history.depth(run.config.gate),
        inputs=inputs,
        stamps=stamps_of(decision),
        warnings=warnings,
    )


def _standing(run: Run, champion: Version | None, inputs: str) -> StoredDecision | None:
    """The journal's last decision, if its inputs are tonight's and nobody has moved the champion since."""
    for stored in run.journal.manifest.decisions[-1:]:
        if stored.holds_for(inputs):
            result = decisions.carry_out(run.config.name, stored)
            if result.outcome in STOPPED or (result.promoted or result.champion) == _number(champion):
                return stored
    return None


def _promotion_that_stands(
    run: Run, champion: Version | None, tonight: StoredDecision, sound: list[Child]
) -> StoredDecision | None:
    """One that failed in the attempt that promoted, and now loses to the winner, is no regression."""
    result = tonight.decision.result
    loser = next((each.checkpoint.digest for each in sound if each.checkpoint.name == result.candidate), None)
    for stored in run.journal.manifest.decisions[-1:] if result.outcome in STOPPED else ():
        is_late = stored.decision.winner and loser in stored.absent
        if is_late and decisions.carry_out(run.config.name, stored).promoted == _number(champion):
            return stored
    return None


def _promotion_to_report(
    run: Run,
    champion: Version,
    sound: list[Child],
    decide: Callable[[Version | None, list[Child]], StoredDecision],
) -> StoredDecision | None:
    """The unreported promotion that made the champion. Its inputs have changed, so it is judged anew."""
    winners = [each for each in sound if each.checkpoint.digest == champion.digest]
    for stored in run.journal.manifest.unreported[-1:] if winners else ():
        was = decisions.carry_out(run.config.name, stored)
        if was.promoted == champion.number:
            beaten = registry.find(f"models:/{champion.model}/{was.champion}") if was.champion else None
            now = decide(beaten, winners[:1]).decision
            if now.result.outcome != was.outcome:
                name = winners[0].checkpoint.name
                reason = _NOT_CONFIRMED.format(name=name, run_id=stored.run_id, outcome=now.result.outcome)
                now = Decision(GateResult(was.outcome, reason, name, was.champion))
            return run.journal.revise(
                stored, decision=replace(now, winner=stored.decision.winner), inputs="", warnings=[]
            )
    return None


def _record(run: Run, stored: StoredDecision) -> GateResult:
    if not stored.is_reported and stored.run_id != run.record.run_id:
        history.withdraw_outcome(stored.run_id)
        stored = run.journal.revise(stored, run_id=run.record.run_id)
    decisions.report_earlier(run.config, run.journal, run.record.run_id)
    # Even a run that lacks this journal must not judge the losers again.
    if winner := stored.decision.winner:
        history.mark_seen(set(stored.checkpoint_runs) - {winner}, stored.depth)
    try:
        result = decisions.carry_out(run.config.name, stored)
    except registry.ChampionChangedError:
        decisions.drop(run.journal, stored)
        raise
    for message in stored.warnings:
        notices.warn(message)
    recording.evidence(run.record, stored.decision)
    return result


def _number(version: Version | None) -> str | None:
    return version.number if version else None
