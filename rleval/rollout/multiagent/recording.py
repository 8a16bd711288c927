"""Keeping what each agent sees, does and earns, and showing it to the user's hooks.

A reward belongs to the last move that its agent made. One that comes before its first move goes to that.
"""

import copy
from collections.abc import Mapping
from math import fsum, inf, isfinite
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from rleval import spaces
from rleval.datasets.episode import ByAgent, Episode, Info, LeftOut
from rleval.envs.games import Game, apart
from rleval.envs.making import as_reward
from rleval.envs.masks import flat_mask, stacked_masks
from rleval.envs.perturbed import Faults
from rleval.errors import InputError, RlevalError, brief
from rleval.rollout.hooks import Hooks, RunningEpisode
from rleval.rollout.recording import copy_info, not_finite
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree

_ROUNDING = 1e-4
_ORDER = "(observations, rewards, terminations, truncations, infos)"


class Agent:
    """What is the same for one agent in every game."""

    def __init__(self, game: Game, name: str) -> None:
        self.name, self.id, self.place = name, game.ids[name], list(game.ids).index(name)
        self.observation_space, self.action_space = game.observation_space[name], game.action_space[name]
        self.codec = spaces.Codec(self.observation_space)
        self.form = repr([spaces.to_json(each) for each in (self.observation_space, self.action_space)])
        """Equal for agents that can share a batch."""
        self.sees_dicts = isinstance(self.observation_space, Dict)
        self.may_see_nan = any(
            each.dtype.kind == "f" for each in trees.leaves(spaces.layout(self.observation_space))
        )
        self.is_continuous = isinstance(self.action_space, Box)
        self.copies_actions = not isinstance(self.action_space, Discrete)
        self.obeys_masks = game.obeys_masks and not self.is_continuous


def agents_of(game: Game) -> dict[Any, Agent]:
    """By what the env calls them."""
    return {key: Agent(game, name) for name, key in game.ids.items()}


class Track:
    """One agent's part in one game."""

    def __init__(self, agent: Agent, faults: Faults | None) -> None:
        self.agent, self.faults = agent, faults
        self.seen = b""
        """The latest observation, as the codec encodes it."""
        self.info: Info = {}
        self.mask: Array | None = None
        self.terminated = self.truncated = False
        self.observations = bytearray()
        self.infos: list[Info] = []
        self.masks: list[Array | None] = []
        self.actions: list[Any] = []
        self.turns: list[int] = []
        self.rewards = [0.0]
        self.logp: list[float] = []
        self.point_mass: list[bool] = []

    def see(self, observation: Any, info: Any) -> None:
        agent = self.agent
        self.info = info = copy_info(info) if info else {}
        observation, mask = apart(observation, info, sees_dicts=agent.sees_dicts)
        self.mask = flat_mask(mask) if mask is not None and agent.obeys_masks else None
        if observation is not None:
            try:
                observation = self.faults.seen(observation, self.mask) if self.faults else observation
                self.seen = agent.codec.encode(observation)
            except RlevalError as error:
                raise type(error)(f"for {agent.name}, {error}") from error

    def act(self, action: Any, turn: int, keeps_observations: bool) -> None:
        if self.actions:
            self.rewards.append(0.0)
        if keeps_observations:
            self.observations += self.seen
        self.infos.append(self.info)
        self.masks.append(self.mask)
        self.actions.append(action)
        self.turns.append(turn)

    @property
    def observation(self) -> Tree:
        """A copy of the latest observation."""
        return trees.apply(lambda rows: rows[0, ...], self.agent.codec.decode(bytearray(self.seen)))

    def episode(self, keeps_observations: bool, **shared: Any) -> Episode:
        steps, seen = len(self.actions), self.agent.codec.decode(self.observations + self.seen)
        if self.agent.may_see_nan and spaces.first_with_nan(seen) is not None:
            raise RlevalError(f"for {self.agent.name}, {spaces.HOLDS_NAN}")
        return Episode(
            observations=seen if keeps_observations else LeftOut("observations"),
            actions=np.array(self.actions),
            rewards=np.array(self.rewards),
            terminated=self.terminated,
            truncated=self.truncated or not self.terminated,
            infos=[*self.infos[1:], self.info],
            reset_info=self.infos[0],
            action_logp=np.array(self.logp) if self.logp else np.zeros(steps),
            point_mass=np.array(self.point_mass or [True] * steps) if self.agent.is_continuous else None,
            action_masks=stacked_masks(self.masks),
            turns=np.array(self.turns),
            **shared,
        )


