"""Finding the VecNormalize statistics that belong to a saved model."""

import re
from pathlib import Path
from typing import Literal

from rleval.errors import InputError

Normalization = str | Literal[False] | None


def statistics_of(model: Path, normalization: Normalization) -> Path | None:
    """The VecNormalize file that belongs to a model. One that might belong to it is never passed over."""
    if normalization is not None:
        return Path(normalization) if normalization else None
    if model.suffix.lower() != ".zip":
        return None
    nearby = [*model.parent.glob("*.pkl"), *(model.parent / model.stem).glob("*.pkl")]
    found = sorted(path for path in nearby if re.search(r"vec_?norm", path.name, re.IGNORECASE))

    def unmarked(path: Path) -> str:
        return re.sub(r"[-_.]?vec_?norm[a-z]*", "", path.stem, flags=re.IGNORECASE).strip("-_.")

    own = [path for path in found if unmarked(path) == model.stem or path.parent != model.parent]
    shared = [path for path in found if not unmarked(path)]
    if len(own or shared) == 1:
        return (own or shared)[0]
    if unclaimed := [path for path in found if not (path.parent / f"{unmarked(path)}.zip").exists()]:
        raise InputError(
            f"{unclaimed[0].name} lies beside {model} and may hold its observation statistics. Name the "
            "right file as `normalization`, or set that to false."
        )
    return None
