"""The stage that plays the named scenarios. It gives figures for each, and none across them."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from rleval.config import Config, Evaluation
from rleval.config.checks import Criterion
from rleval.config.fields import plain
from rleval.config.scenarios import Scenario, unknown_variants
from rleval.errors import ConfigError, RlevalError, explain
from rleval.metrics.result import EvaluationResult, column_for, measured
from rleval.metrics.statistics import sign_of
from rleval.policies import Policy
from rleval.results import ScenarioPlay, ScenarioResult
from rleval.rollout import play
from rleval.rollout.hooks import Hooks
from rleval.rollout.scenarios import in_variant, playing
from rleval.runtime import keys, masking, notices, progress
from rleval.stages.storing import StageResult, StoredDataset, store_evaluation


@dataclass(frozen=True)
class PlayedScenarios(StageResult):
    """How one policy did."""

    plays: dict[str | None, ScenarioPlay] = field(default_factory=dict)
    """By the scenario's name."""
    datasets: list[StoredDataset] = field(default_factory=list)


def play_scenarios(
    config: Config, scenarios: Sequence[Scenario], policy: Policy, who: str, folder: Path
) -> PlayedScenarios:
    """Each variant's episodes go into a dataset of their own. A scenario that fails costs no other."""
    settings, played = config.evaluation(), PlayedScenarios()
    if problems := list(unknown_variants(scenarios, settings.variants)):
        raise ConfigError(*problems)
    for variant in dict.fromkeys(each.variant for each in scenarios):
        here = [each for each in scenarios if each.variant == variant]
        with progress.stage(f"scenarios of the {who}" + (f" ({variant})" if variant else "")):
            result, failures = _those_that_play(policy, in_variant(settings, variant), here)
        for name, reason in failures.items():
            notices.warn(f"The {who} could not play the scenario {name!r}. {reason}")
            played.plays[name] = ScenarioPlay(failure=reason)
        if result is not None:
            name = f"scenarios-{who}" + (f"-{keys.file_name(variant)}" if variant else "")
            played.datasets.append(store_evaluation(result, folder / name, config.storage.writer))
            # Against opponents a scenario has several games. Their mean counts, and the worst is replayed.
            for scenario, games in result.episodes.groupby("scenario", sort=False):
                metrics = {each: float(games[each].mean(skipna=False)) for each in result.summary.index}
                ended, worst = bool(games["terminated"].all()), int(games["return"].idxmin())
                played.plays[str(scenario)] = ScenarioPlay(metrics, ended, name, worst)
    return played


def _those_that_play(
    policy: Policy, settings: Evaluation, scenarios: list[Scenario]
) -> tuple[EvaluationResult | None, dict[str | None, str]]:
    """All at once, for the workers' sake, and one by one if that fails. Also gives why each one failed."""
    try:
        return measured(play(policy, playing(settings, scenarios), Hooks(settings.hooks)), settings), {}
    except RlevalError as error:
        if len(scenarios) == 1:
            return None, {scenarios[0].name: masking.masked(explain(error))}
    alone = [_those_that_play(policy, settings, [each]) for each in scenarios]
    failures = {name: reason for _, failed in alone for name, reason in failed.items()}
    if not (datasets := [result.dataset for result, _ in alone if result is not None]):
        return None, failures
    return measured(
        datasets[0].changed(episodes=[game for each in datasets for game in each]), settings
    ), failures


def side_by_side(
    scenarios: Sequence[Scenario],
    candidate: PlayedScenarios,
    champion: PlayedScenarios,
    criterion: Criterion,
    run_id: str,
) -> list[ScenarioResult]:
    """`run_id` is the run that holds their datasets."""
    rows = []
    for each in scenarios:
        mine, theirs = (_replayable(side.plays.get(each.name), run_id) for side in (candidate, champion))
        difference = score(mine, criterion.metric) - score(theirs, criterion.metric)
        gain = sign_of(criterion.direction) * difference + 0.0
        rows.append(
            ScenarioResult(str(each.name), each.seed, plain(each.options), each.variant, mine, theirs, gain)
        )
    return rows


def score(played: ScenarioPlay | None, metric: str) -> float:
    return played.metrics.get(column_for(metric, played.metrics), math.nan) if played else math.nan


def _replayable(played: ScenarioPlay | None, run_id: str) -> ScenarioPlay | None:
    if played is None or played.dataset is None:
        return played
    words = ["rleval", "replay", run_id, "--dataset", played.dataset, "--episode", str(played.episode)]
    return replace(played, replay=shlex.join(words))
