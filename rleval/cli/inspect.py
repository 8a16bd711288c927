"""`rleval inspect`"""

import json
from pathlib import Path
from typing import Any

from rleval import references, trees
from rleval.cli import terminal
from rleval.datasets import Dataset, read_dataset
from rleval.metrics import measure
from rleval.report.tables import summary_table
from rleval.results import jsonable, rows_of


def show_dataset(path: str, format: str, policy_id: str | None, as_json: bool) -> None:
    if references.is_reference(format):
        references.look_in([Path.cwd()])
    with terminal.output_reserved():
        dataset = read_dataset(path, format=format, policy_id=policy_id)
    facts = _facts(dataset)
    metrics = rows_of(measure(dataset).summary.drop("discounted_return"))
    if as_json:
        print(json.dumps(jsonable(facts | {"metrics": metrics}), indent=1))
        return
    for name, value in facts.items():
        if isinstance(value, dict):
            value = [f"{key} {part}" for key, part in value.items() if part not in (None, {}, [])]
        text = (
            ", ".join(value) or "none" if isinstance(value, list) else "unknown" if value is None else value
        )
        print(f"{name.replace('_', ' '):<21}{text}")
    print()
    terminal.show(summary_table("Complete episodes, with 95% intervals", metrics))


def _facts(dataset: Dataset) -> dict[str, Any]:
    origin, episodes = dataset.origin, dataset.with_unfinished

    def form(space: object, field: str) -> str | None:
        if space is not None or not episodes:
            return None if space is None else str(space)
        return str(
            trees.apply(lambda array: f"{array.dtype}{list(array.shape[1:])}", getattr(episodes[0], field))
        )

    return {
        "format": origin.format,
        "episodes": len(dataset),
        "steps": dataset.steps,
        "terminated": sum(episode.terminated for episode in dataset),
        "truncated": sum(episode.truncated for episode in dataset),
        "fragments": dataset.fragments,
        "fragment_steps": sum(map(len, dataset.unfinished)),
        "observations": form(dataset.observation_space, "observations"),
        "actions": form(dataset.action_space, "actions"),
        "action_probabilities": all(episode.action_logp is not None for episode in episodes),
        "info_keys": dataset.info_keys,
        "final_infos": origin.final_infos,
        "env": origin.env,
        "max_episode_steps": origin.max_episode_steps,
        "behaviour": origin.behaviour and origin.behaviour.model_dump(),
        "seed": origin.seed,
        "digest": dataset.digest,
    }
