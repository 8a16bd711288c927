"""Making envs, and seeing through their wrappers: the own reward, the time limit, the action mask."""

import copy
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from gymnasium.wrappers import OrderEnforcing, TimeLimit

from rleval.config.env import EnvConfig, find_env, native_problems
from rleval.config.fields import keywords_of, plain
from rleval.envs.batched import WHOLE_SCORES, Batched, not_own_returns
from rleval.envs.box2d import renew_world_at_resets
from rleval.envs.calibration import Spreads, calibrate, calibrate_agents
from rleval.envs.games import Game, is_game
from rleval.envs.interface import ORDER, require_env
from rleval.envs.layers import Env, added_wrappers, layers_of, measured_limit, stated_limit
from rleval.envs.lives import as_whole_games
from rleval.envs.perturbed import Faults, Perturbed
from rleval.errors import InputError, RlevalError, brief, explain
from rleval.spaces import Space
from rleval.usercode import references
from rleval.usercode.own_code import raised_at

if TYPE_CHECKING:
    VectorEnv = gymnasium.vector.VectorEnv[Any, Any, Any]
else:  # Older Gymnasium takes other type arguments.
    VectorEnv = gymnasium.vector.VectorEnv

DEFAULT_CAP = 10_000
"""Where an episode is cut when neither the env nor the config has a time limit."""


@dataclass(frozen=True)
class EnvFacts:
    observation_space: Space
    action_space: Space
    time_limit: int | None
    made: dict[str, Any] | None = None
    agents: tuple[str, ...] = ()
    """Those of a PettingZoo env. Its spaces are Dicts by agent."""

    def for_log_of(self, agent: str | None) -> "EnvFacts":
        """What holds for one agent's log. The time limit does not, as it counts the moves of all."""
        if not self.agents:
            return self
        if agent not in self.agents:
            whose = "does not say whose it is" if agent is None else f"is that of {agent!r}"
            raise InputError(
                f"env: it has the agents {', '.join(self.agents)}, but the log {whose}. Leave `env` out, or "
                "name the log's agents as the env does."
            )
        observed, acted = (cast(Any, each)[agent] for each in (self.observation_space, self.action_space))
        return EnvFacts(observed, acted, None, self.made)


