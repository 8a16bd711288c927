"""Is the candidate better than the baseline, and how sure is that?"""

from rleval.verdict.comparison import Verdict, compare
from rleval.verdict.gating import GateDecision, gate

__all__ = ["GateDecision", "Verdict", "compare", "gate"]
