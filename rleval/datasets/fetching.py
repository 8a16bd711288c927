"""Logs that lie in a store."""

import glob
from posixpath import basename, dirname

from rleval.datasets import parquet
from rleval.errors import InputError
from rleval.runtime import files, mirror, urls
from rleval.runtime.stores import Store

_MANIFESTS = (parquet.MANIFEST, "metadata.json")
"""They tell that a file beside them is part of a dataset, rleval's or Minari's."""


def listed(source: str) -> str:
    """For a URL, the path or glob that stands for it in a view. Any other source stays as it is.

    The view also has the names of the folders nearby, by which a gap in RLlib's output shows.
    """
    if not urls.is_url(source := str(urls.as_given(source))):
        return source
    store = Store(source)
    if not (matches := store.matching()):
        is_glob = store.can_list and glob.has_magic(store.path)
        raise InputError(f"{store.shown} {'matches no file' if is_glob else 'does not exist'}.")
    held = [file for own in store.each(store.held_in, matches) for file in own]
    homes = {dirname(each.name) for each in matches if store.can_list}
    near = store.inside_each(homes | set(map(dirname, homes)))
    near = [each for each in near if each.is_folder or basename(each.name) in _MANIFESTS]
    view = mirror.View(store, [*near, *matches, *held])
    mirror.fill(path for path in view.entries if path.name in _MANIFESTS)
    return view.pattern()


def downloaded(source: str) -> str:
    """As `listed`, with the content of all that it matches."""
    if (local := listed(source)) != source:
        mirror.fill(files.matching(local))
    return local
