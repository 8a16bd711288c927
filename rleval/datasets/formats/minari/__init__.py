"""Minari's datasets, read and written through Minari."""
