"""The units of noise, and whether an env can be perturbed as asked. No policy and no seed has a say."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from itertools import count, islice
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Dict, Tuple
from gymnasium.wrappers import TransformObservation

from rleval import spaces
from rleval.envs import interface
from rleval.envs.games import Game, apart
from rleval.envs.layers import Env
from rleval.envs.masks import MaskReader, flat_mask, random_action
from rleval.errors import InputError, RlevalError, explain
from rleval.runtime import notices
from rleval.spaces import Space
from rleval.spaces.trees import Array, Tree
from rleval.usercode.own_code import raised_at

MASK = "action_mask"
STEPS, EPISODE_STEPS = 2000, 100
"""The observations that a spread is measured on, and the most that one episode gives."""
_STEPS_PROBED, _NAMES_SHOWN = 20, 8
_OF_OBSERVATIONS = ("observation_noise", "observation_delay", "observation_dropout")
_MAKING_STALE = ("action_delay", "sticky_actions")
_MOVE_INSIDE = "To perturb the env with its wrappers, apply them in a function, and name that as `id`."

Place = tuple[str | int, ...]
"""The keys that lead to one array of an observation."""


class Spreads(NamedTuple):
    """The standard deviation of each feature. None for whatever gets no noise."""

    observation: Tree
    action: Tree


def calibrate(
    levels: Mapping[str, float],
    bare: Callable[[], Env],
    wrapped: Callable[..., Env] | None,
    *,
    obeys_masks: bool,
) -> Spreads:
    """`bare` makes the env without its `wrappers`. `wrapped` adds them, around any wrapper that it gets."""
    observation = action = None
    if "action_noise" in levels or "observation_noise" in levels:
        with closing(bare()) as env:
            if "action_noise" in levels:
                action = _of_actions(env.action_space)
            if "observation_noise" in levels:
                seen = random_play(env, obeys_masks=obeys_masks)
                observation = _of_observations(env.observation_space, seen)
    if wrapped and (names := [name for name in _OF_OBSERVATIONS if name in levels]) and _bypass(wrapped):
        raise InputError(
            f"perturb.{names[0]} would do nothing, since `wrappers` make their own observations and ignore "
            f"the env's. {_MOVE_INSIDE}"
        )
    names = [name for name in _MAKING_STALE if name in levels]
    if wrapped and names and obeys_masks and _has_mask(wrapped) and not _has_mask(bare):
        raise InputError(
            f"perturb.{names[0]} could take a forbidden action, since the action mask comes from `wrappers`, "
            f"and the perturbation lies beneath them. {_MOVE_INSIDE}"
        )
    return Spreads(observation, action)


def calibrate_agents(levels: Mapping[str, float], game: Game) -> dict[str, Spreads]:
    """Noise goes to the agents whose spaces can take it, and is refused if none's can."""

    def observed(name: str) -> Tree:
        moves = islice(_random_moves(game), STEPS * len(game.ids))
        return _of_observations(game.observation_space[name], (seen for who, seen in moves if who == name))

    measures: dict[str, Callable[[str], Tree]] = {
        "observation_noise": observed,
        "action_noise": lambda name: _of_actions(game.action_space[name]),
    }
    found: dict[str, dict[str, Tree]] = {level: {} for level in measures}
    for level in (level for level in measures if level in levels):
        refusals = {}
        for name in game.ids:
            try:
                found[level][name] = measures[level](name)
            except InputError as error:
                refusals[name] = error
        if not found[level]:
            raise next(iter(refusals.values()))
        for name, refusal in refusals.items():
            notices.warn(f"The agent {name!r} is spared. {refusal}")
    return {name: Spreads(*(each.get(name) for each in found.values())) for name in game.ids}


def _of_actions(space: Space) -> Array:
    if not _is_continuous(space):
        raise InputError(
            f"perturb.action_noise needs continuous actions, and the env's are {space}. For discrete ones, "
            "use `sticky_actions`, or `epsilon` for random actions."
        )
    assert isinstance(space, Box)
    if not space.is_bounded():
        raise InputError(
            f"perturb.action_noise is measured by the bounds of the actions, and {space} lacks some."
        )
    return np.asarray((space.high.astype(float) - space.low) / sqrt(12))


def _of_observations(space: Space, observations: Iterator[Any]) -> Tree:
    parts = dict(_parts(space))
    tallies = {at: _Tally() for at, part in parts.items() if _is_continuous(part) or _is_image(part)}
    if not tallies:
        raise InputError(
            f"perturb.observation_noise needs continuous features or images, and the env's observations are "
            f"{space}. For discrete ones, use `observation_dropout` or `observation_delay`."
        )
    try:
        for observation in islice(observations, STEPS):
            for at, tally in tallies.items():
                tally.add(_part_at(observation, at))
    except Exception as error:
        raise (InputError if isinstance(error, InputError) else RlevalError)(
            "perturb.observation_noise: the env failed under the random actions that measure its spread: "
            f"{explain(error)}{raised_at(error)}"
        ) from error
    found = {at: tally.spread(pooled=_is_image(parts[at])) for at, tally in tallies.items()}
    if not any(each.any() for each in found.values()):
        raise InputError(
            "perturb.observation_noise would do nothing. It is in units of each feature's spread, and no "
            f"feature changed in {STEPS:,} steps of random actions."
        )
    spared = [f"{_name(at)} is discrete" for at in parts if at not in found] + [
        f"{_name((*at, *index.tolist()))} is constant"
        for at, each in found.items()
        for index in np.argwhere(each == 0)
    ]
    if spared:
        more = f", and {len(spared) - _NAMES_SHOWN} more" if spared[_NAMES_SHOWN:] else ""
        notices.warn(
            "perturb.observation_noise spares the features that have no spread under random actions: "
            f"{', '.join(spared[:_NAMES_SHOWN])}{more}."
        )
    return _as_tree(space, found)


