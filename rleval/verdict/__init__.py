"""Is the candidate better than the baseline, and how sure is that?"""

from rleval.verdict.comparison import Verdict, compare

__all__ = ["Verdict", "compare"]