class EnvMaker:
    """Makes the env of a config. Names are looked up at once, so a worker needs no registry of its own."""

    def __init__(self, config: EnvConfig, *, whole_games: bool = True) -> None:
        self._whole_games = whole_games
        self.name = references.name_of(config.id)
        self.obeys_masks, self.is_native = config.action_masks, config.vectorized == "native"
        if problems := native_problems(dict(config)):  # Merging overrides does not check their sum.
            raise InputError(" ".join(f"env.vectorized: {problem}" for problem in problems))
        self._maker, self._kwargs, self._limit = find_env(config.id), config.kwargs, config.max_episode_steps
        self._wrappers = [(references.resolve(wrapper.id), wrapper.kwargs) for wrapper in config.wrappers]
        self._levels = config.perturb.levels
        self._spreads: Spreads | dict[str, Spreads] | None = None
        """Measured where the env is first made, which may be on a worker."""

    def __call__(self) -> Env:
        if not self._levels:
            return self._made()
        if self._spreads is None:
            with closing(self._made()) as env:
                self._spreads = calibrate_agents(self._levels, env) if isinstance(env, Game) else None
        if isinstance(spreads := self._spreads, dict):
            game = cast(Game, self._made())
            game.faults = {
                name: partial(
                    Faults, self._levels, each, game.observation_space[name], game.action_space[name]
                )
                for name, each in spreads.items()
            }
            return game
        if spreads is None:
            self._spreads = spreads = calibrate(
                self._levels,
                partial(self._made, wrapped=False),
                self._made if self._wrappers else None,
                obeys_masks=self.obeys_masks,
            )
        return self._made(
            partial(Perturbed, levels=self._levels, spreads=spreads, obeys_masks=self.obeys_masks)
        )

    def _made(self, beneath_wrappers: Callable[[Env], Env] | None = None, *, wrapped: bool = True) -> Env:
        try:
            if is_game(env := self._unwrapped()):
                return self._game(env)
            renew_world_at_resets(env)
            env = beneath_wrappers(env) if beneath_wrappers else env
            for wrapper, kwargs in self._wrappers if wrapped else ():
                env = require_env(wrapper(env, **copy.deepcopy(kwargs)), references.name_of(wrapper))
        except RlevalError:
            raise
        except Exception as error:
            raise _not_made(f"The env {self.name}", error) from error
        return self._as_played(env)

    def _game(self, env: Any) -> Game:
        for wrapper, kwargs in self._wrappers:
            if not is_game(env := wrapper(env, **copy.deepcopy(kwargs))):
                raise InputError(
                    f"{references.name_of(wrapper)} returned {brief(env)}, not a PettingZoo env."
                )
        return Game(env, self._limit, self.name, obeys_masks=self.obeys_masks)

    def _as_played(self, env: Env) -> Env:
        return as_whole_games(env) if self._whole_games else env

    def _unwrapped(self) -> Env:
        kwargs = copy.deepcopy(self._kwargs)
        if isinstance(self._maker, EnvSpec):
            kwargs.setdefault("disable_env_checker", True)
            if self._limit:
                kwargs["max_episode_steps"] = self._limit
            return gymnasium.make(self._maker, **kwargs)
        if is_game(made := self._maker(**kwargs)):
            return cast(Env, made)
        env = require_env(made, self.name)
        if self._limit is None:
            return env
        limits = [layer for layer in layers_of(env) if isinstance(layer, TimeLimit)]
        for layer in limits:
            layer._max_episode_steps = self._limit
        return env if limits else TimeLimit(self._as_played(env), self._limit)

    def vector(self, count: int, seed: int = 0) -> tuple[VectorEnv, EnvFacts]:
        """The env's own vector implementation. Its player must cut episodes at the time limit itself."""
        try:
            if isinstance(self._maker, EnvSpec):
                env, limit, made = self._registered_vector(self._maker, count)
            else:
                env, limit, made = self._vector_of_function(count, seed)
        except InputError:
            raise
        except Exception as error:
            raise _not_made(f"The vector env of {self.name}", error) from error
        if env.num_envs != count:
            env.close()
            raise InputError(
                f"The vector env of {self.name} has {env.num_envs} envs, not the {count} asked for."
            )
        return env, EnvFacts(env.single_observation_space, env.single_action_space, limit, made)

    def _registered_vector(self, spec: EnvSpec, count: int) -> tuple[VectorEnv, int | None, dict[str, Any]]:
        entry = creator_of(spec.vector_entry_point)
        kwargs = self._vector_kwargs(entry)
        limit = self._limit or (spec.kwargs | kwargs).get("max_episode_steps") or spec.max_episode_steps
        if limit and (spec.max_episode_steps or "max_episode_steps" in keywords_of(entry)):
            kwargs["max_episode_steps"] = limit
        env = gymnasium.make_vec(spec, count, "vector_entry_point", **kwargs)
        return env, limit, _identity(spec.id, spec.entry_point, spec.kwargs | self._kwargs)

    def _vector_of_function(self, count: int, seed: int) -> tuple[VectorEnv, int | None, dict[str, Any]]:
        kwargs = self._vector_kwargs(self._maker)
        if self._limit and "max_episode_steps" in keywords_of(self._maker):
            kwargs["max_episode_steps"] = self._limit
        env = Batched(self.name, partial(self._maker, num_envs=count, **kwargs), seed)
        with ExitStack() as refusing:
            refusing.callback(env.close)
            env.check(kwargs)
            limit = env.time_limit(self._limit)
            refusing.pop_all()
        kind, bound = type(env.unwrapped), getattr(self._maker, "keywords", {})
        return cast(VectorEnv, env), limit, _identity(kind.__qualname__, self._maker, bound | self._kwargs)

    def _vector_kwargs(self, maker: Callable[..., Any]) -> dict[str, Any]:
        if changer := next(filter(self._kwargs.get, WHOLE_SCORES), None):
            raise not_own_returns(self.name, changer)
        whole = {key: value for key, value in WHOLE_SCORES.items() if key in keywords_of(maker)}
        return whole | copy.deepcopy(self._kwargs)

    def facts_of(self, env: Env) -> EnvFacts:
        """Of an env that this made. Its time limit is the stated one."""
        agents = tuple(env.ids) if isinstance(env, Game) else ()
        if not agents and (spec := env.unwrapped.spec):
            made = _identity(spec.id, spec.entry_point, spec.kwargs)
        else:
            kind, bound = type(env.unwrapped), getattr(self._maker, "keywords", {})
            # PettingZoo calls every class `raw_env`.
            name = f"{kind.__module__}:{kind.__qualname__}" if agents else kind.__qualname__
            name += " (by turns)" * (isinstance(env, Game) and env.has_turns)
            made = _identity(name, kind, bound | self._kwargs)
        return EnvFacts(env.observation_space, env.action_space, stated_limit(env), made, agents)

    def facts(self, *, may_step: bool = True) -> EnvFacts:
        """Only a few steps can tell the time limit of an env whose wrappers may skip frames."""
        if self.is_native:
            vector, facts = self.vector(1)
            vector.close()
            return facts
        with closing(self._made()) as env:
            return (
                replace(self.facts_of(env), time_limit=measured_limit(env))
                if may_step
                else self.facts_of(env)
            )


