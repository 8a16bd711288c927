"""Steps per second in PettingZoo's envs on one core, as ratios to the loops of PettingZoo's manual.

Both play greedily with the same 64x64 network in numpy, on the same seeds, and must get the same returns.
Times are CPU time. The two take turns, and each is given its best round.
"""

import time
from collections import defaultdict
from functools import partial

import numpy as np
from pettingzoo import AECEnv

import rleval
from rleval.usercode import references

ROUNDS = 3
TASKS = {
    "Tic-tac-toe": ("pettingzoo.classic.tictactoe_v3:env", 9, 1000),
    "Tic-tac-toe, briefly": ("pettingzoo.classic.tictactoe_v3:env", 9, 100),
    "Connect Four": ("pettingzoo.classic.connect_four_v3:env", 7, 200),
    "MPE's simple_spread, parallel": ("mpe2.simple_spread_v4:parallel_env", 5, 100),
    "MPE's simple_spread, by turns": ("mpe2.simple_spread_v4:env", 5, 100),
}


class Network:
    def __init__(self, inputs, actions):
        rng = np.random.default_rng(0)
        self.layers = [rng.normal(size=shape) for shape in ((inputs, 64), (64, 64), (64, actions))]

    def __call__(self, seen):
        rows = seen["observation"] if isinstance(seen, dict) else seen
        first, second, last = self.layers
        return np.tanh(np.tanh(rows.reshape(len(rows), -1) @ first + 0.1) @ second) @ last

    def act(self, seen):
        if isinstance(seen, dict):
            return np.where(seen["action_mask"], self(seen["observation"][None])[0], -np.inf).argmax()
        return self(seen[None])[0].argmax()


def plain(make, act, seeds):
    """It makes one env, and keeps nothing but the returns."""
    env, found = make(), []
    for seed in seeds:
        found.append(returns := defaultdict(float))
        if isinstance(env, AECEnv):
            env.reset(seed=seed)
            for agent in env.agent_iter():
                seen, reward, terminated, truncated, _ = env.last()
                returns[agent] += reward
                env.step(None if terminated or truncated else act(seen))
        else:
            seen, _ = env.reset(seed=seed)
            while env.agents:
                seen, rewards, *_ = env.step({agent: act(seen[agent]) for agent in env.agents})
                for agent, reward in rewards.items():
                    returns[agent] += reward
    return found


def timed(play):
    start = time.process_time()
    return play(), time.process_time() - start


def show(title, name, actions, episodes):
    make = references.resolve(name)
    space = make().observation_space(make().possible_agents[0])
    network = Network(int(np.prod(space.shape or space["observation"].shape)), actions)
    ours = partial(rleval.evaluate, rleval.Policy(network, "logits"), name, duration=episodes)
    mine = theirs = np.inf
    for _ in range(ROUNDS):
        result, seconds = timed(ours)
        returns, other = timed(partial(plain, make, network.act, result.episodes["seed"].tolist()))
        mine, theirs = min(mine, seconds), min(theirs, other)
    for episode, expected in zip(result.dataset, returns, strict=True):
        np.testing.assert_allclose([episode.returns[agent] for agent in expected], list(expected.values()))
    steps = result.dataset.steps
    print(
        f"{title}, {episodes:,} games of {steps / episodes:.0f} steps: rleval {steps / mine:,.0f} steps/s, "
        f"the plain loop {steps / theirs:,.0f}, so {theirs / mine:.2f}x"
    )


if __name__ == "__main__":
    import warnings

    warnings.filterwarnings("ignore", "All the episodes are the same")  # Greedy board games have no luck.
    for title, task in TASKS.items():
        show(title, *task)
