"""Which checkpoints have been seen and judged, kept where deleting runs does not reach.

The marks are the tags of a logged model that has no files. Tags of the experiment would be read whole
with every new run, and be shown on its page. Each mark names its night, so no two nights write the same tag.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from mlflow.entities import LoggedModel

from rleval.tracking import store

NAME = "rleval-judged"
JUDGED, FORGOTTEN = "judged", "forgotten"
_PREFIX = "rleval.mark."
_TAGS_AT_ONCE = 500
_ABOUT = "rleval remembers here which checkpoints it has judged. This is no model. Do not delete it."


@dataclass(frozen=True)
class Mark:
    subject: str
    """A checkpoint's digest, or the fingerprint of a question that the gate answered."""
    night: str
    """The run that made the mark."""
    state: str
    """How far the checkpoint got, `JUDGED` for a question, or `FORGOTTEN`."""
    checkpoint: str
    """Its name."""

    @property
    def key(self) -> str:
        return f"{_PREFIX}{self.subject}.{self.night}"


def read(experiment_id: str) -> list[Mark]:
    """Nights that start together may each have made a model, so all are read."""
    found: dict[str, Mark] = {}
    for model in _models(experiment_id):
        for key, value in model.tags.items():
            if key.startswith(_PREFIX) and not (key in found and found[key].state == FORGOTTEN):
                subject, _, night = key.removeprefix(_PREFIX).rpartition(".")
                state, _, checkpoint = value.partition(" ")
                found[key] = Mark(subject, night, state, checkpoint)
    return list(found.values())


def write(experiment_id: str, marks: Iterable[Mark]) -> None:
    if not (tags := [(each.key, f"{each.state} {each.checkpoint}") for each in marks]):
        return
    client, model = store.client(), next(iter(_models(experiment_id)), None)
    if model is None:
        about = {"mlflow.note.content": _ABOUT, "rleval.marks_version": "1"}
        model = client.create_logged_model(experiment_id, NAME, tags=about)
        client.finalize_logged_model(model.model_id, "READY")
    for start in range(0, len(tags), _TAGS_AT_ONCE):
        batch = dict(tags[start : start + _TAGS_AT_ONCE])
        store.despite_a_twin(client.set_logged_model_tags, model.model_id, batch)


def forget(experiment_id: str, marks: Iterable[Mark]) -> None:
    """A mark that was simply removed would be taken over from its run again."""
    write(experiment_id, [replace(each, state=FORGOTTEN) for each in marks])


def _models(experiment_id: str) -> list[LoggedModel]:
    return list(store.every(store.client().search_logged_models, [experiment_id], f"name = '{NAME}'"))