def creator_of(entry_point: Any) -> Callable[..., Any]:
    """A spec holds its entry points as they are, or by name."""
    creator: Callable[..., Any] = entry_point if callable(entry_point) else load_env_creator(entry_point)
    return creator


def _not_made(what: str, error: Exception) -> RlevalError:
    """Arguments that do not fit, or an absent simulator, are bad input, which no retry mends."""
    is_bad_input = isinstance(error, TypeError | gymnasium.error.DependencyNotInstalled)
    return (InputError if is_bad_input else RlevalError)(
        f"{what} cannot be made: {explain(error)}{raised_at(error)}"
    )


def _identity(name: str, maker: Any, kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """What the innermost env is, however it was named. An argument that repeats its default says nothing."""
    defaults: dict[str, Any] = {}
    with suppress(Exception):  # Not all that makes an env has a signature.
        defaults = {key: plain(each.default) for key, each in keywords_of(creator_of(maker)).items()}
    stated = plain(kwargs).items()
    return {"id": name, "kwargs": {key: each for key, each in stated if (key, each) not in defaults.items()}}


def beneath_bookkeeping(env: Env) -> tuple[Env, int | None]:
    """The env within, and the time limit that its caller must then keep, if its wrappers only count steps.

    Those are the two that `gymnasium.make` adds, and they take a tenth of a cheap env's time.
    """
    layers = list(layers_of(env))
    if layers and all(
        type(each) in (TimeLimit, OrderEnforcing) and "step" not in vars(each) for each in layers
    ):
        return layers[-1].env, stated_limit(env)
    return env, None


class RewardTap:
    """Adds up the rewards of the innermost env, which a wrapper may clip, scale or sum over several steps.

    It takes the place of that env's `step`. A wrapper there would hide the env's attributes from the
    user's own wrappers.
    """

    def __init__(self, env: Env) -> None:
        self._step = env.unwrapped.step
        self._total: float | None = 0.0
        self.latest: Any = ()
        """What the last step returned."""
        env.unwrapped.step = self  # type: ignore[method-assign]

    @classmethod
    def if_needed(cls, env: Env) -> "RewardTap | None":
        if isinstance(present := env.unwrapped.step, cls):
            return present
        return cls(env) if added_wrappers(env) else None

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        before = self._total  # If the env calls its own `step`, only the outer reward counts.
        result: Any = self._step(*arguments, **keywords)
        self.latest = result
        self._total = None if before is None or np.size(result[1]) != 1 else before + as_reward(result[1])
        return result

    def take(self, wrapped: float) -> float:
        """The reward since the last call. Where the env's own is a vector, the wrappers' has to serve."""
        total, self._total = self._total, 0.0
        return wrapped if total is None else total


def as_reward(reward: Any) -> float:
    if not isinstance(reward, np.ndarray):
        return float(reward)
    if reward.size != 1:
        raise InputError(
            f"the reward has shape {reward.shape}, but must be one number. The order is {ORDER}."
        )
    return float(reward.item())
