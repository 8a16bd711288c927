"""What the `source` of a policy stands for: code, a registered model, or saved models. Nothing is loaded."""

from pathlib import Path
from typing import Any

from rleval.config import zoo
from rleval.config.policy import PolicyConfig, is_registered
from rleval.config.policy_formats import BY_SUFFIX, LOADER_ADVICE, format_of
from rleval.errors import InputError
from rleval.policies import bundle
from rleval.policies.rllib import folders as rllib_folders
from rleval.runtime import files, mirror, remote
from rleval.usercode import references


def is_code(source: Any) -> bool:
    return not isinstance(source, str) or references.is_reference(source)


def is_saved(source: Any) -> bool:
    return not is_code(source) and not is_registered(source)


def saved_models(config: PolicyConfig) -> list[Path]:
    """The files or folders that a path, a folder of models or a glob stands for.

    With a `loader`, each match is one.
    """
    if config.loader is not None or Path(config.source).is_file():
        return files.matching(config.source)
    found = [
        each
        for path in files.matching(config.source)
        for each in (path.iterdir() if path.is_dir() and not _is_model(path) else [path])
    ]
    mirror.peek(each for each in found if each.suffix.lower() not in BY_SUFFIX)  # It may be TorchScript.
    return sorted(set(filter(_is_model, found)), key=files.natural_order)


def _is_model(path: Path) -> bool:
    if path.is_file():
        return format_of(path) is not None and path.name != zoo.HUB_METRICS
    return bundle.is_bundle(path) or rllib_folders.is_checkpoint(path)


def only_model(config: PolicyConfig) -> Path:
    """The one saved model that the source stands for. Of an RL Zoo folder, its final model."""
    source, found = config.source, saved_models(config)
    if not found:
        raise no_model_in(source)
    if len(found) == 1:
        return found[0]
    if len(named := files.matching(source)) == 1 and (final := zoo.final_model(named[0])):
        return final
    raise InputError(f"{source} holds {len(found)} models, such as {found[0].name}. Name one.")


def no_model_in(source: str) -> InputError:
    kinds = f"saved model ({', '.join(BY_SUFFIX)}) or RLlib checkpoint"
    return InputError(f"{source} holds no {kinds}. {LOADER_ADVICE}")


def narrowed_to(config: PolicyConfig, model: Path) -> PolicyConfig:
    """The config of one saved model. A bundle keeps its own settings, but for those that `config` changes."""
    if config.loader is None and bundle.is_bundle(model):
        changes = config.model_dump(exclude={"source"}, exclude_defaults=True)
        return bundle.read(model).changed(changes)
    return config.model_copy(update={"source": str(model)})


def downloaded(config: PolicyConfig, folder: Path) -> PolicyConfig:
    """The config of a registered model, after it is downloaded into `folder`."""
    return narrowed_to(config, remote.downloader(config.source)(config.source, folder))
