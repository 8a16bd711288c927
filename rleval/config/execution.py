"""The settings for where episodes are played."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Annotated, Any, Literal

from pydantic import Field

from rleval.config.base import Problem, Settings
from rleval.config.fields import Count, ExistingPath, Name, Positive, Whole
from rleval.errors import missing_extra

Backend = Literal["local", "ray"]

PLACEMENT = ("backend", "address", "workers", "retries")
"""The settings that change no result, and so may differ when a run is resumed."""


class ExecutionConfig(Settings):
    """Where episodes are played. Neither the backend nor the number of workers changes a result.

    Example:
        >>> from rleval.config import ExecutionConfig
        >>> ExecutionConfig(workers=4, episode_timeout=60).backend
        'local'
    """

    backend: Backend = "local"
    """Processes on this machine, or a Ray cluster."""
    address: Name | None = None
    """The Ray cluster: `auto`, `host:6379` or `ray://host:10001`. With none, a local one is started."""
    workers: Annotated[Count, Field(le=1024)] | None = None
    """How many processes play episodes. By default 1, which is this process; on Ray, one for each CPU."""
    envs_per_worker: Count | None = None
    """Envs that a worker steps at once: by default up to 64, or 1,024 if native. Use 1 for a heavy env."""
    block_size: Count | None = None
    """Episodes in a block, the unit of work that a worker takes. By default it grows with the duration."""
    episode_timeout: Positive | None = None
    """Seconds that an episode may take. With it, even one worker is a process of its own."""
    retries: Annotated[Whole, Field(ge=0, le=100)] = 2
    """How often to retry an episode that raises an error, hangs or crashes its worker."""
    files: list[ExistingPath] = []
    """Files, folders or globs that your code reads. Ray's workers get them, and resuming checks them."""

    @classmethod
    def prepare(cls, data: dict[str, Any]) -> dict[str, Any]:
        if data.get("workers") is None and data.get("backend") != "ray":
            data = data | {"workers": 1}
        return super().prepare(data)

    @classmethod
    def conflicts(cls, data: dict[str, Any]) -> Iterator[Problem]:
        yield from super().conflicts(data)
        if data.get("backend") == "ray" and not find_spec("prefect_ray"):
            yield ("backend",), str(missing_extra("ray", "The Ray backend"))
        if data.get("address") is not None and data.get("backend") != "ray":
            yield ("address",), "this names a Ray cluster. Set `backend: ray`, or leave it out."
