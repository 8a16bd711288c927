"""The tasks of a suite: find its training runs, play what is new, and judge the methods."""

import shutil
import uuid
from collections import defaultdict
from dataclasses import dataclass, replace

from rleval.errors import InputError
from rleval.policies.selection import Selector
from rleval.report import suite as suite_report
from rleval.results import CheckpointResult, Failure, GateResult, RunResult, RunState, SuiteRun
from rleval.resume import played
from rleval.resume.played import Kept, Played
from rleval.rollout import shared_workers
from rleval.rollout.finished import keeping_blocks
from rleval.rollout.sharing import checkpoints_at_once
from rleval.runtime import masking, notices, progress
from rleval.stages import online, suite_roster, suite_scores
from rleval.stages.suite_roster import Play, Roster, some
from rleval.stages.suite_scores import Judged
from rleval.tasks import reporting
from rleval.tasks.checkpoints import attempt
from rleval.tasks.run import Child, Run, say
from rleval.tasks.stage import stage
from rleval.tracking import recording
from rleval.tracking import suite as suite_record
from rleval.tracking.record import Record
from rleval.workers.turns import side_by_side


@dataclass(frozen=True)
class Outcome:
    """One row of the suite, with all its metrics or its failure."""

    row: SuiteRun
    checkpoint: CheckpointResult | None
    warnings: list[str]


@stage("find runs")
def find_runs(run: Run) -> Roster:
    return suite_roster.roster(run.config)


def play_runs(run: Run, roster: Roster) -> list[Outcome]:
    """Play the checkpoints that have no result yet, several at once. One that fails costs only itself."""
    digests = list(map(played.digest_of, roster.plays))
    _warn_of_copies(roster.plays, digests)
    with Kept(run.journal.manifest.subject, roster.plays) as kept:
        known = list(map(kept.get, roster.plays, digests))
        new = [play for play, found in zip(roster.plays, known, strict=True) if found is None]
        if kept.changed:
            say(f"Changed since the last run: {some(kept.changed)}. What depends on that is played anew.")
        say(f"{len(known) - len(new)} of {len(known)} checkpoints are kept from earlier runs.")
        done: list[Play] = []

        def one(play: Play) -> Outcome:
            with progress.listening(lambda *_: None):
                outcome = _played(run, play, kept)
            done.append(play)
            progress.report(len(done), len(new), "checkpoints")
            return outcome

        with shared_workers(run.config.execution) as workers, progress.stage("play"):
            width = checkpoints_at_once(
                workers, ((each.checkpoint.policy, each.config.evaluation()) for each in new)
            )
            fresh = iter(side_by_side(one, new, width))
    outcomes = [
        _with_score(play, found, "kept") if found else next(fresh)
        for play, found in zip(roster.plays, known, strict=True)
    ]
    outcomes += [_of_gap(run, row) for row in roster.gaps]
    for message in (message for each in outcomes for message in each.warnings):
        notices.warn(message)
    return outcomes


def _warn_of_copies(plays: list[Play], digests: list[str | None]) -> None:
    alike = defaultdict(list)
    for play, digest in zip(plays, digests, strict=True):
        if digest and play.row.is_final:
            alike[play.row.method, play.row.task, digest].append(play.row.name)
    for names in (names for names in alike.values() if names[1:]):
        notices.warn(
            f"{some(names)} are the very same model. If they are copies, and not runs with seeds of their "
            "own, the intervals are too narrow."
        )


