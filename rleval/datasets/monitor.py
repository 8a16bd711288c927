"""Stable-Baselines3's monitor files, which hold each episode's return and length but no steps."""

from pathlib import Path

import pandas as pd

from rleval.errors import InputError


def recognises(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(1000)
    return b"#{" in start[:8] and b"t_start" in start


def read(path: Path) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, skiprows=1, index_col=False)
        return table.assign(**{"return": pd.to_numeric(table["r"]), "length": pd.to_numeric(table["l"])})
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} cannot be read as a monitor file, with columns r,l,t: {error}") from error
