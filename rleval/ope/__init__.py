"""Off-policy estimation: a policy's value from episodes that another policy played."""

from rleval.ope.auditing import audit
from rleval.ope.estimation import estimate

__all__ = ["audit", "estimate"]
