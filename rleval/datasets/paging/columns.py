"""Many values of a like form, as a few arrays: small, and quick to pickle.

What comes back is read-only. It is a copy, so a change to it would otherwise be lost without a word.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate, chain, pairwise
from typing import Any, NoReturn

import numpy as np

from rleval.errors import InputError

Packed = tuple[Any, ...]

_PLAIN = frozenset({int, float, bool, str, type(None)})


def refuse(*_: Any, **__: Any) -> NoReturn:
    raise InputError(
        "This episode lies on disk, and cannot be changed in place. Use `dataset.map_infos` or "
        "`dataset.map_episodes`."
    )


class FixedDict(dict[Any, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


class FixedList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = refuse
    append = clear = extend = insert = pop = remove = reverse = sort = refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)


def pack(values: Sequence[Any]) -> Packed:
    kinds = set(map(type, values))
    if kinds <= _PLAIN:
        return "plain", values
    if kinds == {list} or (kinds == {dict} and not any(values)):
        return _pack_alike(values)
    forms = list(map(_form, values))
    if forms.count(forms[0]) == len(forms):
        return _pack_alike(values)
    places = defaultdict(list)
    for place, form in enumerate(forms):
        places[form].append(place)
    groups = [_pack_alike([values[place] for place in group]) for group in places.values()]
    return "mixed", np.argsort(list(chain(*places.values()))), groups


def _form(value: Any) -> object:
    kind = type(value)
    if kind is dict or kind is FixedDict:
        return dict, *value
    if kind is np.ndarray:
        return value.ndim, value.dtype.num, value.itemsize, value.shape[1:]
    return (tuple, len(value)) if kind is tuple else kind


def _pack_alike(values: Sequence[Any]) -> Packed:
    first = values[0]
    kind = type(first)
    if kind is dict or kind is FixedDict:
        parts = zip(*map(dict.values, values), strict=True) if first else ()
        return "dicts", len(values), list(first), list(map(pack, parts))
    if kind is list or kind is FixedList:
        return "lists", list(map(len, values)), pack(list(chain.from_iterable(values)))
    if kind is tuple and first:
        return "tuples", list(map(pack, zip(*values, strict=True)))
    if kind is np.ndarray and first.ndim and first.dtype.kind in "biuf":
        return "arrays", list(map(len, values)), np.concatenate(values) if values[1:] else first
    if isinstance(first, np.generic) and first.dtype.kind in "biuf":
        return "scalars", np.array(values, first.dtype)
    return "plain", values


def unpack(packed: Packed, *, is_fixed: bool = True) -> Sequence[Any]:
    """Only what then takes the place of the packed values may be left open to changes."""
    inner = partial(unpack, is_fixed=is_fixed)
    as_dict, as_list = (FixedDict, FixedList) if is_fixed else (dict, list)
    match packed:
        case ["plain", values]:
            return list(values)
        case ["mixed", order, groups]:
            values = list(chain.from_iterable(map(inner, groups)))
            return [values[place] for place in order.tolist()]
        case ["dicts", count, [], _]:
            return [FixedDict()] * int(count) if is_fixed else [{} for _ in range(count)]
        case ["dicts", _, keys, parts]:
            return [as_dict(zip(keys, row, strict=True)) for row in zip(*map(inner, parts), strict=True)]
        case ["lists", lengths, members]:
            return list(map(as_list, _cut(inner(members), lengths)))
        case ["tuples", parts]:
            return list(zip(*map(inner, parts), strict=True))
        case ["arrays", lengths, rows]:
            rows.flags.writeable = not is_fixed
            return _cut(rows, lengths)
        case ["scalars", values]:
            return list(values)
    raise ValueError(f"unknown kind of column: {packed[0]!r}")


def _cut(rows: Any, lengths: list[int]) -> list[Any]:
    return [rows[start:stop] for start, stop in pairwise(accumulate(lengths, initial=0))]
