"""Logs with a row per step: CSV, Parquet, JSON lines and DataFrames."""
