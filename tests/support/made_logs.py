"""Tables with right probabilities and flags, and faults to plant in them. A benchmark uses them too."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Discrete, MultiDiscrete
from scipy import special


class Market(gymnasium.Env):
    """Features that drift, follow a daily cycle, are drawn anew, or stay fixed for the episode."""

    def __init__(self, actions, motion, width=3):
        self.action_space, self.motion, self.width = actions, motion, width
        self.observation_space = Box(-np.inf, np.inf, (width,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen, self.time = self.np_random.normal(size=self.width), 0
        return np.float32(self.seen), {}

    def step(self, action):
        self.time, noise = self.time + 1, self.np_random.normal(size=self.width)
        if self.motion == "drift":
            self.seen = 0.98 * self.seen + 0.1 * noise + 0.02 * np.mean(action)
        elif self.motion == "cycle":
            self.seen = np.sin(self.time * np.pi / 3 + np.arange(self.width)) + 0.05 * noise
        elif self.motion == "anew":
            self.seen = noise
        reward = self.seen[0] * np.mean(action) + self.np_random.normal()
        return np.float32(self.seen), reward, self.np_random.random() < 0.02, False, {}


def market(actions, motion, steps=30, width=3):
    return lambda: gymnasium.wrappers.TimeLimit(Market(actions, motion, width), steps)


def made(name, **options):
    return lambda: gymnasium.make(name, disable_env_checker=True, **options)


DISCRETE = {
    "cartpole": made("CartPole-v1"),
    "mountain car": made("MountainCar-v0", max_episode_steps=50),
    "acrobot": made("Acrobot-v1", max_episode_steps=40),
    "lake": made("FrozenLake-v1"),
    "cliff": made("CliffWalking-v1", max_episode_steps=25),
    "drift": market(Discrete(3), "drift"),
    "cycle": market(Discrete(2), "cycle", 48),
    "fixed": market(Discrete(5), "fixed", 8),
    "bandit": market(Discrete(4), "anew", 1),
    "catalogue": market(Discrete(300), "anew", 1),
    "two parts": market(MultiDiscrete([3, 3]), "anew", 10),
    "many parts": market(MultiDiscrete([4] * 6), "drift", 10),
}
CONTINUOUS = {
    "pendulum": made("Pendulum-v1", max_episode_steps=40),
    "hill": made("MountainCarContinuous-v0", max_episode_steps=50),
    "two torques": market(Box(-2, 2, (2,)), "drift"),
    "eight torques": market(Box(-2, 2, (8,)), "drift", width=12),
    "price": market(Box(-2, 2, (1,)), "anew", 1),
}
DISCRETE_LOGGERS = ("uniform", "softmax", "sharp", "epsilon", "greedy", "changing", "masked", "hidden mask")
CONTINUOUS_LOGGERS = ("gaussian", "narrow", "varying", "squashed", "uniform", "mixture", "changing")


def played(make_env, logger, steps, seed):
    """A row per step. Columns that start with `_` hold what a faulty logger might write."""
    env, rng = make_env(), np.random.default_rng(seed)
    is_box, observed = isinstance(env.action_space, Box), env.observation_space
    sizes = (
        env.action_space.shape
        if is_box
        else np.ravel(getattr(env.action_space, "nvec", 0) + getattr(env.action_space, "n", 0))
    )
    outputs, inputs = (2, sizes[0]) if is_box else (len(sizes), sizes[0]), gymnasium.spaces.flatdim(observed)
    first, second = rng.normal(size=(inputs, 8)), rng.normal(size=(8, *outputs)) / 2
    seen, rows, episode, step = env.reset(seed=seed)[0], [], 0, 0
    for row in range(steps):
        if logger == "changing" and row % 150 == 0:
            second = rng.normal(size=second.shape) / 2
        hidden = np.tanh(first[seen] if isinstance(observed, Discrete) else seen @ first)
        scores = (hidden @ second.reshape(8, -1)).reshape(outputs)
        action, logged = (
            _drawn(scores, logger, rng, env.action_space.high) if is_box else _chosen(scores, logger, rng)
        )
        taken = action.clip(env.action_space.low, env.action_space.high) if is_box else action
        following, reward, terminated, truncated, _ = env.step(taken if env.action_space.shape else taken[0])
        flags = {"reward": reward, "terminated": bool(terminated), "truncated": truncated}
        rows.append(
            {"episode": episode, "step": step, "obs": seen, "action": action, "next_obs": following}
            | flags
            | logged
        )
        seen, step = following, step + 1
        if terminated or truncated:
            seen, episode, step = env.reset()[0], episode + 1, 0
    table = pd.DataFrame(rows)
    for name in ("obs", "next_obs", "action", "action_mask"):
        if name in table:
            values = np.stack(table.pop(name)).reshape(steps, -1)
            names = (
                [name]
                if values.shape[1] == 1 and not is_box
                else [f"{name}_{at}" for at in range(values.shape[1])]
            )
            table = pd.concat([table, pd.DataFrame(values, columns=names)], axis=1)
    return table


def _chosen(scores, logger, rng):
    chances = special.softmax(scores * {"uniform": 0, "sharp": 5}.get(logger, 1), axis=1)
    if logger in ("epsilon", "greedy", "changing"):
        epsilon = 0 if logger == "greedy" else 0.2
        chances = (scores == scores.max(axis=1, keepdims=True)) * (1 - epsilon) + epsilon / scores.shape[1]
    unmasked, more = chances, {}
    if "mask" in logger and len(scores) == 1:
        allowed = rng.random(scores.shape[1]) < 0.6
        allowed[rng.integers(len(allowed))] = True
        chances = chances * allowed / (chances @ allowed)
        more = {"action_mask": allowed * 1} if logger == "masked" and len(allowed) < 10 else {}
    action = (chances.cumsum(axis=1)[:, :-1] <= rng.random((len(scores), 1))).sum(axis=1)
    parts = np.arange(len(scores))
    return action, more | {
        "action_prob": chances[parts, action].prod(),
        "_greedy": chances.max(axis=1).prod(),
        "_of_one": chances[0, 1],
        "_first_part": chances[0, action[0]],
        "_unmasked": unmasked[parts, action].prod(),
    }


def _drawn(scores, logger, rng, bound):
    mean, std = (
        0.5 * np.tanh(scores[0]),
        {"narrow": 0.03, "varying": 0.3 * np.exp(np.tanh(scores[1]))}.get(logger, 0.3),
    )
    noise = rng.normal(size=len(mean))

    def normal(score, deviation):
        return -(score**2) / 2 - np.log(deviation * np.sqrt(2 * np.pi))

    action, parts = mean + std * noise, normal(noise, std)
    logp = parts.sum()
    if logger == "squashed":
        draw = 2 * action
        action, parts = bound * np.tanh(draw), normal(noise, 2 * std)
        logp = (parts - np.log(bound * (1 - np.tanh(draw) ** 2))).sum()
    elif logger == "uniform":
        action, logp = mean + rng.uniform(-0.3, 0.3, len(mean)), -len(mean) * np.log(0.6)
    elif logger == "mixture":
        action = rng.uniform(-bound, bound) if rng.random() < 0.2 else action
        anywhere = 0.2 * (np.abs(action) <= bound).all() / np.prod(2 * bound)
        logp = np.log(0.8 * np.exp(normal((action - mean) / std, std).sum()) + anywhere)
    return action, {
        "action_logp": logp,
        "_of_draw": parts.sum(),
        "_first_part": parts[0],
        "_wider": normal(noise / 2, 2 * std).sum(),
        "_narrower": normal(noise * 2, std / 2).sum(),
    }


def without(table, *roles):
    return table.drop(columns=[name for name in table if name.startswith(roles)])


def anonymous(table):
    return without(table, "episode", "step")


def bare(table):
    return without(table, "episode", "step", "next_obs")


def with_done(table):
    return without(table.assign(done=table["terminated"] | table["truncated"]), "terminated", "truncated")


def unflagged(table):
    return table.assign(truncated=False)


def shifted(table, rows, *roles):
    names = [name for name in table if name.startswith(roles)]
    return table.assign(**{name: np.roll(table[name], rows) for name in names})


def interleaved(table, envs):
    """Each env plays a run of whole episodes, and they are stopped together."""
    lanes = [np.flatnonzero(table["episode"] % envs == env) for env in range(envs)]
    return table.iloc[np.column_stack([lane[: min(map(len, lanes))] for lane in lanes]).ravel()]


def auto_reset(table):
    """As a vector env that resets within the last step, and returns the new episode's observation."""
    names = [name for name in table if name.startswith("obs")]
    return table.assign(**{f"next_{name}": np.roll(table[name], -1) for name in names}).iloc[:-1]


