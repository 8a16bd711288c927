"""Real servers for the tests, and looking into them."""

import functools
import http.server
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import psutil

BIN = Path(sys.executable).parent


def new_page(playwright):
    """In a new profile, on a laptop's screen. The browser may reach loopback only."""
    flags = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
    page = browser.new_page(viewport={"width": 1280, "height": 800})
    page.set_default_timeout(40_000)
    return page


def cut_off(body):
    """The text of whatever a reader would have to scroll sideways for."""
    return body.evaluate(
        """body => [body.parentElement, ...body.querySelectorAll(".fitted, td, pre, p")]
            .filter(each => each.scrollWidth > each.clientWidth + 1)
            .map(each => each.textContent.slice(0, 200))"""
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@functools.cache
def can_unshare():
    """Whether a command can have a network and mounts of its own."""
    trial = "unshare -n -m sh -c 'ip link set lo up && mount -t tmpfs none /mnt'"
    return subprocess.run(trial, shell=True, capture_output=True).returncode == 0


def eventually(look, seconds=180):
    """The first true value that `look` gives."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, (
            f"{look.__code__.co_filename}:{look.__code__.co_firstlineno} never came true"
        )
        time.sleep(0.5)
    return found


def answers(url):
    try:
        return httpx.get(url, trust_env=False).status_code == 200
    except httpx.TransportError:
        return False


def environment(home, **variables):
    own = {
        "RLEVAL_HOME": home,
        "PREFECT_HOME": home / "prefect",
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])),
        "PREFECT_LOGGING_LEVEL": "INFO",
    }
    return os.environ | {name: str(value) for name, value in (own | variables).items()}


def family(process):
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def living(processes):
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


@contextmanager
def webhook():
    """Apprise can post to its `url`, and it keeps the `notices`. It answers with `status` once `is_awake`."""

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            notice = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if (status := server.status) == 200:
                server.notices.append(notice)
            server.is_awake.wait()
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hook) as server:
        server.notices, server.status, server.is_awake, server.token = (
            [],
            200,
            threading.Event(),
            "t0k3n-0f-chat",
        )
        server.url = f"json://127.0.0.1:{server.server_port}/{server.token}?rto=120&cto=120"
        server.is_awake.set()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.is_awake.set()
            server.shutdown()


class Up:
    """`rleval up`, on ports of its own."""

    def __init__(self, home, *configs, **variables):
        self.home, self.configs, self.env = home, configs, environment(home, **variables)
        self.ports = {"prefect": free_port(), "mlflow": free_port()}
        self.prefect, self.mlflow = (f"http://127.0.0.1:{port}" for port in self.ports.values())
        self.process = None

    def start(self):
        ports = [f"--{server}-port={port}" for server, port in self.ports.items()]
        self.process = subprocess.Popen(
            [BIN / "rleval", "up", *self.configs, *ports],
            env=self.env,
            cwd=self.home.parent,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.links = {}
        for line in self.process.stdout:
            if line.startswith("Ready"):
                return self
            if "  http" in line:
                name, link = line.split()
                self.links[name] = link
        raise AssertionError(f"rleval up ended with {self.process.wait()}")

    def stop(self):
        if self.process and self.process.poll() is None:
            everyone = family(self.process)
            self.process.terminate()
            try:
                self.process.communicate(timeout=90)
                assert (self.process.returncode, living(everyone)) == (0, [])
            finally:
                kill(everyone)

    def api(self, path, body=None, **options):
        """POST if there is a body, and else GET."""
        method = "GET" if body is None else "POST"
        for _ in range(20):  # Prefect answers 503 while its database is locked, and its own client retries.
            response = httpx.request(
                method, f"{self.prefect}/api/{path}", json=body, timeout=60, trust_env=False, **options
            )
            if response.status_code != 503:
                break
            time.sleep(0.5)
        return response

    def deployment(self, name):
        return self.api(f"deployments/name/rleval{'-trigger' * name.endswith('-trigger')}/{name}").json()

    def trigger(self, name, headers=None, **parameters):
        return self.api(
            f"deployments/{self.deployment(name)['id']}/create_flow_run",
            {"parameters": parameters},
            headers=headers,
        )

    def state(self, flow_run_id):
        return self.api(f"flow_runs/{flow_run_id}").json()["state"]

    def ended(self, flow_run_id):
        eventually(lambda: self.state(flow_run_id)["type"] in ("COMPLETED", "FAILED", "CRASHED", "CANCELLED"))
        return self.state(flow_run_id)

    def log(self, flow_run_id):
        only = {"logs": {"flow_run_id": {"any_": [flow_run_id]}}, "sort": "TIMESTAMP_ASC"}
        return "\n".join(each["message"] for each in self.api("logs/filter", only).json())

    def flow_runs(self, name):
        return self.api("flow_runs/filter", {"deployments": {"name": {"any_": [name]}}}).json()

    def look(self, name):
        """Have the config's trigger look now, and give the state that the look ends in."""
        return self.ended(self.trigger(f"{name}-trigger").raise_for_status().json()["id"])

    def triggered(self, name, before):
        """The one night that is not among those `before`. If its event is lost, the next look repeats it."""

        def nights():
            return [each["id"] for each in self.flow_runs(f"{name}-nightly") if each["id"] not in before]

        for _ in range(5):
            with suppress(AssertionError):
                eventually(nights, 35)
                break
            self.look(name)
        (night,) = nights()
        return night


def prefect_run(mlflow_run):
    """The flow run that an MLflow run links to, its tasks, and its artifacts."""
    from prefect import get_client
    from prefect.client.schemas.filters import FlowRunFilter

    from rleval.flows.launch import prefect_server

    flow_run_id = mlflow_run.data.tags["prefect.flow_run_id"]
    only = FlowRunFilter(id={"any_": [flow_run_id]})
    with prefect_server(), get_client(sync_client=True) as client:
        for _ in range(100):  # The server records task runs from events, a moment later.
            tasks = {task.name: task.state_name for task in client.read_task_runs(flow_run_filter=only)}
            if tasks.get("report") == "Completed":
                break
            time.sleep(0.2)
        return client.read_flow_run(flow_run_id), tasks, client.read_artifacts(flow_run_filter=only)
