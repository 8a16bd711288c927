"""RLlib's logs: JSON lines of the old API stack, and Parquet of the new."""
