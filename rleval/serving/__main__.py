"""The processes of `rleval up`. Each function is one, and imports only what it needs, to save memory."""

import json
import os
import pickle
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from rleval.errors import InputError
from rleval.runtime import processes
from rleval.serving.guard import LOGIN, Guard

_POLL_SECONDS = 3


def check(handover: str, *configs: str) -> None:
    from rleval.serving import deployments

    try:
        Path(handover).write_bytes(pickle.dumps(deployments.build(configs)))
    except InputError as error:
        print(error, file=sys.stderr)
        sys.exit(2)


def prefect(host: str, port: str) -> None:
    from prefect.server.api.server import create_app

    # Prefect checks the login itself.
    _serve(Guard(create_app(final=True), any_host=LOGIN in os.environ), host, port)


def mlflow(host: str, port: str) -> None:
    from rleval.tracking.server import create_app

    _serve(Guard(create_app(), any_host=LOGIN in os.environ, login=os.environ.get(LOGIN)), host, port)


def _serve(app: Any, host: str, port: str) -> None:
    import uvicorn

    uvicorn.run(app, host=host, port=int(port), log_level="warning", timeout_graceful_shutdown=3)


def sweep() -> None:
    from rleval.tasks import liveness

    liveness.sweep()


def install(handover: str, ids: str) -> None:
    from rleval.serving import deployments

    sweep()
    made = pickle.loads(Path(handover).read_bytes())
    deployments.remove_unwanted_looks(made)
    found = {
        "pages": {"prefect": deployments.ui_address()},
        "deployments": {each.name: deployments.install(each) for each in made},
        "experiments": _experiments(list(dict.fromkeys(each.tags[0] for each in made))),
    }
    Path(ids).write_text(json.dumps(found), encoding="utf-8")


def _experiments(names: list[str]) -> dict[str, str]:
    """Each config's, made now so that its address works at once. With no config, the one last used."""
    from rleval.tracking import history, store

    if not names:
        latest = history.latest_experiment()
        return {"": latest} if latest else {}
    found = {}
    for name in names:
        with suppress(InputError):  # It has been deleted, and each of its runs will say so.
            found[name] = store.open_experiment(name)
    return found


def runner(handover: str, ready: str) -> None:
    import asyncio

    from prefect.runner import Runner

    from rleval.serving import deployments

    serving: Any = Runner(name="rleval", pause_on_shutdown=False, query_seconds=_POLL_SECONDS)
    served = {serving.add_deployment(each): each for each in pickle.loads(Path(handover).read_bytes())}

    def keep_from_overlapping() -> None:
        while True:
            time.sleep(_POLL_SECONDS)
            deployments.cancel_overlapping(served)

    threading.Thread(target=keep_from_overlapping, daemon=True).start()
    Path(ready).touch()
    asyncio.run(serving.start())


if __name__ == "__main__":
    parent, role, *arguments = sys.argv[1:]
    processes.end_with(int(parent))
    roles: dict[str, Any] = {each.__name__: each for each in (check, prefect, mlflow, sweep, install, runner)}
    roles[role](*arguments)
