"""Playing games side by side. At each step a policy is called once, for all its agents in all the games."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Dict

from rleval import spaces
from rleval.config.fields import Mode
from rleval.datasets.episode import Episode
from rleval.envs.games import Game
from rleval.envs.masks import stacked_masks
from rleval.errors import InputError, RlevalError
from rleval.policies.policy import Actor, Policy
from rleval.rollout.checks.findings import Cause, Finding
from rleval.rollout.checks.policy_checks import CheckedActor, Timer
from rleval.rollout.failures import IF_SHARED, failure, policy_failure, timing, timing_replay
from rleval.rollout.job import Job
from rleval.rollout.multiagent.lineup import Pairing
from rleval.rollout.multiagent.recording import Agent, GameRecorder, Track, agents_of
from rleval.rollout.seeds import NO_NOISE, agent_noise, noise_width
from rleval.spaces import trees
from rleval.spaces.trees import Array, Tree
from rleval.workers.watchdog import Watchdog


class _Player:
    """A policy in one mode, for the agents that have the same spaces."""

    def __init__(self, policy: Policy, agent: Agent, mode: Mode, epsilon: float, kind: type[Actor]) -> None:
        self.codec, self.is_random = agent.codec, mode == "sample" or epsilon > 0
        self.is_recurrent, self.is_continuous = policy.is_recurrent, agent.is_continuous
        self._takes_part = _takes_part(policy, agent)
        try:
            self.actor = kind(policy, agent.action_space, mode, epsilon)
        except InputError as error:
            raise InputError(f"The agent {agent.name!r}: {error}") from error

    def batch(self, tracks: list[Track]) -> Tree:
        batch = self.codec.decode(bytearray().join([track.seen for track in tracks]))
        return batch["observation"] if self._takes_part else batch


def _takes_part(policy: Policy, agent: Agent) -> bool:
    """Whether the policy was made for the `observation` alone, which board games give beside the mask."""
    space, who = agent.observation_space, f"agent {agent.name!r}"
    try:
        policy.check_fit(space, agent.action_space, who)
    except InputError:
        if not (isinstance(space, Dict) and set(space) == {"observation", "action_mask"}):
            raise
        policy.check_fit(space["observation"], agent.action_space, who)
        return True
    return False


class _Table:
    """One env, and the seed whose games it plays one after another."""

    def __init__(self, game: Game, recorder: GameRecorder) -> None:
        self.game, self.recorder, self.is_used = game, recorder, False
        self.index = self.seed = 0
        self.scenario: str | None = None
        self.waiting: list[int] = []
        """The pairings that are yet to end, the present one first."""
        self.players: dict[str, _Player] = {}
        self.states: dict[Track, Tree] = {}
        self.noise: dict[Track, Iterator[Array]] = {}
        self.actions: dict[Track, Any] = {}

    @property
    def steps(self) -> int:
        return self.recorder.running.length

    def place(self, when: str) -> str:
        running = self.recorder.running
        if running.opponent is not None:
            when = f"as {'+'.join(running.seat)} against {running.opponent}, {when}"
        return f"scenario {self.scenario!r}, {when}" if self.scenario else when

    def failure(self, error: Exception, when: str, hint: str = "") -> RlevalError:
        return failure(self.index, self.seed, self.place(when), error, hint)


class Games:
    def __init__(
        self, job: Job, kind: type[Actor], games: list[Game], cap: int | None, watchdog: Watchdog | None
    ) -> None:
        self._job, self._kind, self._watchdog = job, kind, watchdog
        agents = agents_of(games[0])
        audits = kind is CheckedActor
        self._tables = [
            _Table(game, GameRecorder(game, agents, job.hooks, cap, audits=audits, is_sure=True))
            for game in games
        ]
        self._pairings = job.lineup.pairings(job.policy, list(games[0].ids))
        self._made: dict[tuple[Policy, Mode, float], list[tuple[Agent, _Player]]] = defaultdict(list)
        self._players = [
            {agent.name: self._player(pairing, agent) for agent in agents.values()}
            for pairing in self._pairings
        ]
        self._starts: set[bytes] = set()

    def _player(self, pairing: Pairing, agent: Agent) -> _Player:
        job = self._job
        if agent.name in pairing.own:
            how = pairing.own[agent.name], job.mode, job.epsilon
        else:
            how = pairing.others[agent.name], job.lineup.opponent_mode, 0.0
        for other, player in self._made[how]:
            if other.form == agent.form:
                return player
        self._made[how].append((agent, player := _Player(how[0], agent, how[1], how[2], self._kind)))
        return player

    @property
    def start(self) -> bytes | None:
        """The first observations, where all games so far had the same."""
        return next(iter(self._starts)) if len(self._starts) == 1 else None

    def findings(self, timer: Timer) -> list[Finding]:
        actors = [player.actor for made in self._made.values() for _, player in made]
        found = (
            each for actor in actors if isinstance(actor, CheckedActor) for each in actor.findings(timer)
        )
        disputed = [each.recorder.disputed for each in self._tables if each.recorder.disputed]
        of_env = [Finding(Cause.REWARDS_DISAGREE, self._job.make_env.name, each) for each in disputed[:1]]
        return [*dict.fromkeys(found), *of_env]

    def play(self, waiting: Iterator[tuple[int, int]]) -> Iterator[tuple[int, Episode]]:
        """From numbers and seeds: each game with its seed's number, in the order of ending."""
        tables, budget, steps = self._tables, self._job.step_budget, 0
        for table in tables:
            self._seat(table, *next(waiting))
        while tables:
            self._choose(tables)
            steps += len(tables)
            for table in tables:
                self._step(table)
                if not table.recorder.ended:
                    continue
                yield table.index, self._finish(table)
                del table.waiting[0]
                if table.waiting:
                    self._start(table)
                elif not (budget and steps >= budget) and (following := next(waiting, None)):
                    self._seat(table, *following)
            tables = [table for table in tables if table.waiting]

    def _seat(self, table: _Table, index: int, seed: int) -> None:
        table.index, table.seed = index, seed
        table.waiting = self._job.lineup.games_of(index, self._pairings)
        self._start(table)

    def _start(self, table: _Table) -> None:
        job, index, pairing = self._job, table.index, self._pairings[table.waiting[0]]
        scenario = job.scenarios[index] if job.scenarios else None
        table.scenario, options = (scenario.name, scenario.options) if scenario else (None, None)
        table.players, table.states, table.noise = self._players[table.waiting[0]], {}, {}
        # The first game's observations show whether the env obeys its seed.
        is_kept = "observations" in job.keep or index == job.episodes.start
        with timing_replay(self._watchdog, index, table.seed):  # Each game of a seed has its own time.
            try:
                if job.renews_envs and table.is_used:
                    table.game.close()
                    table.game.env = cast(Game, job.make_env()).env
                table.is_used = True
                table.recorder.reset(
                    index, table.seed, options, pairing.seat, pairing.opponent, keep_observations=is_kept
                )
            except Exception as error:
                raise table.failure(error, "the reset") from error
        if len(self._starts) < 2:
            self._starts.add(b"".join(track.seen for track in table.recorder.movers))

    def _choose(self, tables: list[_Table]) -> None:
        asked: dict[_Player, list[tuple[_Table, Track]]] = defaultdict(list)
        for table in tables:
            table.actions = {}
            for track in table.recorder.movers:
                asked[table.players[track.agent.name]].append((table, track))
        for player, rows in asked.items():
            actions = self._actions(player, rows)
            for (table, track), action in zip(rows, actions, strict=True):
                table.actions[track] = action

    def _actions(self, player: _Player, rows: list[tuple[_Table, Track]]) -> Array:
        tracks, actor, first = [track for _, track in rows], player.actor, rows[0][0]
        batch, masks, state = player.batch(tracks), stacked_masks([track.mask for track in tracks]), None
        if (row := spaces.first_with_nan(batch)) is not None:
            table, track = rows[row]
            when = f"step {table.steps - 1}" if table.steps else "the reset"
            raise table.failure(RlevalError(f"for {track.agent.name}, {spaces.HOLDS_NAN}"), when)
        with timing(self._watchdog, first.index, first.seed, first.steps):
            try:
                if player.is_recurrent:
                    state = trees.stack(
                        [table.states[own] if own.actions else actor.initial_state() for table, own in rows]
                    )
                choices, next_state = actor(batch, state, masks)
            except Exception as error:
                episodes = [(table.index, table.seed, table.steps) for table, _ in rows]
                doing = [table.place(f"{track.agent.name} choosing") for table, track in rows]
                inputs = player.batch(tracks), state, masks
                raise policy_failure(actor, inputs, episodes, error, doing) from error
        for row, (table, track) in enumerate(rows) if player.is_recurrent else ():
            table.states[track] = trees.take(next_state, row)
        if not player.is_random:
            return choices.sample(NO_NOISE).copy()
        actions = choices.sample(np.array([self._noise(table, track) for table, track in rows]))
        logp, point_mass = choices.likelihood(actions)
        for track, value in zip(tracks, logp.tolist(), strict=True):
            track.logp.append(value)
        for track, flag in zip(tracks, point_mass.tolist(), strict=True) if player.is_continuous else ():
            track.point_mass.append(flag)
        return actions.copy()

    def _noise(self, table: _Table, track: Track) -> Array:
        if not track.actions:
            agent = track.agent
            key, width = self._job.noise_of(table.index), noise_width(agent.action_space)
            table.noise[track] = agent_noise(key, agent.place, width)
        return next(table.noise[track])

    def _step(self, table: _Table) -> None:
        step = table.steps
        with timing(self._watchdog, table.index, table.seed, step):
            try:
                table.recorder.step(table.actions)
            except Exception as error:
                may_be_shared = len(self._tables) > 1 and not isinstance(error, RlevalError)
                raise table.failure(error, f"step {step}", IF_SHARED * may_be_shared) from error

    def _finish(self, table: _Table) -> Episode:
        is_random = any(player.is_random for player in table.players.values())
        with timing(self._watchdog, table.index, table.seed, table.steps - 1):
            try:
                noise = self._job.noise_of(table.index) if is_random else None
                return table.recorder.finish(scenario=table.scenario, noise=noise)
            except Exception as error:
                raise table.failure(error, f"step {table.steps - 1}") from error