def with_reset_rows(table):
    """As Gymnasium's vector envs, which take a step of their own to reset."""
    table = table.reset_index(drop=True)
    extra = table[(table["terminated"] | table["truncated"]) & (table.index < len(table) - 1)]
    resets = extra.assign(reward=0.0, terminated=False, truncated=False)
    for name in [name for name in table if name.startswith("obs")]:
        resets[name], resets[f"next_{name}"] = extra[f"next_{name}"], table[name].shift(-1)[extra.index]
    return anonymous(pd.concat([table, resets]).sort_index(kind="stable"))


def timed(table):
    return table.assign(timestamp=pd.Timestamp("2026-03-01") + pd.to_timedelta(np.arange(len(table)), "s"))


def shuffled(table):
    return table.sample(frac=1, random_state=0)


def as_logged(column, source):
    return lambda table: table.assign(**{column: table[source]})


def _changed(column, change):
    return lambda table: table.assign(**{column: change(table[column])})


ROWS, TIME, ENDS, CHANCES = (
    "rows_follow",
    "time_runs_forward",
    "ends_match_flags",
    "probabilities_match_actions",
)
FLAGS = ("terminated", "truncated")

FAULTS = {
    # name: the checks that may name it, the envs, the logger, and how it is planted
    "shuffled": ([ROWS], ["cartpole", "lake", "drift"], "softmax", lambda t: shuffled(anonymous(t))),
    "shuffled, with ids": (
        [ROWS, ENDS],
        ["cartpole", "lake"],
        "softmax",
        lambda t: shuffled(without(t, "step")),
    ),
    "shuffled, no next_obs": ([ROWS], ["cartpole"], "softmax", lambda t: shuffled(bare(t))),
    "interleaved": ([ROWS], ["cartpole", "lake", "pendulum"], None, lambda t: anonymous(interleaved(t, 4))),
    "interleaved, no next_obs": (
        [ROWS],
        ["cartpole", "drift", "pendulum"],
        None,
        lambda t: bare(interleaved(t, 4)),
    ),
    "newest first": ([TIME], ["cartpole", "lake"], None, lambda t: anonymous(t)[::-1]),
    "newest first, no next_obs": ([TIME, ENDS], ["cartpole", "pendulum"], None, lambda t: bare(t)[::-1]),
    "newest first, with times": ([TIME], ["lake", "fixed"], None, lambda t: bare(timed(t))[::-1]),
    "missing rows": ([ROWS], ["cartpole", "lake"], None, lambda t: without(t, "step").drop(t.index[5::37])),
    "repeated rows": (
        [ROWS],
        ["cartpole", "lake"],
        None,
        lambda t: anonymous(pd.concat([t, t[5::37]]).sort_index()),
    ),
    "written twice": (
        ["no_copies"],
        ["cartpole", "pendulum"],
        None,
        lambda t: anonymous(pd.concat([t[: t["step"][::-1].idxmin()]] * 2)),
    ),
    "observation from after the action": (
        [TIME],
        ["cartpole", "pendulum"],
        None,
        lambda t: without(t, "obs").rename(columns=lambda name: name.removeprefix("next_")),
    ),
    "unflagged time limit": ([ENDS], ["cliff", "drift", "pendulum"], None, lambda t: anonymous(unflagged(t))),
    "unflagged time limit, no next_obs": (
        [ENDS],
        ["acrobot", "pendulum"],
        None,
        lambda t: bare(unflagged(t)),
    ),
    "flags a row late": ([ENDS], ["cartpole", "lake"], None, lambda t: shifted(anonymous(t), 1, *FLAGS)),
    "flags a row early": ([ENDS], ["cartpole", "lake"], None, lambda t: shifted(anonymous(t), -1, *FLAGS)),
    "flags a row late, no next_obs": (
        [ENDS],
        ["cartpole", "pendulum"],
        None,
        lambda t: shifted(bare(t), 1, *FLAGS),
    ),
    "flags in mid-episode": (
        [ENDS],
        ["cartpole", "lake", "pendulum"],
        None,
        lambda t: anonymous(t.assign(terminated=t["terminated"] | (t.index % 32 == 7))),
    ),
    "auto-reset observations": ([ENDS], ["drift", "pendulum"], None, auto_reset),
    "a row for each reset": ([ENDS], ["cartpole", "lake", "pendulum"], None, with_reset_rows),
    "constant probability": (
        [CHANCES],
        ["cartpole", "lake", "bandit"],
        "epsilon",
        lambda t: t.assign(action_prob=1 / t["action"].nunique()),
    ),
    "the greedy action's, epsilon-greedy": (
        [CHANCES],
        ["cartpole", "lake", "bandit"],
        "epsilon",
        as_logged("action_prob", "_greedy"),
    ),
    "the greedy action's, softmax": (
        [CHANCES],
        ["cartpole", "lake", "bandit"],
        "softmax",
        as_logged("action_prob", "_greedy"),
    ),
    "action 1's": ([CHANCES], ["cartpole", "lake", "bandit"], "softmax", as_logged("action_prob", "_of_one")),
    "another row's": (
        [CHANCES],
        ["cartpole", "lake", "bandit"],
        "epsilon",
        lambda t: shifted(t, 1, "action_prob"),
    ),
    "one part's": ([CHANCES], ["two parts"], "epsilon", as_logged("action_prob", "_first_part")),
    "from before the mask": ([CHANCES], ["drift", "bandit"], "masked", as_logged("action_prob", "_unmasked")),
    "clipped probability": (
        [CHANCES],
        ["lake", "bandit"],
        "epsilon",
        _changed("action_prob", lambda p: p.clip(0.1)),
    ),
    "rounded to one decimal": (
        [CHANCES],
        ["lake", "bandit"],
        "epsilon",
        _changed("action_prob", lambda p: (p + 1e-9).round(1)),
    ),
    "percent": ([CHANCES], ["cartpole", "bandit"], "softmax", _changed("action_prob", lambda p: 100 * p)),
    "logarithm in place of probability": (
        [CHANCES],
        ["cartpole", "bandit"],
        "softmax",
        _changed("action_prob", np.log),
    ),
    "density of a wider Gaussian": (
        [CHANCES],
        ["pendulum", "two torques", "price"],
        "gaussian",
        as_logged("action_logp", "_wider"),
    ),
    "density of a narrower Gaussian": (
        [CHANCES],
        ["pendulum", "two torques", "price"],
        "gaussian",
        as_logged("action_logp", "_narrower"),
    ),
    "density in smaller units": (
        [CHANCES],
        ["pendulum", "two torques", "price"],
        "gaussian",
        _changed("action_logp", lambda p: p + np.log(2)),
    ),
    "density in larger units": (
        [CHANCES],
        ["pendulum", "two torques", "price"],
        "gaussian",
        _changed("action_logp", lambda p: p - np.log(2)),
    ),
    "density without tanh's slope": (
        [CHANCES],
        ["pendulum", "hill", "two torques"],
        "squashed",
        as_logged("action_logp", "_of_draw"),
    ),
    "density of one dimension": (
        [CHANCES],
        ["two torques", "eight torques"],
        "gaussian",
        as_logged("action_logp", "_first_part"),
    ),
    "clipped actions": (
        [CHANCES],
        ["pendulum", "price"],
        "gaussian",
        _changed("action_0", lambda a: a.clip(-0.6, 0.6)),
    ),
}


