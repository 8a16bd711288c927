"""The names under which results appear as metrics in MLflow."""

import math
from collections.abc import Mapping, Sequence

from rleval.results import CheckpointResult, CheckRow, Row, Rows, RunResult, name_of
from rleval.runtime import keys, notices

_DIAGNOSTICS = ("mean_weight", "max_weight", "weight_tail", "unsupported", "misfit")
_LONGEST_SEGMENT = 100


def metric_figures(group: str, rows: Rows) -> dict[str, float]:
    """`<group>/<metric>` with `_low` and `_high`; the other statistics as `<group>_n/<metric>` and so on."""
    kind, slash, below = group.partition("/")
    figures: dict[str, float] = {}
    for name, row in rows.items():
        key = keys.metric_key(name, rows)
        figures |= _with_ends(f"{group}/{key}", row, "mean")
        figures |= {
            f"{kind}_{each}{slash}{below}/{key}": row[each] for each in ("std", "min", "max", "n", "missing")
        }
        for label, found in row.get("statistics", {}).items():
            figures |= _with_ends(f"{kind}_{label}{slash}{below}/{key}", found)
    return figures


def _with_ends(name: str, row: Row, value: str = "value", ends: str = "") -> dict[str, float]:
    return {name: row[value], f"{name}_low": row[f"{ends}low"], f"{name}_high": row[f"{ends}high"]}


def estimate_figures(rows: Rows) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, row in sorted(rows.items(), key=lambda item: item[1]["steps"]):
        figures |= _with_ends(f"ope/{name}", row) | (
            _with_ends("ope/recommended", row) if row["recommended"] else {}
        )
        figures |= _with_ends(f"ope_difference/{name}", row, "difference", "difference_")
        figures[f"ope_trusted/{name}"] = row["trusted"]
        figures |= {f"ope_data/{each}": row[each] for each in ("ess", "episodes", "steps", "horizon")}
        figures |= {
            f"ope_diagnostics/{each}": row[each] for each in _DIAGNOSTICS if not math.isnan(row[each])
        }
    return figures


def estimated_metric_figures(rows: Rows) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, row in rows.items():
        key = keys.metric_key(name, rows)
        figures |= _with_ends(f"ope_metric/{key}", row) | {f"ope_metric_trusted/{key}": row["trusted"]}
    return figures


def segment_figures(segments: Mapping[str, Rows], *, only_recommended: bool = False) -> dict[str, float]:
    figures: dict[str, float] = {}
    for segment, rows in segments.items():
        key = segment_key(segment)
        figures[f"ope_segment_data/{key}/episodes"] = max(row["episodes"] for row in rows.values())
        for name, row in rows.items():
            if row["recommended"]:
                figures |= _with_ends(f"ope_segment/{key}/recommended", row)
                figures |= _with_ends(f"ope_segment/{key}/difference", row, "difference", "difference_")
            if not only_recommended:
                figures |= _with_ends(f"ope_segment/{key}/{name}", row)
                figures[f"ope_segment_trusted/{key}/{name}"] = row["trusted"]
    return figures


def segment_key(name: str) -> str:
    return keys.shortened(keys.key(name), _LONGEST_SEGMENT)


def custom_figures(numbers: Mapping[str, float]) -> dict[str, float]:
    for name, value in numbers.items():
        if not math.isfinite(value):
            notices.warn(f"The custom number {name!r} is {value}, so it is not logged as a metric.")
    return {"custom/" + "/".join(map(keys.key, name.split("/"))): value for name, value in numbers.items()}


def online_figures(metrics: Rows, variants: Mapping[str, Rows]) -> dict[str, float]:
    figures = metric_figures("online", metrics)
    for name, rows in variants.items():
        figures |= metric_figures(f"variant/{keys.key(name)}", rows)
    return figures


def curve_figures(checkpoint: CheckpointResult) -> dict[str, float]:
    """A checkpoint's points on the curves of the parent run."""
    figures = online_figures(checkpoint.online, checkpoint.variants) | estimate_figures(checkpoint.ope)
    figures |= segment_figures(checkpoint.ope_segments, only_recommended=True)
    return figures | estimated_metric_figures(checkpoint.ope_metrics)


def check_figures(checks: Sequence[CheckRow]) -> dict[str, float]:
    """Under `gate`, `guard/<name>` and `requirement/<name>`."""
    figures: dict[str, float] = {}
    for each in checks:
        group = "gate" if each["kind"] == "main" else f"{each['kind']}/{keys.key(name_of(each))}"
        named = {
            "value" if each["champion"] is None else "difference": each["value"],
            "low": each["low"],
            "high": each["high"],
            "probability_of_improvement": each["probability_of_improvement"],
            "candidate": each["candidate"],
            "champion": each["champion"],
            "n": each["episodes"],
        }
        figures |= {f"{group}/{name}": value for name, value in named.items() if value is not None}
    return figures


def summary_figures(result: RunResult) -> dict[str, float]:
    """What the table of runs sorts by."""
    online = next((each.online for each in result.checkpoints if each.name == result.best), {})
    figures = {f"best/{keys.key(name)}": row["mean"] for name, row in online.items()}
    if "value" in result.best_row:
        figures[f"best/{keys.key(result.metric)}"] = result.best_row["value"]
    return figures | {
        f"backtest/{name}/{key}": value for name, row in result.backtest.items() for key, value in row.items()
    }
