"""Every setting of rleval, declared once and checked before any work starts."""

from rleval.config.agents import AgentsConfig
from rleval.config.alerts import NotifyConfig, TriggerConfig
from rleval.config.checks import GuardConfig, RequirementConfig
from rleval.config.dataset import DatasetConfig, StorageConfig
from rleval.config.env import EnvConfig, EnvOverrides
from rleval.config.execution import ExecutionConfig
from rleval.config.gate import GateConfig, ScheduleConfig
from rleval.config.loading import load_config
from rleval.config.metrics import MetricConfig
from rleval.config.ope import OpeConfig
from rleval.config.perturb import PerturbConfig
from rleval.config.pipeline import Config
from rleval.config.playing import CollectConfig, EvaluateConfig, Evaluation
from rleval.config.policy import PolicyConfig, PolicySelection
from rleval.config.suite import TaskConfig
from rleval.config.sweeps import SweepConfig
from rleval.config.training import OfflineDqnConfig, TrainConfig

__all__ = [
    "AgentsConfig",
    "CollectConfig",
    "Config",
    "DatasetConfig",
    "EnvConfig",
    "EnvOverrides",
    "EvaluateConfig",
    "Evaluation",
    "ExecutionConfig",
    "GateConfig",
    "GuardConfig",
    "MetricConfig",
    "NotifyConfig",
    "OfflineDqnConfig",
    "OpeConfig",
    "PerturbConfig",
    "PolicyConfig",
    "PolicySelection",
    "RequirementConfig",
    "ScheduleConfig",
    "StorageConfig",
    "SweepConfig",
    "TaskConfig",
    "TrainConfig",
    "TriggerConfig",
    "load_config",
]
