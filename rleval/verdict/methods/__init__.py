"""Is one method better than another, over tasks and training runs?"""

from rleval.verdict.methods.comparison import MethodVerdict, compare_methods
from rleval.verdict.methods.summary import MethodSummary, summarize_methods

__all__ = ["MethodSummary", "MethodVerdict", "compare_methods", "summarize_methods"]
