"""The task that ends a night in a verdict, and moves the champion."""

import hashlib
import json
import math
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from rleval.config import GateConfig
from rleval.datasets import Dataset
from rleval.errors import ConfigError, RlevalError
from rleval.policies import Policy, load_policy, pickled
from rleval.policies.selection import freeze
from rleval.report.cells import number
from rleval.results import CheckpointResult, GateResult, Row
from rleval.runtime import notices, progress
from rleval.tasks import promotion
from rleval.tasks.checkpoints import keep_evaluation
from rleval.tasks.estimates import shared_log, with_training_known
from rleval.tasks.offline_gate import compare_on_log
from rleval.tasks.run import Child, Run
from rleval.tasks.stage import stage
from rleval.tracking import history, registry
from rleval.tracking.registry import Version
from rleval.verdict.match import PROBE_EPISODES, best_of, play_match, probe


@stage("gate")
@promotion.resumable
def gate(
    run: Run, children: list[Child], results: list[CheckpointResult], dataset: Path | None = None
) -> GateResult:
    """Judge the best of the checkpoints against the champion, and promote it if it is better.

    With no `evaluate` they are judged by estimates from `dataset`.
    """
    settings, log = run.config.gate, None if run.config.evaluate or not dataset else shared_log(run, dataset)
    if settings is None:
        raise ConfigError("gate: the config has no such section.")
    if log is None and not run.config.evaluate:
        raise ConfigError("gate: with no `evaluate`, pass the dataset that the estimates come from.")
    champion = promotion.champion(run)
    with progress.stage("gate"):
        if champion is None:
            return _judge(run, settings, children, results, None, log)
        devices = (child.checkpoint.policy.device for child in children)
        reigning = load_policy(champion.uri, device=next(filter(None, devices), None))
        returns = _probe(run, reigning)
        drifted = returns is not None and _has_drifted(champion, returns)
        result = _judge(run, settings, children, results, (champion, reigning), log)
    if returns is not None and not any(each.failures for each in results):
        champion.tag(registry.PROBE, json.dumps(returns))
    return replace(result, champion=champion.number, champion_drifted=drifted)


def _probe(run: Run, policy: Policy) -> list[float] | None:
    return probe(policy, run.config.evaluation()) if run.config.evaluate else None


def _has_drifted(champion: Version, returns: list[float]) -> bool:
    before = champion.probe
    if before is None or np.allclose(before, returns, rtol=1e-5, atol=1e-9):
        return False
    notices.warn(
        f"The champion scores differently from its last run on the same {PROBE_EPISODES} episodes (a mean "
        f"return of {number(float(np.mean(returns)))}, against {number(float(np.mean(before)))}): the env or "
        "the code has changed, and earlier nights' figures are not comparable. If the champion reads a "
        "file as it acts, such as its weights, it may no longer be the policy that was promoted."
    )
    return True


def _judge(
    run: Run,
    settings: GateConfig,
    children: list[Child],
    results: list[CheckpointResult],
    champion: tuple[Version, Policy] | None,
    log: Dataset | None,
) -> GateResult:
    contenders = {child.checkpoint.name: child for child in children}
    if champion:
        contenders = _challengers(run, contenders, champion[0])
    if not contenders:
        return GateResult("unchanged", "There is no new checkpoint to judge.")
    sound = [each for each in results if each.name in contenders and not each.failures]
    if not sound:
        raise RlevalError("every checkpoint that it could have judged has failed.")
    metrics = [each.metric for each in (settings, *settings.guards)]
    name = best_of(_scores(sound, metrics, is_online=log is None), settings)
    if name is None:
        lacking = "a finite {} in every episode" if log is None else "a trusted estimate of {}"
        return GateResult("inconclusive", f"No checkpoint has {lacking.format(' and '.join(metrics))}.")
    child = contenders[name]
    if child.checkpoint.bundle is None:
        freeze(child.checkpoint.policy, run.folder / "candidate")  # This failed before, and now says why.
        raise RlevalError(
            f"{name} could not be saved when it was found, so it cannot be promoted. Run again."
        )
    # The very copy that would be promoted.
    candidate = load_policy(child.checkpoint.bundle, device=child.checkpoint.policy.device)
    if champion is None:
        return _promoted(run, child, candidate, GateResult("first", candidate=name), None)
    question = _question(run, child, champion[0], log)
    if history.was_judged(run.record, question):
        return GateResult(
            "unchanged", f"{name} was judged before, against this champion and by these settings."
        )
    if log is None:
        result = _match(run, settings, candidate, champion[1], name)
    else:
        both = {
            "candidate": with_training_known(run, child, replace(candidate, name=name)),
            "champion": champion[1],
        }
        result = compare_on_log(run.config, settings, both, log, name, len(sound))
    if result.outcome == "better":
        result = _promoted(run, child, candidate, result, champion[0])
    run.record.tag({history.JUDGED: question})
    return result


