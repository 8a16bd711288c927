"""Arrays as RLlib writes them into its logs and checkpoints, where it does not pickle them."""

import base64
import io
import zlib
from typing import Any

import msgpack
import numpy as np

from rleval.datasets import infos, limits
from rleval.errors import InputError
from rleval.spaces.trees import Array


def from_msgpack(content: bytes) -> Any:
    return msgpack.unpackb(content, object_hook=_with_array, strict_map_key=False)


def _with_array(mapping: dict[Any, Any]) -> Any:
    """As msgpack-numpy writes arrays and scalars. It pickles arrays of objects, which are not opened."""
    if b"nd" not in mapping:
        return mapping
    if mapping.get(b"kind") in (b"O", b"V"):
        return infos.Unstored("ndarray")
    array = np.frombuffer(mapping[b"data"], infos.storable_dtype(mapping[b"type"]))
    return array.reshape(mapping[b"shape"]) if mapping[b"nd"] else array[0]


def from_text(text: str) -> Array:
    """Base64 of a compressed `.npy` file."""
    try:
        content = zlib.decompressobj().decompress(base64.b64decode(text), limits.COLUMN_BYTES // 8)
        return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))
    except (zlib.error, EOFError) as error:
        raise InputError(f"one of its arrays cannot be read ({error})") from error
