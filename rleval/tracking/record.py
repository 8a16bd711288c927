"""One MLflow run, and how figures, settings and datasets are written to it."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import mlflow.entities as entities
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from rleval.errors import InputError
from rleval.runtime import keys, masking
from rleval.runtime.home import home
from rleval.stages.storing import StoredDataset
from rleval.tracking import store

Status = Literal["FINISHED", "FAILED", "KILLED"]

_LONGEST_VALUE = 6000
_MOST_PARAMS = 500
_NO_RUN = {
    "RESOURCE_DOES_NOT_EXIST": "",
    "INVALID_PARAMETER_VALUE": "",
    "PERMISSION_DENIED": " that this login may read",
}
PARENT = "mlflow.parentRunId"


@dataclass(frozen=True)
class Record:
    uri: str
    experiment_id: str
    run_id: str
    _logged: dict[tuple[str, int], float] = field(default_factory=dict, compare=False, repr=False)
    """MLflow would keep a figure that is logged twice as two points."""

    @classmethod
    def start(cls, experiment: str, name: str | None, tags: Mapping[str, str]) -> "Record":
        uri = store.tracking_uri()
        return cls._create(uri, store.open_experiment(experiment), name, tags)

    @classmethod
    def open(cls, run_id: str) -> "Record":
        try:
            run = store.existing_client().get_run(run_id)
        except MlflowException as error:
            if error.error_code not in _NO_RUN:
                raise
            where = masking.masked(store.tracking_uri())
            raise InputError(f"There is no run {run_id!r} in {where}{_NO_RUN[error.error_code]}.") from error
        return cls(store.tracking_uri(), run.info.experiment_id, run_id)

    @property
    def tags(self) -> dict[str, str]:
        return dict(self._client.get_run(self.run_id).data.tags)

    def artifacts(self, folder: str) -> list[str]:
        return [Path(each.path).name for each in self._client.list_artifacts(self.run_id, folder)]

    def download(self, artifact: str, folder: Path) -> Path:
        try:
            return Path(self._client.download_artifacts(self.run_id, artifact, str(folder)))
        except (MlflowException, OSError) as error:
            raise InputError(f"Run {self.run_id} has no artifact {artifact!r}.") from error

    def child(self, name: str, tags: Mapping[str, str]) -> "Record":
        return self._create(self.uri, self.experiment_id, name, {**tags, PARENT: self.run_id})

    @classmethod
    def _create(cls, uri: str, experiment_id: str, name: str | None, tags: Mapping[str, str]) -> "Record":
        run = store.client(uri).create_run(
            experiment_id, tags=dict(tags), run_name=name and keys.shortened(name)
        )
        return cls(uri, experiment_id, run.info.run_id)

    @property
    def url(self) -> str:
        return store.run_url(self.uri, self.experiment_id, self.run_id)

    def artifact_url(self, name: str) -> str:
        return self.url.replace("?workflowType", f"/artifacts/{name}?workflowType")

    @property
    def _client(self) -> MlflowClient:
        return store.client(self.uri)

    def end(self, status: Status) -> None:
        """Children that are still open end in the same way."""
        client = self._client
        still_open = f"tags.`{PARENT}` = '{self.run_id}' and attributes.status = 'RUNNING'"
        for run in list(store.every(client.search_runs, [self.experiment_id], still_open)):
            client.set_terminated(run.info.run_id, status)
        client.set_terminated(self.run_id, status)

    def tag(self, tags: Mapping[str, str | None]) -> None:
        """Empty ones are left out."""
        cut = {name: masking.masked(value)[:_LONGEST_VALUE] for name, value in tags.items() if value}
        if cut:
            self._client.log_batch(self.run_id, tags=[entities.RunTag(*tag) for tag in cut.items()])

    def describe(self, markdown: str) -> None:
        self.tag({"mlflow.note.content": markdown})

    def params(self, settings: Mapping[str, Any]) -> None:
        """Nested settings get dotted keys. Long values are cut, so log the whole as a file too."""
        flat = {keys.shortened(name): value[:_LONGEST_VALUE] for name, value in _flattened(settings, "")}
        shallowest = sorted(flat.items(), key=lambda param: param[0].count("."))[:_MOST_PARAMS]
        self._client.log_batch(self.run_id, params=[entities.Param(*param) for param in shallowest])

    def figures(self, figures: Mapping[str, float], step: int | None = None) -> None:
        """Those that are not finite are left out: MLflow would store them as numbers, and sort by them."""
        points = {(name, step or 0): float(value) for name, value in figures.items() if math.isfinite(value)}
        now = int(time.time() * 1000)
        metrics = [
            entities.Metric(keys.shortened(name), value, now, at)
            for (name, at), value in points.items()
            if self._logged.get((name, at)) != value
        ]
        if metrics:
            self._client.log_batch(self.run_id, metrics=metrics)
        self._logged.update(points)

    def flag_undefined(self, figures: Mapping[str, float]) -> None:
        undefined = {name: value for name, value in figures.items() if not math.isfinite(value)}
        self.tag({keys.shortened(f"undefined.{name}"): str(value) for name, value in undefined.items()})

    def text(self, name: str, content: str) -> None:
        self._client.log_text(self.run_id, content, name)

    def file(self, path: Path, folder: str | None = None) -> None:
        """A file, or a folder with all that it holds."""
        self._client.log_artifact(self.run_id, str(path), folder)

    def dataset(self, stored: StoredDataset, context: str) -> None:
        """As an input with its digest, and as the artifact `datasets/<the name of its folder>`."""
        self.file(stored.path, "datasets")
        source = stored.source
        if not source or source.startswith(f"{home()}{os.sep}"):  # `rleval clean` removes what lies there.
            source = f"runs:/{self.run_id}/datasets/{stored.path.name}"
        size = {"episodes": stored.episodes, "num_rows": stored.steps, "fragments": stored.fragments}
        described = entities.Dataset(
            stored.path.name, stored.digest, "local", json.dumps({"uri": source}), profile=json.dumps(size)
        )
        inputs = [entities.DatasetInput(described, [entities.InputTag("mlflow.data.context", context)])]
        store.despite_a_twin(self._client.log_inputs, self.run_id, inputs)


def _flattened(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and value:
        for name, part in value.items():
            yield from _flattened(part, f"{path}.{keys.key(name)}" if path else keys.key(name))
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)
