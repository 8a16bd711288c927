"""The stages that sum a night up: its best checkpoint, the backtest, the evidence and the videos."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from rleval.config import Config
from rleval.config.checks import Criterion
from rleval.errors import explain
from rleval.metrics.statistics import sign_of
from rleval.ope.backtest import backtest
from rleval.report.review import Review, changed_settings, ranked
from rleval.results import OF_REWARD, CheckpointResult, GateResult, Night, RunResult
from rleval.rollout.replay import as_played, replay
from rleval.rollout.scenarios import in_variant
from rleval.runtime import notices
from rleval.stages import gate, online
from rleval.stages.storing import read_stored, table_path
from rleval.verdict.selection import best_of


def best_name(
    config: Config, checkpoints: Sequence[CheckpointResult], verdict: GateResult | None
) -> str | None:
    """The gate's candidate, or else the best by its online mean or, with no simulator, its estimate."""
    metric = config.criterion.metric
    if config.evaluate:
        scores = {each.name: each.online[metric]["mean"] for each in checkpoints if metric in each.online}
    else:
        scores = {each.name: row["value"] for each in checkpoints if (row := each.trusted_estimate(metric))}
    return (verdict and verdict.candidate) or best_of(scores, config.criterion)


def best_episodes(
    config: Config, checkpoints: Sequence[CheckpointResult], verdict: GateResult | None
) -> Path | None:
    """The episodes that a review looks into: the gate's, or else the best checkpoint's."""
    if verdict and verdict.folder and verdict.focus:
        return Path(verdict.folder, gate.episodes_name("candidate", verdict.focus["variant"]))
    name = best_name(config, checkpoints, verdict)
    return next(
        (Path(each.folder, online.EPISODES) for each in checkpoints if each.name == name and each.folder),
        None,
    )


def criterion_of(config: Config, verdict: GateResult | None) -> Criterion:
    """What makes one of `best_episodes` worse than another."""
    check = verdict.focus if verdict and verdict.folder else None
    return Criterion(metric=check["metric"], direction=check["direction"]) if check else config.criterion


def backtest_of(config: Config, checkpoints: Sequence[CheckpointResult]) -> dict[str, dict[str, float]]:
    truths = [each.truth for each in checkpoints if each.truth]
    if not truths:
        return {}
    of, settings = config.estimation().of, config.gate
    signs = {
        each.metric: sign_of(each.direction) for each in ([settings, *settings.guards] if settings else [])
    }
    sign = sign_of(settings.direction) if settings and settings.metric in OF_REWARD else 1
    return backtest(
        [each.ope for each in checkpoints if each.truth], truths, sign if of == "reward" else signs.get(of)
    )


def review(
    config: Config,
    result: RunResult,
    nights: list[Night],
    config_before: dict[str, Any] | None,
    videos: Sequence[Path],
) -> Review:
    def table(*parts: str | Path) -> pd.DataFrame:
        return pd.read_parquet(table_path(Path(*parts)))

    best, verdict = best_episodes(config, result.checkpoints, result.gate), result.gate
    mine, theirs = table(best) if best else None, None
    if verdict and verdict.folder and (check := verdict.focus) and check["champion"] is not None:
        theirs = table(verdict.folder, gate.episodes_name("champion", check["variant"]))
        mine = None if mine is None else mine[: len(theirs)]  # A requirement may have taken more.
    if opponent := verdict and verdict.folder and verdict.focus and verdict.focus.get("opponent"):
        mine, theirs = (
            None if each is None else each[each["opponent"] == opponent] for each in (mine, theirs)
        )
    return Review(
        criterion=criterion_of(config, verdict),
        returns={
            each.name: table(each.folder, online.EPISODES)["return"]
            for each in result.checkpoints
            if each.folder
        },
        episodes=mine,
        champion=theirs,
        nights=nights,
        changes=None if config_before is None else changed_settings(config_before, config.resolved()),
        videos=list(videos),
        can_replay=not (config.evaluate and config.evaluation().env.vectorized == "native"),
    )


def film(config: Config, episodes: Path, verdict: GateResult | None, folder: Path) -> list[Path]:
    """The worst, median and best episodes as GIFs. An env that cannot be filmed costs only a warning."""
    order = ranked(pd.read_parquet(table_path(episodes)), criterion_of(config, verdict)).index
    if order.empty:
        return []
    variant = verdict.focus["variant"] if verdict and verdict.folder and verdict.focus else None
    dataset, made = read_stored(config, episodes), []
    env = as_played(in_variant(config.evaluation(), variant).env, dataset)
    for name, place in (("worst", 0), ("median", len(order) // 2), ("best", -1)):
        try:
            played = replay(dataset[int(order[place])], env, path := folder / f"{name}.gif")
        except Exception as error:
            notices.warn(f"There are no videos. {explain(error)}")
            break
        if played.departs_at is None:
            made.append(path)
        else:
            notices.warn(f"The {name} episode went otherwise when played again, so it has no video.")
    return made
