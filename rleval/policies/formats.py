"""Calls the functions that the table of formats, `rleval.config.policy_formats`, names for a saved policy."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rleval.config.policy import PolicyConfig
from rleval.config.policy_formats import BY_SUFFIX, LOADER_ADVICE, PolicyFormat, format_of
from rleval.errors import InputError, RlevalError, explain, not_allowed
from rleval.policies import half_written
from rleval.policies.policy import Policy


def of(path: Path) -> PolicyFormat:
    if (kind := format_of(path)) is None:
        path.stat()  # It may have gone, which is another error.
        raise InputError(f"{path}: the file type {not_allowed(path.suffix, BY_SUFFIX)}. {LOADER_ADVICE}")
    return kind


def load(path: Path, config: PolicyConfig) -> Policy:
    try:
        policy: Policy = _function(of(path).load)(path, config)
    except RlevalError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be loaded: {explain(error)}") from error
    return policy


def files(path: Path) -> dict[Path, Path]:
    """The files that make up a saved policy, each by its place in a copy."""
    name = of(path).files
    return dict(_function(name)(path)) if name else {Path(path.name): path}


def is_cut_off(path: Path) -> bool:
    """Whether a saved policy, or any other file, is only partly written."""
    kind = format_of(path)
    return bool(_function(kind.is_cut_off)(path)) if kind else half_written.is_cut_off(path)


def _function(name: str) -> Any:
    return resolve_name(f"rleval.policies.{name}")
