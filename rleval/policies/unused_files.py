"""Warnings of files beside a model that would change how it acts, and that it is played without."""

from pathlib import Path

from rleval.config import zoo
from rleval.config.policy import PolicyConfig
from rleval.config.policy_formats import SB3
from rleval.errors import InputError
from rleval.policies import formats
from rleval.policies.normalization import has_statistics, statistics_near, statistics_of
from rleval.policies.policy import Policy
from rleval.runtime import notices


def warn_beside_model(config: PolicyConfig) -> None:
    """For a saved model in one of the formats that rleval reads."""
    kind = formats.of(path := Path(config.source))
    if kind.is_exported:
        _warn_beside_network(path, config.normalization is not None, takes_statistics=kind.takes_statistics)
    elif kind is SB3:
        _warn_beside_zip(path, config)


def check_after_user_loader(policy: Policy, config: PolicyConfig) -> None:
    """A loader that gives a bare Stable-Baselines3 model cannot have used what lies beside its zip."""
    if policy.env is not None:
        return
    path, is_normalized = Path(config.source), has_statistics(policy.model)
    if hasattr(policy.model, "statistics") and not is_normalized and not path.is_dir():
        if (run := zoo.run_of(path)) and run.changes_to_play():
            raise InputError(
                f"loader: {path} would be played without the settings in {run.folder}. Leave it out."
            )
        if config.normalization is None and (file := statistics_of(path, None)):
            raise InputError(
                f"loader: {path} would be played without the statistics in {file}. Name that file as "
                "`normalization`, or set that to false."
            )
    _warn_beside_network(path, is_normalized or config.normalization is not None, takes_statistics=True)


def _warn_beside_zip(path: Path, config: PolicyConfig) -> None:
    knows_statistics = config.normalization is not None or statistics_of(path, None) is not None
    if (run := zoo.run_of(path)) is None:
        _warn_of_configs(path, knows_statistics=knows_statistics)
    elif not (knows_statistics or run.scales_only_rewards) and (file := statistics_near(path)):
        notices.warn(f"{file} is not used, since the run's {zoo.CONFIG} does not say `normalize`.")


def _warn_beside_network(path: Path, knows_statistics: bool, *, takes_statistics: bool) -> None:
    """For an exported file or a loader's, which may or may not do the normalising itself."""
    if not knows_statistics and (file := statistics_near(path)):
        remedy = "name that file as `normalization`" if takes_statistics else "export it with them"
        notices.warn(
            f"{path} is played without the statistics in {file}. If it needs them, {remedy}. If it "
            "normalises by itself or needs none, set `normalization` to false."
        )
        knows_statistics = True
    _warn_of_configs(path, knows_statistics=knows_statistics)


def _warn_of_configs(path: Path, *, knows_statistics: bool) -> None:
    for file in zoo.configs_near(path):
        if keys := [key for key in zoo.keys_set_in(file) if not (key == "normalize" and knows_statistics)]:
            notices.warn(
                f"{file} sets {', '.join(keys)}, but is not used for {path.name}. It counts only for a zip "
                f"with no `loader`, and with the RL Zoo's own {zoo.ARGS}. If the model was trained so, see "
                "that the env's `wrappers` and the policy's `normalization` do the same."
            )
