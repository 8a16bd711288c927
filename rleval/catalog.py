"""The log formats and the off-policy estimators. A new one is a new file, and a line here.

Configs, the command line and the run form take the names from these tables. The code is named as text, and
is imported only by the package that runs it. After a change, run `rleval schema > docs/rleval.schema.json`.
"""

FORMATS = {
    "rleval": "rleval.datasets.formats.own",
    "minari": "rleval.datasets.formats.minari.reading",
    "rllib_json": "rleval.datasets.formats.rllib.json_lines",
    "rllib_parquet": "rleval.datasets.formats.rllib.step_rows",
    "table": "rleval.datasets.formats.table.parts",
}
"""Modules as `rleval.datasets.formats` describes them. The first that recognises a path reads it, so keep
`table`, which takes any CSV, Parquet or JSON lines, last."""

ESTIMATORS = {
    "is": "rleval.ope.weights.importance_sampling:IS",
    "wis": "rleval.ope.weights.importance_sampling:WIS",
    "pdis": "rleval.ope.weights.importance_sampling:PDIS",
    "wpdis": "rleval.ope.weights.importance_sampling:WPDIS",
    "fqe": "rleval.ope.estimators:FQE",
    "dr": "rleval.ope.weights.doubly_robust:DR",
    "wdr": "rleval.ope.weights.doubly_robust:WDR",
}
"""Objects as `rleval.ope.estimators` describes them. By default all are run, in this order."""
