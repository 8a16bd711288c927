"""Fitted Q evaluation: models of a log, and a policy's value in them."""
