"""Policies and datasets that are named by a URL, and the function that downloads each kind.

The functions belong to higher layers and import MLflow, so each is imported only when its scheme is met.
"""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

DOWNLOADERS = {
    "models": "rleval.tracking.registry:download",
    "runs": "rleval.tracking.datasets:download",
}
"""By the scheme of the URL. Each function takes the URL first, and returns the path of the local copy."""


def scheme_of(source: object) -> str | None:
    """`models` for `models:/name@champion`. None for a local path, and for anything but text."""
    scheme, found, _ = source.partition(":/") if isinstance(source, str) else ("", "", "")
    return scheme if found and scheme in DOWNLOADERS else None


def downloader(url: str) -> Callable[..., Path]:
    download: Callable[..., Path] = resolve_name(DOWNLOADERS[url.partition(":/")[0]])
    return download


def champions(model: str, most: int) -> list[Any]:
    """The versions of a registered model that are or were its champion, the present one first."""
    return list(resolve_name("rleval.tracking.registry:champions")(model, most))
