"""A night's decision as its journal holds it: stored whole, before anything is done about it."""

import io
import pickle
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, ConfigDict

from rleval.results import GateResult
from rleval.runtime import files
from rleval.stages.gate import Decision


class StoredDecision(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")

    decision: Decision
    run_id: str
    """The MLflow run that is to report it."""
    digests: set[str]
    """Of the checkpoints that took part."""
    absent: set[str] = set()
    """Of those that would have, but failed."""
    checkpoint_runs: list[str] = []
    """The MLflow runs of those that took part, which are to be marked as seen."""
    depth: str = "gated"
    """The mark that those get."""
    inputs: str = ""
    """A fingerprint of all that the decision depends on, apart from the champion."""
    stamps: list[str] = []
    """Of the decision's datasets."""
    warnings: list[str] = []
    is_reported: bool = False

    def holds_for(self, inputs: str) -> bool:
        return (inputs, stamps_of(self.decision)) == (self.inputs, self.stamps)


def stamps_of(decision: Decision) -> list[str]:
    return [files.stamp(each.path) for each in decision.datasets]


class _AsNamespaces(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return SimpleNamespace if module.startswith("rleval.") else super().find_class(module, name)


def of_version_1(entry: Path, run_id: str, seed: int) -> list[StoredDecision]:
    """A journal of version 1 holds no verdict, but it says whom its gate had begun to promote."""
    content = files.read_sealed(entry)
    gate = content and _AsNamespaces(io.BytesIO(content)).load()
    if not (gate and gate.registered_from):
        return []
    if gate.champion:
        result = GateResult("better", champion=gate.champion.number, seed=seed)
    else:
        result = GateResult("first")
    decision = Decision(result, winner=gate.registered_from)
    return [
        StoredDecision(decision=decision, run_id=run_id, digests=(gate.contenders | gate.settled) - {None})
    ]
