"""Policies: what they choose, how likely each choice is, and a loader for each source."""

from rleval.policies.loading import load_policy
from rleval.policies.policy import Model, Policy, RecurrentModel
from rleval.policies.team import Team

__all__ = ["Model", "Policy", "RecurrentModel", "Team", "load_policy"]
