"""One MLflow run, and how figures, settings and datasets are laid out in it."""

import json
import math
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import mlflow.entities as entities
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from rleval.datasets import Dataset, parquet
from rleval.errors import InputError
from rleval.results import Row, Rows
from rleval.runtime import masking, notices
from rleval.runtime.home import home
from rleval.tracking import keys, store

Status = Literal["FINISHED", "FAILED", "KILLED"]

_LONGEST_VALUE = 6000
_MOST_PARAMS = 500
_DIAGNOSTICS = ("mean_weight", "max_weight", "weight_tail", "unsupported", "misfit")
PARENT = "mlflow.parentRunId"


@dataclass(frozen=True)
class Record:
    uri: str
    experiment_id: str
    run_id: str

    @classmethod
    def start(cls, experiment: str, name: str | None, tags: Mapping[str, str]) -> "Record":
        uri = store.tracking_uri()
        return cls._create(uri, store.open_experiment(experiment), name, tags)

    @classmethod
    def open(cls, run_id: str) -> "Record":
        try:
            run = store.existing_client().get_run(run_id)
        except MlflowException as error:
            raise InputError(
                f"There is no run {run_id!r} in {masking.masked(store.tracking_uri())}."
            ) from error
        return cls(store.tracking_uri(), run.info.experiment_id, run_id)

    @property
    def tags(self) -> dict[str, str]:
        return dict(self._client.get_run(self.run_id).data.tags)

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
        for run in client.search_runs([self.experiment_id], still_open):
            client.set_terminated(run.info.run_id, status)
        client.set_terminated(self.run_id, status)

    def tag(self, tags: Mapping[str, str]) -> None:
        cut = {name: masking.masked(value)[:_LONGEST_VALUE] for name, value in tags.items()}
        self._client.log_batch(self.run_id, tags=[entities.RunTag(*tag) for tag in cut.items()])

    def describe(self, markdown: str) -> None:
        self.tag({"mlflow.note.content": markdown})

    def params(self, settings: Mapping[str, Any]) -> None:
        """Nested settings get dotted keys. Long values are cut, so log the whole as a file too."""
        flat = {keys.shortened(name): value[:_LONGEST_VALUE] for name, value in _flattened(settings, "")}
        shallowest = sorted(flat.items(), key=lambda param: param[0].count("."))[:_MOST_PARAMS]
        self._client.log_batch(self.run_id, params=[entities.Param(*param) for param in shallowest])

    def figures(self, figures: Mapping[str, float], step: int | None) -> None:
        """Those that are not finite are left out: MLflow would store them as numbers, and sort by them."""
        now = int(time.time() * 1000)
        self._client.log_batch(
            self.run_id,
            metrics=[
                entities.Metric(keys.shortened(name), float(value), now, step or 0)
                for name, value in figures.items()
                if math.isfinite(value)
            ],
        )

    def flag_undefined(self, figures: Mapping[str, float]) -> None:
        undefined = {name: value for name, value in figures.items() if not math.isfinite(value)}
        self.tag({keys.shortened(f"undefined.{name}"): str(value) for name, value in undefined.items()})

    def text(self, name: str, content: str) -> None:
        self._client.log_text(self.run_id, content, name)

    def file(self, path: Path, folder: str | None = None) -> None:
        """A file, or a folder with all that it holds."""
        self._client.log_artifact(self.run_id, str(path), folder)

    def dataset(self, dataset: Dataset, path: Path, context: str) -> None:
        """As an input with its digest, and as the artifact `datasets/<the name of path>`."""
        self.file(path, "datasets")
        source = dataset.origin.source
        if not source or source.startswith(f"{home()}{os.sep}"):  # `rleval clean` removes what lies there.
            source = f"runs:/{self.run_id}/datasets/{path.name}"
        described = entities.Dataset(
            name=path.name,
            digest=parquet.saved_digest(dataset, path),
            source_type="local",
            source=json.dumps({"uri": source}),
            profile=json.dumps(
                {"episodes": len(dataset), "num_rows": dataset.steps, "fragments": dataset.fragments}
            ),
        )
        used_as = entities.InputTag("mlflow.data.context", context)
        self._client.log_inputs(self.run_id, [entities.DatasetInput(described, [used_as])])


def _flattened(value: Any, path: str) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping) and value:
        for name, part in value.items():
            yield from _flattened(part, f"{path}.{keys.key(name)}" if path else keys.key(name))
    else:
        yield path, value if isinstance(value, str) else json.dumps(value)


def metric_figures(group: str, rows: Rows) -> dict[str, float]:
    """`<group>/<metric>` with `_low` and `_high`; the other statistics as `<group>_n/<metric>` and so on."""
    kind, slash, below = group.partition("/")
    figures: dict[str, float] = {}
    for name, row in rows.items():
        key = keys.metric_key(name, rows)
        figures |= _with_ends(f"{group}/{key}", row, "mean")
        figures |= {
            f"{kind}_{each}{slash}{below}/{key}": row[each] for each in ("std", "min", "max", "n", "missing")
        }
    return figures


def _with_ends(name: str, row: Row, value: str = "value", ends: str = "") -> dict[str, float]:
    return {name: row[value], f"{name}_low": row[f"{ends}low"], f"{name}_high": row[f"{ends}high"]}


def estimate_figures(rows: Rows) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, row in sorted(rows.items(), key=lambda item: item[1]["steps"]):
        figures |= _with_ends(f"ope/{name}", row) | (
            _with_ends("ope/recommended", row) if row["recommended"] else {}
        )
        figures |= _with_ends(f"ope_difference/{name}", row, "difference", "difference_")
        figures[f"ope_trusted/{name}"] = row["trusted"]
        figures |= {f"ope_data/{each}": row[each] for each in ("ess", "episodes", "steps", "horizon")}
        figures |= {
            f"ope_diagnostics/{each}": row[each] for each in _DIAGNOSTICS if not math.isnan(row[each])
        }
    return figures


def estimated_metric_figures(rows: Rows) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, row in rows.items():
        key = keys.metric_key(name, rows)
        figures |= _with_ends(f"ope_metric/{key}", row) | {f"ope_metric_trusted/{key}": row["trusted"]}
    return figures


def custom_figures(numbers: Mapping[str, float]) -> dict[str, float]:
    for name, value in numbers.items():
        if not math.isfinite(value):
            notices.warn(f"The custom number {name!r} is {value}, so it is not logged as a metric.")
    return {"custom/" + "/".join(map(keys.key, name.split("/"))): value for name, value in numbers.items()}
