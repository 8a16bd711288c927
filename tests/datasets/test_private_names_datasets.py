"""The private names of other libraries that the readers rely on. A failure means that one has changed."""

import pickle
from importlib.util import find_spec
from pathlib import Path

import cloudpickle
import numpy as np
import pytest

from rleval.datasets.formats import safe_unpickling

IN_RAY = {
    "data/_internal/object_extensions/arrow.py": ["ray.data.arrow_pickled_object"],
    "data/_internal/tensor_extensions/arrow.py": ["ray.data.arrow_tensor", "ray.data.arrow_tensor_v2"],
    "rllib/env/single_agent_episode.py": ["_observation_space", "_action_space", "id_", "t_started"],
    "rllib/env/utils/infinite_lookback_buffer.py": ["data", "lookback", "finalized", "space"],
}


@pytest.mark.parametrize("file", IN_RAY)
def test_ray_writes_the_names_that_we_read(file):
    """RLlib needs another Gymnasium than ours, so its source is read and not imported."""
    source = (Path(find_spec("ray").origin).parent / file).read_text()
    assert [name for name in IN_RAY[file] if f'"{name}"' not in source] == []


def test_minari_has_the_storage_that_we_use():
    from minari.dataset.minari_storage import MinariStorage

    used = ("new", "read", "read_raw_metadata", "get_episodes", "get_episode_metadata")
    assert all(
        hasattr(MinariStorage, name) for name in (*used, "get_size", "update_episodes", "update_metadata")
    )


@pytest.mark.parametrize("protocol", [4, 5])
@pytest.mark.parametrize("value", [np.arange(6.0).reshape(2, 3), np.float32(2)])
def test_numpy_pickles_arrays_under_the_names_that_we_know(value, protocol):
    found = safe_unpickling.load(pickle.dumps(value, protocol), only_arrays=True)
    assert np.array_equal(safe_unpickling.array_of(found), value)


def test_cloudpickle_stores_a_local_class_as_we_expect():
    class Local:
        pass

    assert safe_unpickling.load(cloudpickle.dumps(Local()), only_arrays=False).origin == (__name__, "Local")
