"""Every name, parameter, flag and config key of the first release, as that release listed them."""

import json

import pytest
import surface
from toys import DATA

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def breaks(before, now):
    """How a call that fitted the parameters `before` could fail, or mean something else."""
    for name, (kind, default) in before.items():
        if kind.startswith("VAR_"):
            yield from [f"takes no *{name}"] if kind not in (each for each, _ in now.values()) else []
        elif name not in now or now[name][0] not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"takes no {name} that is {kind}"
        elif kind in POSITIONAL and list(before).index(name) != list(now).index(name):
            yield f"has {name} in another place"
        elif default not in (surface.REQUIRED, now[name][1]):
            yield f"has the default {now[name][1]} for {name}, not {default}"
    for name, (kind, default) in now.items():
        if name not in before and default == surface.REQUIRED and not kind.startswith("VAR_"):
            yield f"needs {name}"


@pytest.mark.slow
def test_every_released_name_takes_the_same_arguments_with_the_same_defaults():
    before, now = json.loads((DATA / "released/names.json").read_text()), surface.listing()
    assert [name for name in before if name not in now] == []
    assert [f"{name} {how}" for name in before for how in breaks(before[name], now[name])] == []


@pytest.mark.parametrize(
    ("function", "count"),
    [
        (lambda a, b=1, d=3, *, c=2: None, 0),
        (lambda a=0, b=1, c=2: None, 0),
        (lambda a, *, b=1, c=2: None, 1),
        (lambda a, d=3, b=1, *, c=2: None, 1),
        (lambda a, b=1, *, c=3: None, 1),
        (lambda a, b=1, *, c=2, d: None, 1),
        (lambda x, b=1, *, c=2: None, 2),
    ],
)
def test_only_a_change_that_breaks_a_call_counts(function, count):
    before = surface.parameters_of(lambda a, b=1, *, c=2: None)
    assert len(list(breaks(before, surface.parameters_of(function)))) == count