def faulty(name, seed, steps=3000):
    """A log with this fault, and the checks that should name it."""
    checks, envs, logger, plant = FAULTS[name]
    env = envs[seed % len(envs)]
    logger = logger or ("gaussian" if env in CONTINUOUS else "softmax")
    return plant(played((DISCRETE | CONTINUOUS)[env], logger, steps, seed)).reset_index(drop=True), checks


FORMS = {
    "whole": lambda table: table,
    "no ids": anonymous,
    "no ids or next_obs": bare,
    "no steps or next_obs": lambda table: without(table, "step", "next_obs"),
    "done": lambda table: with_done(anonymous(table)),
    "times": lambda table: timed(without(table, "step")),
    "any order": shuffled,
    "envs in turn": lambda table: table.sort_values(["step", "episode"]),
    "float32": lambda table: table.astype(dict.fromkeys(table.select_dtypes(float), "float32")),
    "four digits": lambda table: table.apply(
        lambda column: column.map("{:.4g}".format).astype(float) if column.dtype.kind == "f" else column
    ),
}


def clean(seed, sizes=(20, 100, 500, 2000, 6000)):
    """A log with no fault, and what it is."""
    rng = np.random.default_rng([seed, 1])
    env = str(rng.choice([*DISCRETE, *CONTINUOUS]))
    logger = str(rng.choice(CONTINUOUS_LOGGERS if env in CONTINUOUS else DISCRETE_LOGGERS))
    form, steps = str(rng.choice(list(FORMS))), int(rng.choice(sizes))
    table = played((DISCRETE | CONTINUOUS)[env], logger, steps, seed)
    return FORMS[form](table), f"{env}, {logger}, {form}, {steps} steps"
