"""The estimators that use importance weights, and when the weights can be trusted."""