def _played(run: Run, play: Play, kept: Kept) -> Outcome:
    """The model is copied first, so that its result is kept under the digest of what was played."""
    folder = run.folder / "policies" / uuid.uuid4().hex
    with notices.gather() as warnings:
        copy = next(Selector(folder, (), freezes_code=True).kept([play.checkpoint]), None)
    try:
        if copy and (found := kept.get(play, copy.digest)):
            return _with_score(play, found, "kept")
        record = run.record.child(play.row.name, run.links | suite_record.tags_of(play.row))
        if copy is None:
            return _failed(
                play.row, record, Failure("find_runs", f"{play.row.source} is half-written.", True)
            )
        child, blocks = Child(copy, record), kept.key(play, copy.digest or uuid.uuid4().hex)
        with notices.gather() as more:
            result = attempt(evaluate, run, play, child, blocks)
        if isinstance(result, Failure):
            return replace(_failed(play.row, record, result), warnings=warnings + more)
        record.end("FINISHED")
        found = Played(record.run_id, result.metrics, warnings + more)
        if copy.digest:
            kept.put(play, copy.digest, found)
        shutil.rmtree(run.journal.blocks(blocks), ignore_errors=True)
        return _with_score(play, found, "played")
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@stage("evaluate {child.checkpoint.name}")
def evaluate(run: Run, play: Play, child: Child, blocks: str) -> online.Online:
    recording.checkpoint(child.record, replace(child.checkpoint, bundle=None))
    with keeping_blocks(run.journal.blocks(blocks)):
        result = online.evaluate(play.config, child.load(), run.folder / "evaluations" / child.record.run_id)
    recording.online(child.record, result, play.config, play.row.step)
    return result


def _with_score(play: Play, found: Played, state: RunState) -> Outcome:
    row = replace(play.row, state=state, run_id=found.run_id)
    checkpoint = CheckpointResult(row.name, row.step, found.run_id, found.metrics)
    with notices.gather() as warnings:
        try:
            row = suite_scores.scored(row, found.metrics, play.config.criterion.metric)
        except InputError as error:
            row = replace(row, state="failed", reason=str(error))
            checkpoint = replace(checkpoint, failures=[Failure("evaluate", str(error), is_bad_input=True)])
    return Outcome(row, checkpoint, found.warnings + warnings)


def _failed(row: SuiteRun, record: Record, failure: Failure) -> Outcome:
    checkpoint = CheckpointResult(row.name, row.step, record.run_id, failures=[failure])
    recording.concluded(record, checkpoint)
    if row.state != "missing":
        row = replace(row, state="failed", reason=failure.reason)
    return Outcome(replace(row, run_id=record.run_id), checkpoint, [])


def _of_gap(run: Run, row: SuiteRun) -> Outcome:
    reason = f"it is missing: {row.reason}" if row.state == "missing" else row.reason
    if row.state == "missing" and run.config.missing_runs == "warn":
        return Outcome(row, None, [f"{row.name} is missing: {row.reason}"])
    record = run.record.child(row.name, run.links | suite_record.tags_of(row))
    return _failed(row, record, Failure("find_runs", reason, is_bad_input=True))


@stage("compare methods")
def judge_methods(run: Run, roster: Roster, outcomes: list[Outcome]) -> Judged:
    return suite_scores.judge(run.config, roster, [each.row for each in outcomes])


@stage("report")
def report_suite(run: Run, outcomes: list[Outcome], judged: Judged) -> RunResult:
    record, config, verdict = run.record, run.config, judged.verdict
    result = RunResult(
        name=config.name,
        run_id=record.run_id,
        experiment_id=record.experiment_id,
        tracking_uri=masking.without_passwords(record.uri),
        url=record.url,
        report=str(run.folder / "report.html"),
        checkpoints=[each.checkpoint for each in outcomes if each.checkpoint],
        warnings=list(run.warnings),
        gate=verdict if isinstance(verdict, GateResult) else None,
        gate_failure=verdict if isinstance(verdict, Failure) else None,
        metric=config.criterion.metric,
        statistic=str(config.criterion.statistic),
        suite=judged.suite,
    )
    reporting.publish(run, "result.json", reporting.as_json(result))
    reporting.publish(run, "scores.csv", suite_report.as_csv(suite_scores.table_of(judged.suite.runs)))
    reporting.publish(run, "report.html", suite_report.render(result, config))
    suite_record.summary(record, result)
    reporting.describe(run, result)
    return result
