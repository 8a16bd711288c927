"""What test_ray.py runs in a network of its own: `python on_ray.py SCENARIO`, from the user's folder."""

import json
import os
import subprocess
import sys
import tempfile
import warnings
from contextlib import contextmanager
from pathlib import Path

import psutil
from servers import BIN, can_unshare, eventually, family, free_port, kill, living

import rleval

NOTES = Path(os.environ["MISHAPS_IN"])
NODES = """
import os, sys
os.environ["RAY_TMPDIR"] = os.getcwd()  # Or any later `ray.init()` would look for these nodes.
from ray.cluster_utils import Cluster
from rleval.workers.cluster import on_loopback

small = {"num_cpus": 1, "object_store_memory": 100_000_000}
with on_loopback():
    cluster = Cluster(enable_token_auth=False)
    head = {"include_dashboard": False, "ray_client_server_port": int(sys.argv[1])}
    cluster.add_node(**small, **head)
    os.environ["SPARE"] = "yes"
    cluster.add_node(**small)
print("at", cluster.address, flush=True)
sys.stdin.read()
"""


@contextmanager
def two_nodes():
    """Their address, and that of Ray Client. Neither node can see the user's folder."""
    command = [sys.executable, "-c", NODES, str(port := free_port())]
    if can_unshare():
        command = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', Path.cwd(), *command]
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as logs:
        nodes = subprocess.Popen(command, cwd=logs, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        try:
            yield (
                next(line.split()[1] for line in nodes.stdout if line.startswith("at ")),
                f"ray://127.0.0.1:{port}",
            )
        finally:
            kill(family(nodes))


def evaluated(**options):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", rleval.RlevalWarning)
        env = {"id": "mishaps:Walk", "kwargs": {"prices": "prices.txt"}}
        result = rleval.evaluate("mishaps:coin", env, duration=32, mode="sample", block_size=4, **options)
    return result.dataset.digest, [
        str(each.message) for each in caught if each.category is rleval.RlevalWarning
    ]


def cluster():
    found = {}
    with two_nodes() as (address, client):
        settings = ["--set", "execution.backend=ray", "--set", f"execution.address={address}"]
        done = subprocess.run(
            [BIN / "rleval", "run", "config.yaml", "--json", *settings], stdout=subprocess.PIPE, check=True
        )
        found["run"] = json.loads(done.stdout)
        on_ray = {"backend": "ray", "address": address, "files": ["prices.txt"]}
        (NOTES / "resets").write_text("")
        (NOTES / "die").write_text("10")
        found["one death"] = evaluated(**on_ray | {"address": client})
        try:
            evaluated(hooks=["watchers:Fatal"], retries=1, **on_ray)
        except rleval.RlevalError as error:
            found["fatal"] = str(error)
        import watchers

        watchers.FACTOR = 7
        shop = rleval.evaluate("mishaps:coin", watchers.Shop, duration=2, **on_ray)
        found["variables"] = list(shop.episodes["return"])
        watchers.FACTOR = 1  # Or its trial could be what loses the node, and a trial's death is no failure.
        found["node lost"] = evaluated(hooks=["watchers:EndsTheSpareNode"], **on_ray)
    return found


def no_address():
    from rleval.config.execution import ExecutionConfig
    from rleval.rollout import shared_workers

    with shared_workers(ExecutionConfig(backend="ray", workers=2)) as workers:
        found = {
            "evaluated": evaluated(backend="ray", workers=2),
            "mapped": list(workers.map(abs, [-1, 2, -3])),
        }
        started = psutil.Process().children(recursive=True)
        found["dashboards"] = sum("dashboard.py" in " ".join(each.cmdline()) for each in living(started))
        sockets = [each for process in living(started) for each in process.net_connections()]
        found["listens on"] = sorted({each.laddr.ip for each in sockets if each.status == psutil.CONN_LISTEN})
    eventually(lambda: not living(started), 60)
    return found


if __name__ == "__main__":
    sys.path.insert(0, str(Path.cwd()))
    (NOTES / "found.json").write_text(json.dumps(globals()[sys.argv[1]]()))
