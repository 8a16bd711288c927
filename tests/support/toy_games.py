"""Envs of several agents whose right answers are known, and PettingZoo's own loops to hold ours against."""

from collections import defaultdict

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import AECEnv, ParallelEnv

import rleval
from rleval.spaces import trees

TIC_TAC_TOE = "pettingzoo.classic.tictactoe.tictactoe:env"
SIZES = {"a": 2, "b": 3, "c": 4, "late": 2}
"""How many actions each agent has, and how many numbers it sees."""


class _Crowd:
    """Agents come and go at random, and any step may pay anyone. `ledger` has each one's pay by its move."""

    metadata = {"name": "crowd"}  # noqa: RUF012
    possible_agents = list(SIZES)  # noqa: RUF012
    render_mode = None

    def __init__(self, steps=8, pay=1):
        self.steps, self.pay = steps, pay

    def observation_space(self, agent):
        return Box(0, np.inf, (SIZES[agent],))

    def action_space(self, agent):
        return Discrete(SIZES[agent])

    def _start(self, seed):
        self.rng, self.time, self.agents = np.random.default_rng(seed), 0, ["a", "b", "c"]
        self.ledger, self.moves = defaultdict(lambda: defaultdict(float)), defaultdict(int)

    def observe(self, agent):
        return np.full(SIZES[agent], self.time + self.moves[agent] / 100, np.float32)

    def _info(self, agent):
        return {"time": self.time, "cost": 1, "action_mask": np.arange(SIZES[agent]) != self.time % 2}

    def _advance(self, actions):
        """The rewards, the terminations and the truncations."""
        self.time += 1
        for agent, action in actions.items():
            assert action != (self.time - 1) % 2, "a masked action"
            self.moves[agent] += 1
        dead = {agent: bool(self.rng.random() < 0.1) for agent in self.agents}
        if "late" not in self.ledger and self.rng.random() < 0.15:
            self.agents.append("late")
        rewards = {
            each: self.pay * float(self.rng.integers(5) + sum(actions.values())) for each in self.agents
        }
        for agent, reward in rewards.items():
            self.ledger[agent][max(self.moves[agent] - 1, 0)] += reward
        dead = {agent: dead.get(agent, False) for agent in self.agents}
        return rewards, dead, {agent: self.time >= self.steps and not dead[agent] for agent in self.agents}


class Turns(_Crowd, AECEnv):
    def reset(self, seed=None, options=None):
        self._start(seed)
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos = {agent: self._info(agent) for agent in self.agents}
        self.agent_selection, self._skip_agent_selection = (options or {}).get("first", "a"), None

    def step(self, action):
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        self._collect(agent)
        self.rewards, self.terminations, self.truncations = self._advance({agent: action})
        self._cumulative_rewards = {each: self._cumulative_rewards.get(each, 0.0) for each in self.agents}
        self._accumulate_rewards()
        self.infos = {each: self._info(each) for each in self.agents}
        living = [each for each in self.agents if not self.terminations[each]] or self.agents
        self.agent_selection = living[self.rng.integers(len(living))]
        return self._deads_step_first()

    def _collect(self, agent):
        self._cumulative_rewards[agent] = 0.0


class Together(_Crowd, ParallelEnv):
    def reset(self, seed=None, options=None):
        self._start(seed)
        return self._shown()

    def _shown(self):
        return tuple({agent: tell(agent) for agent in self.agents} for tell in (self.observe, self._info))

    def step(self, actions):
        assert list(actions) == self.agents
        rewards, dead, cut = self._advance(actions)
        observations, infos = self._shown()
        self.agents = [agent for agent in self.agents if not (dead[agent] or cut[agent])]
        return observations, rewards, dead, cut, infos | {"common": {"time": self.time}}


def even(actions, name="even"):
    """Uniform over the allowed actions."""
    return rleval.Policy(lambda seen: np.zeros((trees.count(seen), actions)), "logits", name)


def rising(seen):
    """For a crowd: as logits, it favours the higher actions."""
    return seen * 0 + np.arange(seen.shape[1])


def plain_loop(env, seed, act, options=None):
    """Each agent's return, by the loops of PettingZoo's manual. `act` gets the agent and its observation."""
    returns = defaultdict(float)
    if isinstance(env, AECEnv):
        env.reset(seed=seed, options=options)
        for agent in env.agent_iter():
            observation, reward, terminated, truncated, _ = env.last()
            returns[agent] += reward
            env.step(None if terminated or truncated else act(agent, observation))
        return dict(returns)
    observations, _ = env.reset(seed=seed, options=options)
    while env.agents:
        observations, rewards, *_ = env.step({agent: act(agent, observations[agent]) for agent in env.agents})
        for agent, reward in rewards.items():
            returns[agent] += reward
    return dict(returns)


def as_stored(episode):
    """An `act` that makes the moves of an episode, if it is shown the same observations."""
    counts = defaultdict(int)

    def act(agent, observation):
        own, move = episode.agents[agent], counts[agent]
        counts[agent] += 1
        assert trees.equal(trees.take(own.observations, move), observation)
        return own.actions[move]

    return act
