"""How near off-policy estimates came to online results."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rleval.config.ope import Estimation
from rleval.datasets import Dataset
from rleval.metrics.summary import Summary, summarise
from rleval.metrics.values import per_step, value_of
from rleval.ope.logs.selection import part_of
from rleval.spaces.trees import Array

Row = Mapping[str, Any]


def played_value(dataset: Dataset, settings: Estimation, horizon: int) -> Summary:
    """The quantity that was estimated, measured on episodes that the policy played itself."""
    of, episodes = settings.quantity(settings.of), (part_of(each, 0, horizon) for each in dataset)
    if isinstance(of, str):
        values = [np.nansum(per_step(each, of) * settings.gamma ** np.arange(len(each))) for each in episodes]
    else:
        values = [value_of(of, each) for each in episodes]
    return summarise(np.array(values, float), settings.confidence)


def backtest(
    estimates: Sequence[Mapping[str, Row]], truths: Sequence[Row], sign: int | None
) -> dict[str, dict[str, float]]:
    """By estimator, over the policies for which it has a value. `sign` is 1 if more is better."""
    columns: dict[str, list[Row | None]] = {name: [rows[name] for rows in estimates] for name in estimates[0]}
    columns["recommended"] = [
        next((row for row in rows.values() if row["recommended"]), None) for rows in estimates
    ]
    true, least, most = (np.array([row[key] for row in truths], float) for key in ("mean", "low", "high"))
    found = {}
    for name, rows in columns.items():
        value, low, high = (
            np.array([row[key] if row else np.nan for row in rows]) for key in ("value", "low", "high")
        )
        known = np.isfinite(value) & np.isfinite(true)
        trusted = known & [bool(row and row["trusted"]) for row in rows]
        found[name] = scores(np.where(known, value, np.nan), true, sign) | {
            "n": int(known.sum()),
            "trusted": int(trusted.sum()),
            "agreeing": int((trusted & (low <= np.fmax(most, true)) & (high >= np.fmin(least, true))).sum()),
        }
    return found


def scores(values: Array, true: Array, sign: int | None) -> dict[str, float]:
    """The mean relative error, Spearman's correlation, and the relative loss from picking by the values."""
    known = np.isfinite(values)
    found = dict.fromkeys(("error", "absolute_error", "rank_correlation", "regret"), math.nan)
    if not known.any():
        return found
    errors = np.abs(values - true)[known]
    found["absolute_error"] = float(errors.mean())
    if true[known].all():
        found["error"] = float((errors / np.abs(true[known])).mean())
    if np.ptp(values[known]) > 0 and np.ptp(true[known]) > 0:
        found["rank_correlation"] = float(
            np.corrcoef(pd.Series(values[known]).rank(), pd.Series(true[known]).rank())[0, 1]
        )
    if sign and len(true) > 1 and (best := np.nanmax(sign * true)):
        # Of policies that an estimator cannot tell apart, any might be picked.
        picked = sign * true[sign * values == np.nanmax(sign * values)].mean()
        found["regret"] = float((best - picked) / abs(best))
    return found
