"""The settings for where episodes are played."""

from typing import Annotated, Literal

from pydantic import Field

from rleval.config.base import Settings
from rleval.config.fields import Count, Positive


class ExecutionConfig(Settings):
    """Where episodes are played. The number of workers never changes a result."""

    backend: Literal["local"] = "local"
    """Processes on this machine."""
    workers: Annotated[Count, Field(le=1024)] = 1
    """How many processes play blocks. With 1, this process does."""
    envs_per_worker: Count = 16
    """Envs played side by side, with one policy call for all. Use 1 for a heavy simulator."""
    block_size: Count = 32
    """Episodes in a block, the unit of work that a worker takes."""
    episode_timeout: Positive | None = None
    """Seconds that an episode may take. With it, even one worker is a process of its own."""
