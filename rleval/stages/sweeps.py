"""The stage that takes the night's best checkpoint and the champion through the sweeps."""

from dataclasses import dataclass

from rleval.config import Config
from rleval.policies import Policy
from rleval.results import SweepResult
from rleval.rollout.sweeps import swept
from rleval.stages.storing import StageResult


@dataclass(frozen=True)
class Swept(StageResult):
    sweeps: list[SweepResult]


def sweep(config: Config, candidate: Policy, champion: Policy | None) -> Swept:
    return Swept(swept(candidate, champion, config.evaluation(), config.criterion))
