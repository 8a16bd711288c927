"""A metric is a function of an episode. Summaries pool the episodes of one evaluation."""

from rleval.metrics.result import EvaluationResult, measure

__all__ = ["EvaluationResult", "measure"]
