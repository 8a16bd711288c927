"""Acting on a stored decision. Each step can be done twice, so whichever run comes next can finish it."""

from contextlib import suppress
from dataclasses import replace

from prefect.events import emit_event

from rleval.config import Config
from rleval.errors import InputError
from rleval.report.tables import as_text
from rleval.results import STOPPED, GateResult
from rleval.resume.decisions import StoredDecision
from rleval.resume.journal import Journal, manifests
from rleval.runtime import keys, notices
from rleval.tasks import alerts
from rleval.tracking import history, recording, registry, titles
from rleval.tracking.record import Record


def carry_out(name: str, stored: StoredDecision) -> GateResult:
    """Move the champion if the decision says so, and give the verdict with the version that it made."""
    decision = stored.decision
    if decision.winner is None:
        return decision.result
    version = registry.promote(name, decision.winner, decision.result.champion, decision.winner_probe)
    return replace(decision.result, promoted=version.number)


def finish_promotions(name: str, journal: Journal) -> None:
    """One that cannot be made any more is dropped, and its checkpoints are judged anew."""
    for stored in journal.manifest.unreported:
        try:
            carry_out(name, stored)
        except (registry.ChampionChangedError, InputError) as error:
            notices.warn(f"The promotion that run {stored.run_id} began cannot be finished: {error}")
            drop(journal, stored)


def drop(journal: Journal, stored: StoredDecision) -> None:
    journal.update(decisions=[each for each in journal.manifest.decisions if each is not stored])


def settled(config: Config, journal: Journal) -> set[str]:
    """The digests of the checkpoints that get no turn, as a loser must not meet the winner of its night.

    They took part in a promotion of an earlier attempt, or in another night's unreported decision.
    """
    found = {digest for each in journal.manifest.decisions if each.decision.winner for digest in each.digests}
    for folder, other in manifests():
        is_rival = folder != journal.folder and other.subject == journal.manifest.subject
        for stored in other.unreported if is_rival else ():
            with suppress(registry.ChampionChangedError, InputError):
                carry_out(config.name, stored)
                # A regression that no run has ended with is judged again, or this run would be green.
                is_bad_news = stored.decision.result.outcome in STOPPED
                if history.is_as_deep(stored.depth, history.depth(config.gate)) and not is_bad_news:
                    found |= stored.digests
    return found


def report_earlier(config: Config, journal: Journal, run_id: str) -> None:
    """A decision that this run does not repeat is recorded in the run that was to report it.

    Users are told of it, unless it is a promotion that has been rolled back since.
    """
    name = config.name
    for stored in journal.manifest.unreported:
        if stored.run_id == run_id:
            continue
        result = carry_out(name, stored)
        promoted = f", promoted to version {result.promoted}" if result.promoted else ""
        news = (
            f"{result.outcome}{promoted}: run {stored.run_id} decided this, and ended before it could say so."
        )
        champion = registry.champion(name)
        is_undone = result.promoted and not (champion and champion.number == result.promoted)
        if not is_undone:
            notices.warn(f"An earlier night's verdict was {news}")
        if record := history.record_of(stored.run_id):
            recording.verdict(record, result)
            titles.show(record, result.outcome)
            if result.promoted:
                describe_version(name, result.promoted, news, record, has_report=False)
            if not is_undone:
                announce(name, result.outcome, news, record)
                alerts.earlier_verdict(config, journal, result, news, record.url)
        history.mark_seen(stored.checkpoint_runs, stored.depth)
        journal.revise(stored, is_reported=True)


def mark_reported(journal: Journal, run_id: str) -> None:
    for stored in journal.manifest.unreported:
        if stored.run_id == run_id:
            journal.revise(stored, is_reported=True)


def describe_version(
    name: str, number: str, verdict: str, record: Record, *, has_report: bool = True
) -> None:
    """Tell whoever opens a version in the registry why it became the champion."""
    report = f" · [Report]({record.artifact_url('report.html')})" if has_report else ""
    night = f"Promoted by [the night of {as_text(titles.night(record))}]({record.url}){report}"
    registry.describe(name, number, f"{night}\n\n{as_text(verdict)}")


def announce(name: str, outcome: str, headline: str, record: Record) -> None:
    emit_event(
        f"rleval.verdict.{outcome}",
        resource={"prefect.resource.id": f"rleval.model.{keys.slug(name)}", "prefect.resource.name": name},
        payload={"name": name, "outcome": outcome, "headline": headline, "url": record.url},
    )
