"""How large a part of a log may be. Each limit is far above real use, and is checked before the work."""

LINE_BYTES = 2**28
COLUMN_BYTES = 2**30
"""A compressed column of RLlib's, or one column of one row group of a Parquet file, once it is expanded."""
CATEGORIES = 100_000