def _scores(results: list[CheckpointResult], metrics: list[str], *, is_online: bool) -> dict[str, float]:
    """The first metric, for the checkpoints that can be judged on all."""
    if is_online:
        whole = [each for each in results if all(_is_whole(each.online.get(metric)) for metric in metrics)]
        return {each.name: each.online[metrics[0]]["mean"] for each in whole}
    rows = {each.name: [each.trusted_estimate(metric) for metric in metrics] for each in results}
    return {name: found[0]["value"] for name, found in rows.items() if found[0] and all(found)}


def _is_whole(row: Row | None) -> bool:
    """A mean over only the episodes that have a value may flatter a checkpoint."""
    return row is not None and row["missing"] == 0 and math.isfinite(row["mean"])


def _challengers(run: Run, children: dict[str, Child], champion: Version) -> dict[str, Child]:
    """The new checkpoints. With none, old ones get a turn only if the champion is not among them."""
    digests = {name: child.checkpoint.digest for name, child in children.items()}
    old = history.seen(run.record, run.config.gate) | {champion.tags.get(registry.DIGEST, "")}
    new = {name: child for name, child in children.items() if digests[name] not in old}
    return new if new or champion.tags.get(registry.DIGEST, "") in digests.values() else children


def _question(run: Run, child: Child, champion: Version, log: Dataset | None) -> str:
    """Asked anew each night, one question would sooner or later get a lucky answer."""
    resolved = run.config.resolved()
    settings = [resolved[name] for name in ("gate", "metrics", "gamma", "confidence")]
    if log is None:
        settings += [resolved["evaluate"][name] for name in ("env", "mode", "hooks")]
        settings += filter(None, [resolved["evaluate"]["epsilon"]])  # Stored questions have none.
    else:
        settings += [resolved["ope"], log.digest]
    return hashlib.sha256(
        json.dumps([child.checkpoint.digest, champion.number, settings]).encode()
    ).hexdigest()


def _match(run: Run, settings: GateConfig, candidate: Policy, champion: Policy, name: str) -> GateResult:
    seed = run.journal.cover.gate_seed if settings.seed is None else settings.seed
    if seed == run.config.seed:
        notices.warn(
            "gate.seed equals the top-level seed, so the candidate is judged on the episodes that picked it."
        )
    run.record.tag({"gate.seed": str(seed)})
    match = play_match(candidate, champion, run.config.evaluation(), settings, seed)
    keep_evaluation(run, run.record, "gate-candidate", match.candidate)
    keep_evaluation(run, run.record, "gate-champion", match.champion)
    mine, theirs = ((each.dataset.origin.env or {})["wrappers"] for each in (match.candidate, match.champion))
    if mine != theirs:
        notices.warn(
            f"{name} and the champion were played each within its own wrappers: {mine} against {theirs}. The "
            "verdict holds only if those leave the task as it is, which a time limit or noise does not."
        )
    decision = match.decision
    verdicts = list(map(asdict, decision.verdicts))
    return GateResult(
        decision.outcome, decision.reason, name, verdicts=verdicts, seed=seed, looks=decision.looks
    )


def _promoted(
    run: Run, child: Child, candidate: Policy, result: GateResult, beaten: Version | None
) -> GateResult:
    if not (run.config.gate and run.config.gate.promote):
        return result
    returns = _probe(run, candidate)
    if child.checkpoint.bundle and (error := pickled.fails_elsewhere(child.checkpoint.bundle)):
        notices.warn(f"The new champion loads only beside your code, and changes with it: {error}")
    version = promotion.promote(run, child, beaten, json.dumps(returns))
    return replace(result, promoted=version.number)
