"""Joining several logs into one dataset. What one of them lacks or fails holds for the whole."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from rleval import spaces
from rleval.config.perturb import recorded_levels
from rleval.datasets import digests, recoding
from rleval.datasets.dataset import Dataset
from rleval.datasets.episode import Episode
from rleval.datasets.failures import Failure, of_probabilities
from rleval.datasets.fitting import fitted
from rleval.datasets.origin import Origin
from rleval.errors import InputError
from rleval.runtime import notices
from rleval.spaces import Space, trees
from rleval.spaces.categorical import Columns, NamedActions

Parts = Sequence[tuple[str, Dataset]]
"""Each with the name that messages give it."""


def joined(parts: Parts) -> Dataset:
    if len(parts) == 1:
        return parts[0][1]
    _require_same(parts, "the agents", lambda part: list(part.agents) or "of a single-agent env")
    _require_same(parts, "the seats", lambda part: part.origin.agents and part.origin.agents.model_dump())
    observation_space, action_space = _space(parts, "observation_space"), _space(parts, "action_space")
    same_codes = all(
        (part.observation_space, part.action_space) == (observation_space, action_space) for _, part in parts
    )
    columns = next(filter(None, (recoding.vector_columns(part) for _, part in parts)), ())
    parts = [(name, _fitted(name, part, columns, observation_space, action_space)) for name, part in parts]
    _require_same(parts, "observations of shape", lambda part: _shapes(part, "observations"))
    _require_same(parts, "actions of shape", lambda part: _shapes(part, "actions"))
    if observation_space is None:
        _require_same(parts, "the observation columns", _column_names)
    if action_space is None:
        _require_same(parts, "continuous actions in", _units)
    return Dataset(
        _once_each(parts),
        unfinished=[episode for _, part in parts for episode in part.unfinished],
        observation_space=observation_space,
        action_space=action_space,
        origin=_origin(parts, same_codes),
    )


def _space(parts: Parts, attribute: str) -> Space | None:
    known: list[tuple[str, Space]] = [
        (name, getattr(part, attribute)) for name, part in parts if getattr(part, attribute) is not None
    ]
    if not known:
        return None
    first, space = known[0]
    same = spaces.same_actions if attribute == "action_space" else spaces.same_layout
    for name, other in known[1:]:
        if isinstance(space, NamedActions) and isinstance(other, NamedActions):
            space = NamedActions(_union(space.names, other.names))
        elif (
            isinstance(space, Columns)
            and isinstance(other, Columns)
            and set(space.columns) == set(other.columns)
        ):
            more = other.columns
            space = Columns(
                {key: each and _union(each, more[key] or ()) for key, each in space.columns.items()}
            )
        elif not same(space, other):
            raise InputError(
                f"{first} and {name} cannot be joined: one has the {attribute.replace('_', ' ')} {space}, "
                f"and the other {other}."
            )
    return space


def _union(some: Sequence[Any], more: Sequence[Any]) -> list[Any]:
    return list(dict.fromkeys([*some, *more]))


def _column_names(part: Dataset) -> list[str] | None:
    return [name.removeprefix("obs_") for name in part.origin.observation_columns] or None


def _fitted(
    name: str,
    part: Dataset,
    columns: Sequence[str],
    observation_space: Space | None,
    action_space: Space | None,
) -> Dataset:
    if part.agents:
        return part
    try:
        return fitted(recoding.in_order(part, columns), observation_space, action_space)
    except InputError as error:
        raise InputError(f"{name} cannot be joined to the others. {error}") from error


def _shapes(part: Dataset, field: str) -> Any:
    episodes = (each for each in part.with_unfinished if each.has(field))
    return next((trees.row_shapes(getattr(each, field)) for each in episodes), None)


def _units(part: Dataset) -> str | None:
    if part.agents or not any((episode.actions.astype(float) % 1).any() for episode in part.with_unfinished):
        return None
    return "RLlib's units of [-1, 1]" if part.origin.rescales_actions else "the env's units"


def _require_same(parts: Parts, what: str, fact: Callable[[Dataset], Any]) -> None:
    known = [(name, found) for name, part in parts if (found := fact(part)) is not None]
    for name, found in known[1:]:
        if found != known[0][1]:
            raise InputError(
                f"{known[0][0]} and {name} cannot be joined: one has {what} {known[0][1]}, and the "
                f"other {found}."
            )


def _once_each(parts: Parts) -> list[Episode]:
    """An episode with a seed that is in two parts would narrow every interval, and add nothing.

    Within one part all count: the sub-envs of a vector env share a seed, and may play alike by chance.
    """
    kept: list[Episode] = []
    earlier, seeds, shared = Counter[str](), set[int | None](), 0
    parts_with = Counter(seed for _, part in parts for seed in {each.seed for each in part})
    for _, part in parts:
        own = Counter[str]()
        for each in part:
            if each.seed is not None and parts_with[each.seed] > 1:
                own[key := digests.of_episode(each)] += 1
                if own[key] <= earlier[key]:
                    continue
                shared += each.seed in seeds
            kept.append(each)
        earlier |= own
        seeds.update(each.seed for each in part)
    if repeated := sum(len(part) for _, part in parts) - len(kept):
        notices.warn(f"{repeated} episodes are in more than one of the joined logs, and count once.")
    if shared:
        notices.warn(
            f"{shared} of the joined episodes share a seed with another. They are not independent, so "
            "intervals may be too narrow."
        )
    return kept


def _origin(parts: Parts, same_codes: bool) -> Origin:
    origins = [part.origin for _, part in parts]

    def common(field: str) -> Any:
        values = [getattr(origin, field) for origin in origins]
        return values[0] if values.count(values[0]) == len(values) else None

    envs = [origin.env for origin in origins if origin.env]
    limits = sorted({origin.max_episode_steps for origin in origins if origin.max_episode_steps})
    if len(limits) > 1:
        notices.warn(
            f"The joined logs have different time limits, {limits}, so their returns differ in kind."
        )
    failures = [failure for origin in origins for failure in origin.failures]
    settings = [[*map(env.get, ("id", "kwargs", "wrappers")), recorded_levels(env)] for env in envs]
    if any(each != settings[0] for each in settings):
        detail = "The joined logs come from envs with different settings."
        failures.append(Failure("one_env", "all", detail))
    episodes = [(name, each) for name, part in parts for each in part.with_unfinished]
    lacking = [name for name, each in episodes if each.action_logp is None]
    if 0 < len(lacking) < len(episodes):
        notices.warn(
            f"{lacking[0]} has no action probabilities, so importance sampling cannot use the others'."
        )
    elif any(each.point_mass is None for _, each in episodes) and any(
        each.point_mass is not None and each.point_mass.any() for _, each in episodes
    ):
        detail = "Only some of the joined logs tell a continuous action's probability from its density."
        failures.append(of_probabilities(detail))
    if len({bool(origin.normalized_observations) for origin in origins}) > 1:
        detail = "Only some of the joined logs have normalized observations."
        failures.append(Failure("normalized_once", "all", detail))
    continuous = [part.origin for _, part in parts if _units(part)]
    preprocessed = any(each.preprocessed for each in continuous) or all(each.preprocessed for each in origins)
    rescales = continuous[0].rescales_actions if continuous else preprocessed
    named = {name for each in origins for name in (*each.pooled_agents, each.agent) if name is not None}
    return Origin(
        agent=next(iter(named)) if len(named) == 1 else None,
        pooled_agents=tuple(sorted(named)) if len(named) > 1 else (),
        format="+".join(dict.fromkeys(origin.format for origin in origins)),
        env=envs[0] if envs else None,
        max_episode_steps=min(limits, default=None),
        behaviour=common("behaviour") if len(limits) < 2 else None,
        seed=common("seed"),
        agents=common("agents"),
        env_made=common("env_made"),
        luck="repeated" if any(each.luck == "repeated" for each in origins) else common("luck") or "seeded",
        final_infos=all(origin.final_infos for origin in origins),
        final_observations=all(origin.final_observations for origin in origins),
        bare_done=any(origin.bare_done for origin in origins),
        preprocessed=preprocessed,
        normalize_actions=common("normalize_actions") if rescales == preprocessed else rescales,
        normalized_observations=common("normalized_observations"),
        observation_columns=next(
            (each.observation_columns for each in origins if each.observation_columns), ()
        ),
        stated_categories=(same_codes and common("stated_categories")) or (),
        failures=tuple(dict.fromkeys(failures)),
    )
