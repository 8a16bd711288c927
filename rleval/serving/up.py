"""The order in which `rleval up` starts things, and ends them."""

import http.client
import json
import os
import signal
import socket
import tempfile
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from rleval.errors import InputError, RlevalError
from rleval.runtime import files, markers, masking
from rleval.runtime.home import NO_TELEMETRY, home, prefect_home, use_prefect_profile
from rleval.serving.children import Children, StoppedError
from rleval.serving.guard import LOGIN, is_loopback

_HEALTH = {"prefect": "/api/health", "mlflow": "/health"}
_SECONDS_TO_CANCEL_RUNS = 15


def up(configs: Sequence[Path], host: str, ports: dict[str, int]) -> None:
    """Serve until a signal comes. `ports` has one for `prefect` and one for `mlflow`."""
    if not is_loopback(host) and not all(os.environ.get(LOGIN, "").partition(":")):
        raise InputError(
            f"--host {host} would let others start flows, and so run code on this machine. "
            f"Set {LOGIN} to user:password first."
        )
    use_prefect_profile()
    theirs = {"prefect": os.environ.get("PREFECT_API_URL", "").rstrip("/").removesuffix("/api")}
    theirs["mlflow"] = (
        uri if (uri := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith(("http:", "https:")) else ""
    )
    ports = {server: port for server, port in ports.items() if not theirs[server]}
    _check_ports(host, ports)
    reached_as = socket.gethostname() if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
    ours = {server: f"http://{reached_as}:{port}" for server, port in ports.items()}
    lock = FileLock(home() / "up.lock")
    try:
        lock.acquire(timeout=1)
    except Timeout:
        raise InputError(
            f"Another `rleval up` is running on {home()}. Give all the configs to one."
        ) from None
    (home() / "up.json").unlink(missing_ok=True)
    children = Children(_environment(ours), home() / "logs")
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: setattr(children, "is_asked_to_stop", True))
    try:
        with suppress(StoppedError), tempfile.TemporaryDirectory() as scratch:
            ids = _start(children, configs, host, ours, Path(scratch))
            _print_links(
                {server: masking.without_login(url).rstrip("/") for server, url in (theirs | ours).items()},
                **ids,
            )
            children.wait_until(lambda: False, None)
    finally:
        _stop(children)
        lock.release()


def _check_ports(host: str, ports: dict[str, int]) -> None:
    if len(set(ports.values())) < len(ports):
        raise InputError("--prefect-port and --mlflow-port must differ.")
    for server, port in ports.items():
        try:
            socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            ).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0).lower()
            raise InputError(
                f"Port {port} on {host} cannot be used: {cause}. Choose another with --{server}-port."
            ) from None


def _environment(ours: dict[str, str]) -> dict[str, str]:
    """Flows write to our MLflow store directly, so no run or model depends on the server being up."""
    env = NO_TELEMETRY | dict(os.environ)
    env |= {"RLEVAL_HOME": str(home()), "PREFECT_HOME": str(prefect_home()), "PYTHONSAFEPATH": "1"}
    if url := ours.get("prefect"):
        env |= {
            "PREFECT_API_URL": f"{url}/api",
            "PREFECT_UI_URL": f"{url}/v2",
            "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": url,
            "PREFECT_SERVER_UI_API_URL": "/api",
            "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
            "PREFECT_UI_STATIC_DIRECTORY": str(prefect_home() / "ui"),
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "10",
        }
    else:  # Four minutes in place of one, for a restart of the team's server.
        env.setdefault("PREFECT_CLIENT_MAX_RETRIES", "7")
    if LOGIN in env:
        env |= {"PREFECT_API_AUTH_STRING": env[LOGIN]} if url else {}
        env |= {
            "MLFLOW_SERVER_ALLOWED_HOSTS": "*",
            "MLFLOW_SERVER_CORS_ALLOWED_ORIGINS": ours.get("mlflow", ""),
        }
    return env


def _start(
    children: Children, configs: Sequence[Path], host: str, ours: dict[str, str], scratch: Path
) -> dict[str, dict[str, str]]:
    handover, ids, ready = scratch / "deployments", scratch / "ids", scratch / "ready"
    code, printed = children.finish("check", handover, *configs)
    if code:
        raise (InputError if code == 2 else RlevalError)(printed)
    print(f"Starting {', '.join([*ours, 'the runner'])}. Logs are in {home() / 'logs'}.", flush=True)
    with FileLock(prefect_home() / "startup.lock"):  # An embedded server may be migrating the same database.
        for server, url in ours.items():
            children.start(server, host, urlsplit(url).port)
        children.wait_until(
            lambda: all(_is_healthy(url, _HEALTH[server]) for server, url in ours.items()), "A server"
        )
    with files.atomically(home() / "up.json") as draft:
        draft.write_text(json.dumps(ours), encoding="utf-8")
    code, printed = children.finish("install", handover, ids)
    if code:
        raise RlevalError(f"The deployments could not be created: {printed.splitlines()[-1]}")
    if configs:
        children.start("runner", handover, ready)
        children.wait_until(ready.exists, "The runner")
    return dict(json.loads(ids.read_bytes()))


def _is_healthy(url: str, path: str) -> bool:
    """Asked directly, since a proxy from the environment must not see it."""
    try:
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=2)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status in (200, 401)
    except (OSError, http.client.HTTPException):
        return False


def _print_links(
    urls: dict[str, str], pages: dict[str, str], deployments: dict[str, str], experiments: dict[str, str]
) -> None:
    def in_mlflow(page: str) -> str:
        return f"{urls['mlflow']}/#/experiments{page}?workflowType=machine_learning"

    nights = {f"{name}-results": in_mlflow(f"/{each}/runs") for name, each in experiments.items()}
    links = {
        "MLflow": next(iter(nights.values()), in_mlflow("")),
        "Prefect": f"{pages['prefect']}/deployments",
    }
    links |= nights if len(nights) > 1 else {}
    for name, deployment in deployments.items():
        page = "/run" if name.endswith("-manual") else ""
        links[name] = f"{pages['prefect']}/deployments/deployment/{deployment}{page}"
    width = max(map(len, links))
    print(
        *(f"{name:<{width}}  {link}" for name, link in links.items()),
        "Ready. Ctrl-C stops it all.",
        sep="\n",
        flush=True,
    )


def _stop(children: Children) -> None:
    """The servers go last, so that runs that are cut short can still be closed in them."""
    children.stop("runner", _SECONDS_TO_CANCEL_RUNS)
    children.is_asked_to_stop = False
    if (home() / "up.json").exists() and markers.dead():
        with suppress(RlevalError, StoppedError):  # The next start will do it.
            children.finish("sweep")
    (home() / "up.json").unlink(missing_ok=True)
    children.stop_all(10)
