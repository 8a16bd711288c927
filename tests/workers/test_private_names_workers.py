"""The private parts of Ray by which a local one is kept on this machine. None of this starts it."""

import inspect

import pytest

pytestmark = pytest.mark.slow


def test_the_switch_for_other_addresses_than_loopback_is_a_constant_read_from_a_variable():
    from ray._private import ray_constants

    assert isinstance(ray_constants.ENABLE_RAY_CLUSTER, bool)
    assert ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR == "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"


def test_a_head_node_starts_the_dashboard_through_start_api_server():
    from ray._private.node import Node

    assert "self.start_api_server(" in inspect.getsource(Node.start_head_processes)


def test_init_takes_a_temporary_folder():
    import ray

    assert '"_temp_dir"' in inspect.getsource(ray.init)
