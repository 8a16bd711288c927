"""The one engine that plays episodes."""

from rleval.rollout.engine import play
from rleval.rollout.hooks import RunningEpisode
from rleval.workers.shared import shared_workers

__all__ = ["RunningEpisode", "play", "shared_workers"]
