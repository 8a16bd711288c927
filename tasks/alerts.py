"""Telling those under `notify` how a night ended. A notice that cannot be sent is only a warning."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.logging.loggers import flow_run_logger
from prefect.settings import get_current_settings

from rleval.config import Config
from rleval.config.alerts import Audience
from rleval.config.loading import load_audience
from rleval.errors import InputError, RlevalError, explain
from rleval.report.headline import headline
from rleval.results import STOPPED, BadNewsError, GateResult, RunResult
from rleval.resume import told
from rleval.resume.journal import Journal
from rleval.runtime import masking, messages, notices

_LOCAL_UI = "http://127.0.0.1:4200/v2"
_FAILED = "failed"

_News = dict[str, object]
"""For each ending that a notice tells of, what sets it apart from other news of that kind."""


def page_of(flow_run_id: object) -> str:
    ui = masking.without_login(get_current_settings().ui_url or _LOCAL_UI).rstrip("/")
    return f"{ui}/runs/flow-run/{flow_run_id}"


def result(config: Config, journal: Journal, found: RunResult) -> None:
    news = _of_verdict(journal, found.gate) if found.gate else {}
    if found.failures:
        news[_FAILED] = _attempt(_running()) or found.run_id
    text = "\n".join([headline(found), *found.failures])
    for problem in _tell(config, news or {"finished": journal.folder.name}, text, found.url):
        notices.warn(problem)


def earlier_verdict(config: Config, journal: Journal, gate: GateResult, text: str, link: str) -> None:
    for problem in _tell(config, _of_verdict(journal, gate), text, link):
        notices.warn(problem)


@contextmanager
def of_failure(config: Any, overrides: Iterable[str] | Mapping[str, Any]) -> Iterator[list[str]]:
    """Tell of whatever ends the block early, a bad config too. The link is the last one put in the list."""
    running = _running()
    links = [page_of(running.id) if running else ""]
    try:
        yield links
    except BadNewsError:  # Its result has been told.
        raise
    except BaseException as error:
        reason = explain(error) if isinstance(error, Exception) else "it was stopped before its end."
        failure(running, config, overrides, reason, links[-1])
        raise


def death(ended: FlowRun, reason: str) -> None:
    """For a hook or a sweep, which have only the flow run's parameters."""
    config, overrides = (ended.parameters.get(name) for name in ("config", "overrides"))
    failure(ended, config, overrides if isinstance(overrides, Mapping) else {}, reason, page_of(ended.id))


def failure(
    ended: FlowRun | None, config: Any, overrides: Iterable[str] | Mapping[str, Any], reason: str, link: str
) -> None:
    try:
        audience = load_audience(config, overrides)
    except InputError:  # Then there is nobody to tell.
        return
    for problem in _tell(audience, {_FAILED: _attempt(ended) or link or None}, f"failed: {reason}", link):
        logging.getLogger("rleval").warning("%s", problem)
        if ended:
            flow_run_logger(ended).warning("%s", problem)


def _running() -> FlowRun | None:
    return context.flow_run if (context := FlowRunContext.get()) else None


def _attempt(flow_run: FlowRun | None) -> str | None:
    return f"{flow_run.id} {flow_run.run_count}" if flow_run else None


def _of_verdict(journal: Journal, gate: GateResult) -> _News:
    """Every run that repeats a decision does so from the journal that holds it."""
    return {gate.outcome: (journal.folder.name, gate.candidate, gate.champion)}


def _tell(audience: Config | Audience, news: _News, text: str, link: str) -> list[str]:
    """One notice for each recipient who wants any of the news and has not had it. Gives what went wrong."""
    mood: messages.Mood = "failure" if news.keys() & {*STOPPED, _FAILED} else "success"
    problems = []
    for place, recipient in enumerate(audience.notify):
        wanted = [(place, audience.name, *each) for each in news.items() if each[0] in recipient.when]
        if all(each[-1] and told.was_told(*each) for each in wanted):
            continue
        try:
            messages.send(recipient.address(), f"{audience.name}: {', '.join(news)}", text, link, mood)
        except Exception as error:
            why = error if isinstance(error, RlevalError) else f"Apprise raised {type(error).__name__}."
            problems.append(f"notify.{place}: the notice was not sent: {why}")
            continue
        for each in wanted:
            told.mark(*each)
    return problems
