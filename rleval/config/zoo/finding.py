"""Where the RL Zoo keeps the settings of a model.

A run is a folder `CartPole-v1_1/` with the models, such as `CartPole-v1.zip`, and a folder `CartPole-v1/`
with the settings. In a copy from a model hub, the settings lie beside the model.
"""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from rleval.config.zoo.settings_files import ARGS, CONFIG, ENV_ID
from rleval.errors import InputError

HUB_METRICS = "train_eval_metrics.zip"
"""A zip that lies beside each model on a hub, and is no model."""


def final_model(folder: Path) -> Path | None:
    """The model that `enjoy` plays."""
    settings = settings_folder(folder)
    return model if settings and (model := folder / f"{settings.name}.zip").is_file() else None


def configs_near(model: Path) -> list[Path]:
    """Each config.yml that could be meant for this model, in its folder or the one above."""
    folder = model.absolute().parent
    below = [each.parent for each in folder.glob(f"*/{CONFIG}") if ENV_ID.search(each.parent.name)]
    above = [each.parent for each in folder.parent.glob(f"*/{CONFIG}") if _is_named_for_run(each.parent)]
    own = [each for each in below + above if _holds_settings(each) or not _env_in(each / ARGS)]
    found = dict.fromkeys(each / CONFIG for each in [folder, *own, folder.parent])
    return [each for each in found if os.path.isfile(each)]  # noqa: PTH113 (It never raises.)


def settings_folder(path: Path) -> Path | None:
    """The folder with the settings of this run or this zip. None if it is not the RL Zoo's."""
    if not path.is_dir() and path.suffix.lower() != ".zip":
        return None
    folder = path if path.is_dir() else path.parent
    found = _settings_folders_in(folder)
    if not found and path.is_symlink() and path.exists() and (linked := settings_folder(path.resolve())):
        return linked
    if not found:  # A frozen policy has all its settings with it, wherever it lies.
        is_apart = any((folder / name).exists() for name in (CONFIG, "policy.json"))
        above = [] if is_apart else _settings_folders_in(folder.resolve().parent)
        return above[0] if len(above) == 1 else None
    if (own := folder / path.stem) in found and not path.is_dir():
        return own
    if found[1:] and not path.is_dir():
        names = " and ".join(each.name for each in found[:2])
        raise InputError(
            f"{path} lies beside the RL Zoo's settings for {names}. Keep each run in its own folder."
        )
    return found[0] if len(found) == 1 else None


def _settings_folders_in(folder: Path) -> list[Path]:
    if _env_in(folder / ARGS):
        return [folder]
    found = sorted({file.parent for name in (CONFIG, ARGS) for file in folder.glob(f"*/{name}")})
    return [each for each in found if _holds_settings(each)]


def _holds_settings(folder: Path) -> bool:
    """Whether it has the settings of the models in the folder above. With a zip it may be a run itself."""
    env, is_named = _env_in(folder / ARGS), _is_named_for_run(folder)
    if not any(folder.glob("*.zip")):
        return bool(env) or is_named
    is_from_hub = not is_named and any(folder.glob(f"*-{glob.escape(folder.name)}.zip"))
    return env is not None and env.replace("/", "-") == folder.name and not is_from_hub


def _is_named_for_run(folder: Path) -> bool:
    """The Zoo names this folder, the run's folder and the final model for the env."""
    run, name = folder.absolute().parent, folder.name
    return bool(ENV_ID.search(name)) and (run.name.startswith(f"{name}_") or (run / f"{name}.zip").exists())


def _env_in(args: Path) -> str | None:
    """Other tools write an args.yml too, but the Zoo's is an OrderedDict that names the env."""
    with suppress(OSError), args.open("rb") as file:
        start = file.read(2**16).decode(errors="replace")
        found = re.search(r"- - env\s+(?:- )?(\S+)", start)
        if found and "apply:collections.OrderedDict" in start:
            return found[1]
    return None
