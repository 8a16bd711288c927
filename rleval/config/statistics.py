"""What sums up a metric's values: the mean, or a statistic of the middle or of a tail."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import PlainValidator, WithJsonSchema

from rleval.errors import brief, nearest

Direction = Literal["max", "min"]
Kind = Literal["mean", "median", "iqm", "quantile", "cvar"]

_PLAIN: tuple[Kind, ...] = ("mean", "median", "iqm")
_WITH_SHARE: tuple[Kind, ...] = ("quantile", "cvar")
_FORMS = "(mean, median, iqm, {quantile: 0.05}, {cvar: 0.05})"
_FEWEST_IN_TAIL = 5


class Statistic(NamedTuple):
    kind: Kind = "mean"
    share: float = 1.0
    """Of the episodes: those below a quantile, or the worst, whose mean is the CVaR."""

    def __str__(self) -> str:
        return f"{self.kind}_{self.share:g}" if self.kind in _WITH_SHARE else self.kind

    @property
    def fewest(self) -> int:
        """The episodes that it takes to have a few in the tail."""
        tail = min(self.share, 1 - self.share) if self.kind == "quantile" else self.share
        return math.ceil(round(_FEWEST_IN_TAIL / tail, 6)) if self.kind in _WITH_SHARE else 1

    @classmethod
    def of(cls, stated: Any) -> "Statistic":
        """From a name, `{cvar: 0.05}`, or `cvar_0.05` as tables show it."""
        if stated in _PLAIN:
            return cls(stated)
        if isinstance(stated, str) and (found := re.fullmatch(r"(\w+)_(\d*\.?\d+(?:e-\d+)?)", stated)):
            stated = {found[1]: float(found[2])}
        kind, share = next(iter(stated.items())) if isinstance(stated, Mapping) and stated else (stated, None)
        if kind not in _WITH_SHARE or (isinstance(stated, Mapping) and len(stated) > 1):
            hint = nearest(str(kind).lower(), [*_PLAIN, *_WITH_SHARE])
            raise ValueError(f"{brief(stated)} is not allowed.{hint} {_FORMS}")
        share = float(share) if isinstance(share, Real) and not isinstance(share, bool) else math.nan
        if not (0 < share < 1 or (kind, share) == ("cvar", 1)):
            raise ValueError(
                f"{brief(stated)} is not allowed. Expected a share between 0 and 1, as in {{{kind}: 0.05}}."
            )
        return cls(kind, share)


def _as_written(stated: Any) -> str | dict[str, float]:
    kind, share = Statistic.of(stated)
    return {kind: share} if kind in _WITH_SHARE else kind


_SHARE = {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
StatisticSetting = Annotated[
    Any,
    PlainValidator(_as_written),
    WithJsonSchema(
        {
            "anyOf": [
                {"enum": list(_PLAIN)},
                {
                    "type": "object",
                    "properties": dict.fromkeys(_WITH_SHARE, _SHARE),
                    "additionalProperties": False,
                },
            ]
        }
    ),
]
