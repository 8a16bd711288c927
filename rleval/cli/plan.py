"""`rleval plan`"""

import json
import tempfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from rleval.cli import terminal
from rleval.cli.suite_plan import plan_suite
from rleval.config import Config, load_config
from rleval.errors import ConfigError, InputError
from rleval.policies import Policy, checkpoints, load_policy, loading
from rleval.policies.selection import Selector
from rleval.report.cells import Table, duration, or_dash
from rleval.results import jsonable
from rleval.stages.league import pool_of
from rleval.tracking import registry, store
from rleval.verdict.match import Match
from rleval.verdict.planning import POWER, Plan, pilot_size, plan


def show_plan(path: Path, overrides: list[str], size: int | None, rival: str | None, as_json: bool) -> None:
    with terminal.stdout_to_stderr(), terminal.showing_progress():
        config = load_config(path, overrides)
        if config.suite is not None and rival:
            raise InputError("--champion: a suite's gate compares methods, and has no champion.")
        plain, table = (
            _of_gate(path, config, size, rival) if config.suite is None else plan_suite(config, size)
        )
    if as_json:
        print(json.dumps(jsonable(plain), indent=1))
    else:
        terminal.show(table)


def _of_gate(path: Path, config: Config, size: int | None, rival: str | None) -> tuple[dict[str, Any], Table]:
    if not (config.gate and config.evaluate):
        raise ConfigError(f"{path}: a plan is of a gate that plays, so it needs `gate` and `evaluate`.")
    candidate, champion = _latest(config), load_policy(rival) if rival else _champion(config)
    if candidate is None:
        candidate, champion = champion, None
    if candidate is None:
        raise InputError(f"{path}: the pilot has no policy to play yet. Name one with --champion.")
    with tempfile.TemporaryDirectory() as scratch:  # The match loads its opponents at once.
        settings = pool_of(config, Path(scratch)).config.evaluation()
        match = Match(candidate, champion, settings, config.gate, config.seed)
    found = plan(match, size or pilot_size(config.gate))
    if champion and _are_alike(match):
        match = Match(candidate, None, match.settings, match.gate, match.seed)
        found = plan(match, found.pilot)
    return asdict(found) | {"paired": match.champion is not None}, _table(match, found)


def _latest(config: Config) -> Policy | None:
    with tempfile.TemporaryDirectory() as scratch:
        selector = Selector(Path(scratch), (), freezes_code=False)
        for selection in reversed(config.policies):
            for each in selector.kept(reversed(checkpoints.find(selection))):
                return replace(loading.load(each.policy), name=each.name)
    return None


def _champion(config: Config) -> Policy | None:
    version = registry.champion(config.name) if store.exists() else None
    return load_policy(version.uri) if version else None


def _are_alike(match: Match) -> bool:
    """As when the latest checkpoint is the champion. That says nothing of how a new one will pair."""
    return match.results["candidate", None].episodes.equals(match.results["champion", None].episodes)


def _table(match: Match, found: Plan) -> Table:
    against = match.champion.name if match.champion else "an equal that shares no luck with it"
    rows = [
        [f"{each['kind']}: {each['name']}", str(each["episodes"]), or_dash(each["smallest_change"])]
        for each in found.checks
    ]
    shown = f"a difference only in {', '.join(found.differences)}" if found.differences else "no difference"
    notes = [
        f"A night like the pilot plays {found.episodes} episodes in all, in about {duration(found.seconds)}.",
        f"At most it plays {found.most_episodes}, in about {duration(found.most_seconds)}.",
        f"The pilot shows {shown}, and the plan assumes that. So short a pilot misses rare failures.",
        f"The smallest change is what {match.gate.max_episodes} episodes show {POWER:.0%} of the time: a "
        "gain, a loss beyond a margin, or room within a limit. A dash means that the pilot had no spread.",
    ]
    title = f"From a pilot of {found.pilot} episodes: {match.candidate.name} against {against}"
    return Table(title, ["check", "episodes", "smallest change"], rows, notes)
