"""The stage that says why a candidate lost to the champion. It cannot change the verdict."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import cast, get_args

from rleval.config import Config, Evaluation
from rleval.config.checks import Term
from rleval.config.env import EnvConfig
from rleval.config.statistics import Direction
from rleval.datasets import Dataset
from rleval.errors import explain as in_words
from rleval.metrics.result import EvaluationResult, measured
from rleval.policies import Policy
from rleval.report.explanation import Section, ShownPair
from rleval.report.explanation_plots import pair_plot, rule_plots
from rleval.results import ExplanationResult, GateResult, PairRow, SegmentRow
from rleval.rollout.hooks import Hooks
from rleval.rollout.replay import as_played
from rleval.rollout.scenarios import in_variant
from rleval.runtime import files, masking, notices, progress
from rleval.stages.explanation_videos import Pair, can_render, videos_of
from rleval.stages.gate import episodes_name
from rleval.stages.storing import StageResult, StoredDataset, read_stored, store_evaluation
from rleval.verdict.explanation import Explanation, explain
from rleval.verdict.explanation.features import starts_of
from rleval.verdict.explanation.parting import parting_of
from rleval.verdict.match import games_per_seed, numbered_episodes
from rleval.verdict.sequential import Who

MOST_PAIRS = 400
"""Enough to find a clear fault in a tenth of the starts."""
_MOST_TIMES_THE_GATE = 4
_PAIRS_SHOWN = 3
_SIDES: tuple[Who, Who] = ("candidate", "champion")


@dataclass(frozen=True)
class Loss:
    """The check that stopped a candidate, and the episodes that it was made on."""

    candidate: Path
    champion: Path
    """It may hold fewer episodes or not exist, as a requirement needs only the candidate's."""
    metric: str
    direction: Direction
    env: EnvConfig
    """As the gate asked for it: with the variant's changes, and without a policy's own wrappers."""
    variant: str | None = None


@dataclass(frozen=True)
class Explained(StageResult):
    result: ExplanationResult
    section: Section
    datasets: list[StoredDataset] = field(default_factory=list)
    """Both sides' episodes, if more were played than the gate's."""


def loss_of(config: Config, verdict: GateResult) -> Loss | None:
    """None unless the candidate played a champion and lost, by a metric that it has a value of."""
    check, settings = verdict.lost_on, config.evaluation() if config.evaluate else None
    if not (check and settings and verdict.folder and verdict.champion) or math.isnan(check["value"]):
        return None
    variant = check["variant"]
    mine, theirs = (Path(verdict.folder, episodes_name(who, variant)) for who in _SIDES)
    env = in_variant(settings, variant).env
    return Loss(mine, theirs, check["metric"], check["direction"], env, variant)


def explain_loss(
    config: Config, loss: Loss, policies: Callable[[], Sequence[Policy]], folder: Path
) -> Explained:
    """`policies` loads the candidate and the champion."""
    settings = config.evaluation().model_copy(update={"env": loss.env})
    sides, is_extended = _paired_episodes(config, settings, loss, policies)
    results = [measured(each, settings) for each in sides]
    why = explain(
        *results,
        metric=loss.metric,
        direction=loss.direction,
        confidence=config.confidence,
        allow_different=get_args(Term),  # The gate has compared them, and has warned of any difference.
    )
    result, stored = _plain(why, loss), _stored(config, results, folder) if is_extended else []
    rows = result.pairs[:_PAIRS_SHOWN]
    episodes = [(sides[0][row["episode"]], sides[1][row["episode"]]) for row in rows]
    pairs = [(*both, row["step"]) for both, row in zip(episodes, rows, strict=True)]
    paths = [folder / f"pair-{row['episode']}.gif" for row in rows]
    is_filmed = config.evaluate and config.evaluate.film_pairs
    no_video = _film(pairs, paths, [as_played(loss.env, each) for each in sides]) if is_filmed else ""
    shown = [
        ShownPair(row, pair_plot(*both, parting_of(*both)), path if path.exists() else None)
        for row, both, path in zip(rows, episodes, paths, strict=True)
    ]
    plots = list(rule_plots(why.evidence, loss.metric)) if why.evidence else []
    dataset = None if loss.env.vectorized == "native" else (stored[0].path if stored else loss.candidate).name
    return Explained(result, Section(result, plots, shown, no_video, dataset), stored)


def _paired_episodes(
    config: Config, settings: Evaluation, loss: Loss, policies: Callable[[], Sequence[Policy]]
) -> tuple[list[Dataset], bool]:
    """Equally many of each side, and whether any are new. The gate may have stopped at too few for a rule."""
    mine = read_stored(config, loss.candidate)
    sides = [mine, read_stored(config, loss.champion) if loss.champion.exists() else mine[:0]]
    wanted = paired = min(map(len, sides))
    if not paired or starts_of(list(mine[:MOST_PAIRS])).features:
        most = config.gate.max_episodes if config.gate else MOST_PAIRS
        wanted = min(MOST_PAIRS, most, _MOST_TIMES_THE_GATE * len(mine))
    if wanted > paired:
        try:
            pairs = zip(_SIDES, sides, policies(), strict=True)
            return [_played_to(wanted, *each, settings) for each in pairs], True
        except Exception as error:
            if not paired:
                raise
            notices.warn(f"The loss is explained by the gate's episodes alone. {in_words(error)}")
    return [each[:paired] for each in sides], False


def _played_to(size: int, who: str, played: Dataset, policy: Policy, settings: Evaluation) -> Dataset:
    """The episodes that the gate would have played next."""
    if len(played) >= size:
        return played[:size]
    games = games_per_seed(played)
    seed, numbers = cast(int, played.origin.seed), range(len(played) // games, -(-size // games))
    with progress.stage(f"explain {who} to {size}"):
        more = numbered_episodes(policy, settings, seed, numbers, Hooks(settings.hooks))
    return more.changed(episodes=[*played, *more][:size])


def _stored(config: Config, results: Sequence[EvaluationResult], folder: Path) -> list[StoredDataset]:
    return [
        store_evaluation(each, folder / f"explain-{who}", config.storage.writer)
        for who, each in zip(_SIDES, results, strict=True)
    ]


def _plain(why: Explanation, loss: Loss) -> ExplanationResult:
    elsewhere = None
    if rest := why.elsewhere:
        share = rest.n / (why.n - why.n // 2)
        elsewhere = SegmentRow(
            rule="all others",
            feature=None,
            share=share,
            difference=rest.difference,
            low=rest.low,
            high=rest.high,
        )
    pairs = why.pairs.reset_index()[list(PairRow.__annotations__)].astype(object)
    return ExplanationResult(
        metric=loss.metric,
        variant=loss.variant,
        episodes=why.n,
        segments=cast(list[SegmentRow], why.segments.to_dict("records")),
        elsewhere=elsewhere,
        pairs=cast(list[PairRow], pairs.where(pairs.notna(), None).to_dict("records")),
        notes=list(why.notes),
    )


def _film(pairs: list[Pair], paths: list[Path], envs: list[EnvConfig]) -> str:
    """Write a GIF of each pair until one fails, and say why it did."""
    if not pairs or envs[0].vectorized == "native":
        return ""
    try:
        if can_render(envs[0]):
            with closing(videos_of(pairs, envs)) as videos:
                for path, video in zip(paths, videos, strict=True):
                    with files.atomically(path) as draft:
                        draft.write_bytes(video)
    except Exception as error:
        return masking.masked(f"Not all pairs could be filmed. {in_words(error)}")
    return ""
