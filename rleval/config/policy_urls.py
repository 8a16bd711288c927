"""Listing the policies that a URL stands for, with all around them that may say how they play.

The rules for a model's statistics and settings look in its folder, in the one above, and in the folders of
both. The view has the same, so those rules hold in a store as they do on disk.
"""

import posixpath
from collections.abc import Iterable
from typing import Any

from rleval.runtime import mirror, urls
from rleval.runtime.stores import Entry, Store

_SETTINGS = ("config.yml", "args.yml", "policy.json")
_OF_RLLIB = "class_and_ctor_args.pkl"


def as_local(source: Any) -> Any:
    """For a URL, the path or glob that stands for it in a view. Any other source stays as it is."""
    if not urls.is_url(source := urls.as_given(source)):
        return source
    store = Store(source)
    return view_of(store, store.matching()).pattern()


def view_of(store: Store, matches: list[Entry], others: Iterable[Entry] = ()) -> mirror.View:
    """Of its files, only those with settings are downloaded."""
    if not store.can_list:
        return mirror.View(store, matches, [posixpath.dirname(store.path)])
    matched = {each.name for each in matches}
    tops = {_outermost(store, each) for each in matches if matched.isdisjoint(_above(each.name))}
    held = [file for own in store.each(store.held_in, tops) for file in own]
    homes = {posixpath.dirname(each.name) for each in tops}
    near = store.inside_each(homes | set(map(posixpath.dirname, homes)))
    below = store.inside_each({each.name for each in near if each.is_folder} - matched - homes)
    owners = homes | {posixpath.splitext(name)[0] for name in matched}
    around = [
        each
        for each in near + below
        if posixpath.dirname(each.name) in owners or each.name.endswith((*_SETTINGS, ".pkl", ".zip"))
    ]
    view = mirror.View(store, [*others, *around, *matches, *held], store.refused)
    mirror.fill(path for path in view.entries if path.name in _SETTINGS)
    return view


def _above(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:end]) for end in range(1, len(parts))]


def _outermost(store: Store, entry: Entry) -> Entry:
    """A module of an RLlib checkpoint plays through the connectors of the whole."""
    for folder in reversed(_above(entry.name)) if entry.is_folder else ():
        if all(each.name != f"{folder}/{_OF_RLLIB}" for each in store.inside_each([folder])):
            break
        entry = Entry(folder, is_folder=True)
    return entry
