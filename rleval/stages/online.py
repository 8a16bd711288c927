"""The stage that plays one checkpoint."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rleval import spaces
from rleval.config import Config
from rleval.policies import Policy
from rleval.results import Metrics
from rleval.rollout.evaluation import evaluated
from rleval.rollout.reducing import for_storage
from rleval.runtime import keys, progress
from rleval.stages.storing import StageResult, StoredDataset, metric_rows, store_evaluation

EPISODES = "online"


@dataclass(frozen=True)
class Online(StageResult):
    """What playing a checkpoint gave."""

    metrics: Metrics
    variants: dict[str, Metrics]
    custom: dict[str, float]
    """What the evaluation function and the hooks returned."""
    datasets: list[StoredDataset] = field(default_factory=list)
    env: dict[str, Any] | None = None
    """The env as it was played, with any wrappers that the policy brought."""
    action_space: dict[str, Any] | None = None

    @property
    def folder(self) -> str | None:
        return str(self.datasets[0].path.parent) if self.datasets else None


def evaluate(config: Config, policy: Policy, folder: Path) -> Online:
    settings = config.evaluation().model_copy(update={"sweeps": []})  # Only the best checkpoint plays them.
    with progress.stage(f"evaluate {policy.name}"), for_storage(config.storage.writer):
        result = evaluated(policy, settings)
    variants, space = result.variants.items(), result.dataset.action_space
    played = {EPISODES: result} | {f"variant-{keys.file_name(name)}": each for name, each in variants}
    played |= {f"custom-{number}": each for number, each in enumerate(result.extra, start=1)}
    of_variants = {f"{name}/{key}": value for name, each in variants for key, value in each.custom.items()}
    return Online(
        metrics=metric_rows(result, settings.stated_mode),
        variants={name: metric_rows(each, settings.stated_mode) for name, each in variants},
        custom=result.custom | of_variants,
        datasets=[
            store_evaluation(each, folder / name, config.storage.writer) for name, each in played.items()
        ],
        env=result.dataset.origin.env,
        action_space=None if space is None else spaces.to_json(space),
    )