class _Tally:
    """Sums of the distances from the first finite value, so that a constant has a spread of exactly 0."""

    first: Any = np.nan
    count: Any = 0
    total: Any = 0.0
    squares: Any = 0.0

    def add(self, part: Any) -> None:
        values = np.asarray(part, float)
        is_finite = np.isfinite(values)
        self.first = np.where(np.isfinite(self.first) | ~is_finite, self.first, values)
        distance = np.where(is_finite, values - self.first, 0.0)
        self.count += is_finite
        self.total += distance
        self.squares += distance**2

    def spread(self, *, pooled: bool) -> Array:
        """Pooled, it is that of all values together."""
        mean = self.total / np.maximum(self.count, 1)
        variance = np.maximum(self.squares / np.maximum(self.count, 1) - mean**2, 0)
        return np.asarray(np.sqrt(variance.mean() + np.var(self.first + mean) if pooled else variance))


def random_play(env: Env, *, obeys_masks: bool) -> Iterator[Any]:
    """The observations of uniformly random actions, from the reset seeds 0, 1, 2, ..."""
    if isinstance(env, Game):
        yield from _random_moves(env)
        return
    actions, read_mask = copy.deepcopy(env.action_space), MaskReader(env)
    actions.seed(2**31)  # No episode's seed, or the env would draw the same numbers.
    for seed in count():
        observation, info = interface.reset(env, seed)
        yield observation
        for _ in range(EPISODE_STEPS - 1):
            mask = read_mask(lambda seen=observation: seen, info or {}) if obeys_masks else None  # type: ignore[misc]
            interface.require_five_values(returned := env.step(random_action(mask, actions)))
            observation, _, terminated, truncated, info = returned
            yield observation
            if terminated or truncated:
                break


def _random_moves(game: Game) -> Iterator[tuple[str, Any]]:
    """The same for several agents: who is to move, and what it sees."""
    env, actions = game.env, copy.deepcopy(game.action_space)
    actions.seed(2**31)
    for seed in count():
        (observations, infos), moves = game.reset(seed=seed), {}
        for _ in range(EPISODE_STEPS * (len(game.ids) if game.has_turns else 1)):
            if game.has_turns and env.agents:
                observation, _, terminated, truncated, info = env.last()
                if terminated or truncated:
                    env.step(None)
                    continue
                observations, infos = {env.agent_selection: observation}, {env.agent_selection: info}
            if not (movers := [key for key in env.agents if key in observations]):
                break
            moves = {}
            for key in movers:
                sees_dicts = isinstance(game.observation_space[name := str(key)], Dict)
                seen, mask = apart(observations[key], infos.get(key) or {}, sees_dicts=sees_dicts)
                yield name, seen
                mask = flat_mask(mask) if game.obeys_masks and mask is not None else None
                moves[key] = random_action(mask, actions[name])
            if game.has_turns:
                env.step(*moves.values())
            else:
                observations, *_, infos = env.step(moves)
        if not moves:
            raise RlevalError("the env has no agent that can act")


def _bypass(wrapped: Callable[..., Env]) -> bool:
    """Whether the wrappers show the same when the env's observations are replaced with random ones."""

    def scrambled(env: Env) -> Env:
        space = copy.deepcopy(env.observation_space)
        space.seed(2**31)
        return TransformObservation(env, lambda _: space.sample(), None)

    def shown(beneath: Callable[[Env], Env] | None) -> list[bytes]:
        with closing(wrapped(beneath)) as env:
            encode = spaces.Codec(env.observation_space).encode
            return list(map(encode, islice(random_play(env, obeys_masks=True), _STEPS_PROBED)))

    try:
        return shown(None) == shown(scrambled)
    except Exception:  # They have read what they were given, or playing will say what is wrong.
        return False


def _has_mask(make: Callable[[], Env]) -> bool:
    with closing(make()) as env:
        observation, info = interface.reset(env, 0)
        return MaskReader(env)(lambda: observation, info or {}) is not None


def _is_continuous(space: Space) -> bool:
    return isinstance(space, Box) and np.issubdtype(space.dtype, np.floating)


def _is_image(space: Space) -> bool:
    return isinstance(space, Box) and space.dtype == np.uint8 and len(space.shape) >= 2


def _parts(space: Space, at: Place = ()) -> Iterator[tuple[Place, Space]]:
    """All but the action mask."""
    if not isinstance(space, Dict | Tuple):
        yield at, space
        return
    for key, part in space.items() if isinstance(space, Dict) else enumerate(space):
        if (*at, key) != (MASK,):
            yield from _parts(part, (*at, key))


def _part_at(observation: Any, at: Place) -> Any:
    return _part_at(observation[at[0]], at[1:]) if at else observation


def _as_tree(space: Space, found: Mapping[Place, Array], at: Place = ()) -> Tree:
    if isinstance(space, Dict):
        return {key: _as_tree(part, found, (*at, key)) for key, part in space.items()}
    if isinstance(space, Tuple):
        return tuple(_as_tree(part, found, (*at, place)) for place, part in enumerate(space))
    return found.get(at)


def _name(at: Place) -> str:
    return "obs" + "".join(f"[{key!r}]" for key in at)
