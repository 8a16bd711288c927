"""The task that films the best checkpoint."""

from pathlib import Path

import pandas as pd

from rleval.config.env import WrapperConfig
from rleval.errors import explain
from rleval.report.review import ranked
from rleval.results import CheckpointResult, GateResult
from rleval.rollout.replay import replay
from rleval.runtime import notices
from rleval.tasks.reporting import spotlight
from rleval.tasks.run import Run
from rleval.tasks.stage import stage


@stage("videos")
def videos(run: Run, checkpoints: list[CheckpointResult], verdict: GateResult | None = None) -> list[Path]:
    """Log the worst, median and best episodes. An env that cannot be filmed costs only a warning."""
    if (shown := spotlight(run, checkpoints, verdict)) is None:
        return []
    order = ranked(pd.read_parquet(shown.table), run.config.criterion).index
    dataset, made = run.read(shown.dataset), []
    env = run.config.evaluation().env
    if not env.wrappers and dataset.origin.env:  # The policy may have brought its own.
        own = [WrapperConfig.model_construct(**each) for each in dataset.origin.env["wrappers"]]
        env = env.model_copy(update={"wrappers": own})
    for name, place in (("worst", 0), ("median", len(order) // 2), ("best", -1))[: 3 * bool(len(order))]:
        path = run.folder / "videos" / f"{name}.gif"
        try:
            played = replay(dataset[int(order[place])], env, path)
        except Exception as error:
            notices.warn(f"There are no videos. {explain(error)}")
            break
        if played.departs_at is not None:
            notices.warn(f"The {name} episode went otherwise when played again, so it has no video.")
            continue
        run.record.file(path, "videos")
        made.append(path)
    return made