class GameRecorder:
    """Steps one env of several agents, game after game, and copies all that it returns.

    A step is one move of a turn-based env, or a move of all agents in a parallel one. The calls that only
    retire an agent from a turn-based env belong to the step that ended it.
    """

    running: RunningEpisode
    movers: list[Track]
    """Those that are to act now."""

    def __init__(
        self,
        game: Game,
        agents: dict[Any, Agent],
        hooks: Hooks,
        cap: int | None = None,
        *,
        audits: bool = False,
        is_sure: bool = False,
    ) -> None:
        """`is_sure` says that every action will be an allowed one."""
        self._game, self._agents, self._hooks = game, agents, hooks
        # Whoever sees the env may read or change its wrappers.
        self._skips_guards = is_sure and not hooks.watch_episodes
        self._cap = min(filter(None, (cap, game.limit)), default=inf)
        self._audits = audits and game.has_turns
        self.disputed: str | None = None
        """Where a turn-based env's `rewards` did not add up to what `last()` gave."""

    def reset(
        self,
        index: int,
        seed: int | None,
        options: dict[str, Any] | None,
        seat: tuple[str, ...],
        opponent: str | None = None,
        *,
        keep_observations: bool = True,
    ) -> None:
        self._options, self._keeps, self._seat = copy_info(options) or None, keep_observations, seat
        self._env = self._game.beneath_guards() if self._skips_guards else self._game.env
        self.running = RunningEpisode(self._game.env, index, seed, None, {}, seat=seat, opponent=opponent)
        self.tracks: dict[Any, Track] = {}
        self._rewards: list[float] = []
        self._infos: list[Info] = []
        self._announced: dict[Any, list[float]] = {}
        self._begin({})
        observations, infos = self._game.reset(seed=seed, options=copy_info(options) or None)
        if self._game.has_turns:
            self._note(self._env._cumulative_rewards if self._audits else {})
            self._take_turn()
        else:
            self._take_all(observations, {}, {}, {}, infos)
        if not self.movers:
            raise RlevalError("the env has no agent that can act")
        self.ended, self._reset_info, self._before = False, self._info, self._reward
        if self._hooks.start:
            self._call(self._hooks.start)

    def step(self, actions: Mapping[Track, Any]) -> None:
        """Take an action for each of `movers`."""
        running, given = self.running, {}
        for track in self.movers:
            track.act(action := actions[track], running.length, self._keeps)
            action = track.faults.taken(action) if track.faults else action
            given[track.agent.id] = action.copy() if track.agent.copies_actions else action
        self._begin(actions)
        if self._game.has_turns:
            self._env.step(*given.values())
            self._note(self._env.rewards if self._audits else {})
            self._take_turn()
        else:
            returned = self._env.step(given)
            if not isinstance(returned, tuple | list) or len(returned) != 5:
                raise InputError(f"step returned {brief(returned)}, not PettingZoo's {_ORDER}")
            self._take_all(*returned)
        running.length += 1
        if not self.movers:
            last = self._left or self.tracks.values()
            running.terminated = all(each.terminated for each in last)
            running.truncated = not running.terminated or any(each.truncated for each in last)
        elif running.length >= self._cap:
            running.truncated = True
            self._settle()
        if self._hooks.step:
            self._call(self._hooks.step)
        self.ended = running.terminated or running.truncated or not self.movers
        if self.ended and self.movers:  # A hook has ended it.
            self._settle()
        running.reward = self._reward
        self._rewards.append(self._reward)
        self._infos.append(self._info)

    def _note(self, rewards: Mapping[Any, Any]) -> None:
        for key, reward in rewards.items():
            self._announced.setdefault(key, []).append(as_reward(reward))

    def _audit(self) -> None:
        for key, track in self.tracks.items():
            got, announced = fsum(track.rewards), self._announced.get(key, [])
            if abs(got - fsum(announced)) > _ROUNDING * fsum(map(abs, announced)):
                self.disputed = f"{got:g} against {fsum(announced):g} in all, for {track.agent.name}"

    def _begin(self, actions: Mapping[Track, Any]) -> None:
        """Start to gather what one step brings."""
        self._actions, self._reward = actions, 0.0
        self._info: Info = {}
        self._left: list[Track] = []
        self.earned: dict[str, float] = {}

    def _track(self, key: Any) -> Track:
        if (track := self.tracks.get(key)) is None:
            if key not in self._agents:
                raise InputError(f"the agent {key!r} is not among the env's `possible_agents`")
            agent, make = self._agents[key], self._game.faults.get(self._agents[key].name)
            faults = make() if make and (self.running.opponent is None or agent.name in self._seat) else None
            if faults:
                faults.start(self.running.seed, agent.place)
            track = self.tracks[key] = Track(agent, faults)
        return track

    def _credit(self, track: Track, reward: Any) -> None:
        if type(reward) is not float:
            reward = as_reward(reward)
        if not isfinite(reward):
            raise RlevalError(f"for {track.agent.name}, {not_finite(reward)}")
        track.rewards[-1] += reward
        name = track.agent.name
        self.earned[name] = self.earned.get(name, 0.0) + reward
        if name in self._seat:
            self._reward += reward

    def _show(self, track: Track, observation: Any, info: Any) -> None:
        track.see(observation, info)
        self._info[track.agent.name] = track.info

    def _take_turn(self) -> None:
        """Retire the agents that are done, until one is to move."""
        env, self.movers = self._env, []
        while env.agents:
            track = self._track(env.agent_selection)
            observation, reward, terminated, truncated, info = env.last()
            if track in self._left and (terminated or truncated):
                raise InputError(
                    f"{track.agent.name} is done, but stays in `agents` after its step with None. Begin "
                    "`step` with PettingZoo's `_was_dead_step` for such an agent"
                )
            self._credit(track, reward)
            self._show(track, observation, info)
            track.terminated, track.truncated = bool(terminated), bool(truncated)
            if not (terminated or truncated):
                self.movers = [_able(track, observation is not None)]
                return
            self._left.append(track)
            env.step(None)
        self._settle()

    def _settle(self) -> None:
        """Where a turn-based game ends before an agent's next turn, give it what it has earned meanwhile."""
        env, told = self._env, [*self.movers, *self._left]
        for key, reward in dict(env._cumulative_rewards).items() if self._game.has_turns else ():
            track = self.tracks.get(key)
            is_there = key in env.agents
            if track in told or (track and (track.terminated or track.truncated) and not is_there):
                continue
            if track or is_there or reward:
                self._credit(track := self._track(key), reward)
                self._show(track, env.observe(key) if is_there else None, env.infos.get(key))
                track.terminated = bool(env.terminations.get(key))
                track.truncated = bool(env.truncations.get(key))
        self.movers = []

    def _take_all(
        self, observations: Any, rewards: Any, terminations: Any, truncations: Any, infos: Any
    ) -> None:
        """Keys that are no agents, such as `common`, are passed over, but for those of the infos."""
        agents, present = self._agents, [self._track(key) for key in self._env.agents]
        tracks = self.tracks
        for key, reward in rewards.items():
            if key in tracks or (key in agents and reward):
                self._credit(self._track(key), reward)
        for key, track in tracks.items():
            was_done = track.terminated or track.truncated
            if was_done and track not in present:
                continue
            if key in observations or key in infos:
                self._show(track, observations.get(key), infos.get(key))
            track.terminated, track.truncated = bool(terminations.get(key)), bool(truncations.get(key))
            if track.terminated or track.truncated:
                self._left.append(track)
        if others := {key: info for key, info in infos.items() if key not in agents}:
            self._info |= copy_info(others)
        is_over = all(track.terminated or track.truncated for track in present)
        self.movers = [] if is_over else [_able(each, each.agent.id in observations) for each in present]

    def _call(self, hooks: list[Any]) -> None:
        """Hooks get copies, so that nothing they do changes what is stored."""
        running, shown = (
            self.running,
            [each for each in self.tracks.values() if each.agent.name in self._info],
        )
        running.observation = {each.agent.name: each.observation for each in shown if each.seen}
        running.info, running.reward, running.rewards = copy_info(self._info), self._reward, dict(self.earned)
        running.action = {each.agent.name: copy.copy(move) for each, move in self._actions.items()} or None
        for hook in hooks:
            hook(running)

    @property
    def returns(self) -> dict[str, float]:
        tracks = sorted(self.tracks.values(), key=lambda each: each.agent.place)
        return {each.agent.name: fsum(each.rewards) for each in tracks}

    def finish(self, **shared: Any) -> Episode:
        """The game that has just ended."""
        running, tracks = self.running, sorted(self.tracks.values(), key=lambda each: each.agent.place)
        if self._audits and not self.disputed:
            self._audit()
        if self._hooks.end:
            self._call(self._hooks.end)
        shared |= {"seed": running.seed, "options": self._options}
        return Episode(
            observations=ByAgent("observations"),
            actions=ByAgent("actions"),  # type: ignore[arg-type]
            rewards=np.array([self._before + self._rewards[0], *self._rewards[1:]]),
            terminated=running.terminated,
            truncated=running.truncated,
            infos=self._infos,
            reset_info=self._reset_info,
            metrics=running.reported(),
            agents={each.agent.name: each.episode(self._keeps, **shared) for each in tracks if each.actions},
            returns=self.returns,
            seat=self._seat,
            opponent=running.opponent,
            **shared,
        )


def _able(track: Track, has_observation: bool) -> Track:
    if not has_observation:
        raise InputError(f"{track.agent.name} is to act, but the env gave it no observation")
    return track
