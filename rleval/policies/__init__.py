"""Policies: what they choose, how likely each choice is, and a loader for each source."""

from rleval.policies.loading import load_policy
from rleval.policies.policy import Model, Policy, RecurrentModel

__all__ = ["Model", "Policy", "RecurrentModel", "load_policy"]
