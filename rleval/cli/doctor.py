"""`rleval doctor`"""

import functools
import glob
import logging
import os
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from rich.filesize import decimal

from rleval.config import Config, ExecutionConfig, NotifyConfig, PolicyConfig
from rleval.config.loading import load_audience, load_config
from rleval.config.policy import is_registered
from rleval.config.suite_paths import as_wildcards
from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import masking, messages, patience, remote, stores, urls
from rleval.runtime.home import home, prefect_home, use_prefect_profile

T = TypeVar("T")

_IMPATIENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "PREFECT_CLIENT_MAX_RETRIES": "1",
}
_LONGEST = 600
_MLFLOW = "Check MLFLOW_TRACKING_URI and, for a login, MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
_RIGHTS = "This login needs permission to create, or else to edit, the {} of the config's name."
_ARTIFACTS = "Whoever writes them, the server or this machine, needs the store's credentials and its library."
_PREFECT = "Check PREFECT_API_URL and, for a login, PREFECT_API_AUTH_STRING or PREFECT_API_KEY."


class Doctor:
    """Prints a line for each trial. One that fails leaves out only those that depend on it."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._failures = seconds, 0

    def examine(self, path: Path | None, overrides: list[str], pools: list[str], *, send: bool) -> int:
        os.environ.update(_IMPATIENT)
        use_prefect_profile()
        has_home = self._try("home", _home, "Set RLEVAL_HOME to a folder that this user may write to.")
        config = (
            self._try("config", lambda: load_config(path, overrides), said=lambda _: str(path))
            if path
            else None
        )
        if has_home:
            self._mlflow(config)
            self._prefect(path, config, pools)
        for key, source in _sources(config) if config else ():
            self._try(key, functools.partial(_source, source))
        with suppress(InputError):  # It has been reported under `config`.
            for place, recipient in enumerate(load_audience(path, overrides).notify if path else ()):
                self._try(f"notify.{place}", functools.partial(_notice, recipient, send=send))
        if config and config.execution.backend == "ray":
            advice = "Check `execution.address`, and that the cluster runs this version of Ray."
            self._try("Ray", lambda: _ray(config.execution), advice)
        print(f"\n{self._failures} to mend." if self._failures else "\nNothing to mend.")
        return int(self._failures > 0)

    def _mlflow(self, config: Config | None) -> None:
        from rleval.tracking import store, trials

        logging.getLogger("mlflow").setLevel(logging.CRITICAL)
        name, uri = config.name if config else None, store.tracking_uri()
        if not (store.exists() or os.environ.get("MLFLOW_DEFAULT_ARTIFACT_ROOT")):
            self._show(
                "note", "MLflow", f"the first run will create {uri}. For a server, set MLFLOW_TRACKING_URI."
            )
        elif self._try("MLflow", lambda: f"{urls.shown(uri)}: {trials.read(name)}", _MLFLOW):
            if self._try("MLflow runs", lambda: trials.write(name), _RIGHTS.format("experiment")):
                self._try("MLflow artifacts", lambda: trials.artifacts(name), _ARTIFACTS)
            if config is None or (config.gate and config.suite is None):
                advice = _RIGHTS.format("registered model")
                self._try("MLflow registry", lambda: trials.models(name), advice, trials.UncertainError)

    def _prefect(self, path: Path | None, config: Config | None, pools: list[str]) -> None:
        os.environ["PREFECT_HOME"] = str(prefect_home())
        from rleval.serving import trials

        if not (url := trials.address()):
            words = "no server is named, so `rleval run` and `rleval up` start their own."
            self._show("FAIL" if pools else "note", "Prefect", f"{words} For a team's, set PREFECT_API_URL.")
            return
        if not self._try(
            "Prefect", lambda: f"{urls.shown(url)}: {trials.server()}", f"{urls.shown(url)}: {_PREFECT}"
        ):
            return
        found = []
        if path:
            found = (
                self._try("deployments", lambda: trials.deployments(path), _PREFECT, said=trials.names) or []
            )
        for name in dict.fromkeys([*pools, *filter(None, (each.work_pool_name for each in found))]):
            self._try(f"work pool {name}", functools.partial(trials.pool, name))
        if found and config and config.trigger:
            self._try("trigger", lambda: trials.trigger(config.name, found))

    def _try(
        self,
        what: str,
        trial: Callable[[], T],
        advice: str = "",
        *doubts: type[Exception],
        said: Callable[[T], str] = str,
    ) -> T | None:
        try:
            found = patience.within(self._seconds, trial)
        except doubts as doubt:
            self._show("note", what, str(doubt))
        except (Exception, SystemExit) as error:
            words = masking.masked(explain(error))
            if not isinstance(error, InputError):  # Those say what to mend.
                words = f"{' '.join(words.split())[:_LONGEST]}\n{advice}"
            self._show("FAIL", what, words)
        else:
            self._show("ok", what, said(found))
            return found
        return None

    def _show(self, state: str, what: str, words: str) -> None:
        self._failures += state == "FAIL"
        print(masking.masked(f"{state:<5}{what}: {words.strip()}").replace("\n", "\n     "), flush=True)


def _home() -> str:
    home().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=home()) as file:
        file.write(b"trial")
    return f"{home()} has {decimal(shutil.disk_usage(home()).free)} free"


def _sources(config: Config) -> Iterator[tuple[str, str]]:
    """Each policy and log that is not on this machine, by its setting."""
    policies: dict[str, PolicyConfig] = {f"policies.{n}": each for n, each in enumerate(config.policies)}
    policies |= {
        f"agents.opponents.{n}": each
        for n, each in enumerate(config.agents.opponents if config.agents else ())
    }
    policies |= {"collect.policy": config.collect.policy} if config.collect else {}
    named = [
        (key, source)
        for key, policy in policies.items()
        for each in (policy.agents or {"": policy}).values()
        for source in (each.source, each.normalization)
    ]
    for key, stage in (("train.dataset", config.train), ("ope.dataset", config.ope)):
        paths = stage.dataset.path if stage and stage.dataset else []
        named += [(key, each) for each in (paths if isinstance(paths, list) else [paths])]
    return ((key, str(source)) for key, source in named if urls.is_url(source) or remote.scheme_of(source))


def _source(source: str) -> str:
    """A right to list is not a right to read, so the start of one file is fetched."""
    with tempfile.TemporaryDirectory() as scratch:
        if remote.scheme_of(source):
            remote.downloader(source)(source, *[Path(scratch) / "copy"] * is_registered(source))
            return f"downloaded {source}"
        store = stores.Store(as_wildcards(source))
        found = [each for match in store.matching()[-1:] for each in store.held_in(match) if each.size != 0]
        if not found and not glob.has_magic(store.path):
            raise InputError(f"{store.shown} does not exist, or is empty.")
        if not found:
            return f"listed {store.shown}, which matches nothing yet"
        store.download(found[0], Path(scratch) / "start", most=1)
        return f"listed {store.shown}, and read from {store.url_of(found[0].name)}"


def _notice(recipient: NotifyConfig, *, send: bool) -> str:
    service = messages.service_of(url := recipient.address())
    if not send:
        return f"Apprise takes it for {service}. To try it, add --send"
    try:
        messages.send(
            url, "rleval doctor", f"A trial. Notices will come here for: {', '.join(recipient.when)}."
        )
    except RlevalError as error:
        raise InputError(f"{error} To see why, run: apprise -vv -b trial URL") from None
    return f"sent a trial to {service}"


def _ray(execution: ExecutionConfig) -> str:
    if execution.address is None:
        return "it is installed, and each night starts its own on this machine"
    from rleval.workers import cluster

    where = urlsplit(execution.address if "://" in execution.address else f"//{execution.address}")
    if where.port:  # Ray itself would go on trying a closed port for minutes.
        socket.create_connection((where.hostname, where.port)).close()
    with cluster.joined(execution, cluster.directly):
        return f"joined {execution.address}"
