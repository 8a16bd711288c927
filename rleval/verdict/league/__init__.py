"""Policies that play each other: tournaments, and the pool of opponents that a gate's two sides meet."""
