"""Files beside a model that would change how it acts, and that it is played without."""

from pathlib import Path

from rleval.config import zoo
from rleval.config.policy import PolicyConfig, is_torchscript
from rleval.policies.normalization import statistics_near, statistics_of
from rleval.runtime import notices


def warn_beside_zip(path: Path, config: PolicyConfig) -> None:
    """For a model of Stable-Baselines3."""
    is_settled = config.normalization is not None or statistics_of(path, None) is not None
    if (run := zoo.run_of(path)) is None:
        _warn_of_configs(path, is_settled=is_settled)
    elif not (is_settled or run.scales_only_rewards) and (file := statistics_near(path)):
        notices.warn(f"{file} is not used, since the run's {zoo.CONFIG} does not say `normalize`.")


def warn_beside_network(path: Path, config: PolicyConfig, *, has_statistics: bool = False) -> None:
    """For an exported file or a loader's, which may or may not do the normalising itself."""
    is_settled = has_statistics or config.normalization is not None
    if not is_settled and (file := statistics_near(path)):
        can_take = config.loader is not None or is_torchscript(path)
        remedy = "name that file as `normalization`" if can_take else "export it with them"
        notices.warn(
            f"{path} is played without the statistics in {file}. If it needs them, {remedy}. If it "
            "normalises by itself or needs none, set `normalization` to false."
        )
        is_settled = True
    _warn_of_configs(path, is_settled=is_settled)


def _warn_of_configs(path: Path, *, is_settled: bool) -> None:
    for file in zoo.configs_near(path):
        if keys := [key for key in zoo.keys_set_in(file) if not (key == "normalize" and is_settled)]:
            notices.warn(
                f"{file} sets {', '.join(keys)}, but is not used for {path.name}. It counts only for a zip "
                f"with no `loader`, and with the RL Zoo's own {zoo.ARGS}. If the model was trained so, see "
                "that the env's `wrappers` and the policy's `normalization` do the same."
            )
