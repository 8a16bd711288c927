"""The one engine that plays episodes."""

from rleval.rollout.engine import play
from rleval.rollout.recording import RunningEpisode
from rleval.rollout.workers import shared_workers

__all__ = ["RunningEpisode", "play", "shared_workers"]
