"""On which starts does the candidate do worse, and where do its worst episodes go wrong?"""

from rleval.verdict.explanation.explaining import Explanation, explain

__all__ = ["Explanation", "explain"]
