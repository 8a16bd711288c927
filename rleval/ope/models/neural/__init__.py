"""Models of a log that are neural networks: of its dynamics, and of a policy's Q-function."""
