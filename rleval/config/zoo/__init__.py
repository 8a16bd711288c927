"""Folders that the RL Zoo (rl_zoo3) wrote. They say which env and wrappers a model was trained with."""

from rleval.config.zoo.finding import HUB_METRICS, configs_near, final_model, settings_folder
from rleval.config.zoo.run import ZooRun, run_of
from rleval.config.zoo.settings_files import ARGS, CONFIG, keys_set_in

__all__ = [
    "ARGS",
    "CONFIG",
    "HUB_METRICS",
    "ZooRun",
    "configs_near",
    "final_model",
    "keys_set_in",
    "run_of",
    "settings_folder",
]
