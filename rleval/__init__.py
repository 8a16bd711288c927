"""Evaluate reinforcement-learning policies, online and off-policy.

Public names are imported on first use, which keeps `import rleval` and `rleval --help` quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from rleval.errors import ConfigError as ConfigError
from rleval.errors import InputError as InputError
from rleval.errors import RlevalError as RlevalError
from rleval.errors import RlevalWarning as RlevalWarning

if TYPE_CHECKING:
    from rleval.config import Config as Config
    from rleval.config import load_config as load_config
    from rleval.datasets import Dataset as Dataset
    from rleval.datasets import Episode as Episode
    from rleval.datasets import read_dataset as read_dataset
    from rleval.datasets.exporting import export_minari as export_minari
    from rleval.metrics import EvaluationResult as EvaluationResult
    from rleval.metrics import measure as measure
    from rleval.ope import audit as audit
    from rleval.ope import estimate as estimate
    from rleval.policies import Policy as Policy
    from rleval.policies import Team as Team
    from rleval.policies import load_policy as load_policy
    from rleval.rollout import RunningEpisode as RunningEpisode
    from rleval.rollout.evaluation import EvaluationContext as EvaluationContext
    from rleval.rollout.evaluation import collect as collect
    from rleval.rollout.evaluation import evaluate as evaluate
    from rleval.training import TrainingContext as TrainingContext
    from rleval.verdict import Verdict as Verdict
    from rleval.verdict import compare as compare
    from rleval.verdict.explanation import Explanation as Explanation
    from rleval.verdict.explanation import explain as explain
    from rleval.verdict.gating import GateDecision as GateDecision
    from rleval.verdict.gating import gate as gate
    from rleval.verdict.league.tournament import Tournament as Tournament
    from rleval.verdict.league.tournament import tournament as tournament
    from rleval.verdict.methods import MethodSummary as MethodSummary
    from rleval.verdict.methods import MethodVerdict as MethodVerdict
    from rleval.verdict.methods import compare_methods as compare_methods
    from rleval.verdict.methods import summarize_methods as summarize_methods

__version__ = "0.1.0"

_HOMES = {
    "Config": "config",
    "load_config": "config",
    "Dataset": "datasets",
    "Episode": "datasets",
    "read_dataset": "datasets",
    "EvaluationContext": "rollout.evaluation",
    "collect": "rollout.evaluation",
    "evaluate": "rollout.evaluation",
    "export_minari": "datasets.exporting",
    "EvaluationResult": "metrics",
    "measure": "metrics",
    "audit": "ope",
    "estimate": "ope",
    "Policy": "policies",
    "Team": "policies",
    "load_policy": "policies",
    "RunningEpisode": "rollout",
    "TrainingContext": "training",
    "Verdict": "verdict",
    "compare": "verdict",
    "MethodSummary": "verdict.methods",
    "MethodVerdict": "verdict.methods",
    "compare_methods": "verdict.methods",
    "summarize_methods": "verdict.methods",
    "GateDecision": "verdict.gating",
    "gate": "verdict.gating",
    "Tournament": "verdict.league.tournament",
    "tournament": "verdict.league.tournament",
    "Explanation": "verdict.explanation",
    "explain": "verdict.explanation",
}
_SUBPACKAGES = ("config", "flows", "tasks")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"rleval.{_HOMES[name]}"), name)
    if name in _SUBPACKAGES:
        return import_module(f"rleval.{name}")
    raise AttributeError(f"module 'rleval' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
