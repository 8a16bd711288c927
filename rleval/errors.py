"""The errors that a user can mend, and the words that they share."""

import difflib
import re
import reprlib
from collections.abc import Iterable


class RlevalError(Exception):
    """Something that the user can mend. The message says where, what, and what would be right.

    Example:
        >>> import rleval
        >>> try:
        ...     rleval.load_policy("absent.zip")
        ... except rleval.RlevalError as error:
        ...     print(error)
        source: ...absent.zip does not exist.
    """


class InputError(RlevalError):
    """A dataset, policy or argument cannot be used as it is. Work that raises this is not retried.

    Example:
        >>> import rleval
        >>> try:
        ...     rleval.read_dataset("absent.csv")
        ... except rleval.InputError as error:
        ...     print(error)
        path: ...absent.csv does not exist.
    """


class ConfigError(InputError):
    """One or more settings are wrong. `problems` has a line for each.

    Example:
        >>> import rleval
        >>> try:
        ...     rleval.Config(env="CartPole-v1", train={"algorithm": "ppo"}, evaluate={"mode": "greddy"})
        ... except rleval.ConfigError as error:
        ...     print(error.problems[0])
        evaluate.mode: 'greddy' is not allowed. Did you mean 'greedy'? (greedy, sample)
    """

    def __init__(self, *problems: str) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(self.problems)


class RlevalWarning(UserWarning):
    """The work went on, but its result needs care.

    Example:
        >>> import warnings
        >>> import rleval
        >>> lean = rleval.load_policy(lambda batch: (batch[:, 3] > 0).astype(int), output="actions")
        >>> with warnings.catch_warnings(action="error", category=rleval.RlevalWarning):  # Stop at any doubt.
        ...     result = rleval.evaluate(lean, "CartPole-v1", duration=3)
    """


_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 120


def brief(value: object) -> str:
    """A value as a message shows it, however large it is."""
    return _BRIEF.repr(value)


def nearest(given: object, allowed: Iterable[str], cutoff: float = 0.5) -> str:
    """' Did you mean ...?', or nothing if no allowed name is near."""
    names = {name.lower(): name for name in allowed}
    close = difflib.get_close_matches(brief(given).strip("'").lower(), names, n=1, cutoff=cutoff)
    return f" Did you mean {names[close[0]]!r}?" if close else ""


def not_allowed(given: object, allowed: Iterable[str]) -> str:
    names = list(allowed)
    return f"{brief(given)} is not allowed.{nearest(given, names)} ({', '.join(names)})"


def printable(text: str) -> str:
    """A control character, which a terminal would obey, becomes its code. Lines and tabs stay."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def explain(error: BaseException) -> str:
    """One line for any error. Ours speak for themselves; others need their type."""
    return printable(str(error) if isinstance(error, RlevalError) else f"{type(error).__name__}: {error}")


def missing_extra(extra: str, purpose: str) -> InputError:
    return InputError(f'{purpose} needs the extra `{extra}`. In a clone of rleval: pip install ".[{extra}]"')
