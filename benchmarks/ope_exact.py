"""Off-policy problems with no physics, whose true values come from dynamic programming or arithmetic.

Each has two parameterisations. `FAMILIES` is the one that is reported, on log seeds from 1. Rules and
thresholds are tuned only on `TUNING`, with log seeds from 100.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from itertools import product

import numpy as np
from gymnasium.spaces import Box, Discrete
from scipy import special, stats

import rleval


@dataclass(frozen=True)
class Exact:
    """Used as `ope_problems.Problem` is."""

    name: str
    targets: tuple
    values: tuple
    log: Callable[[int], rleval.Dataset]
    gamma: float = 1.0
    mode: str = "sample"
    labels: tuple | None = None

    def truths(self):
        return [(value, 0.0) for value in self.values]


@dataclass(frozen=True)
class Chain:
    """A finite MDP, of whose states the log shows only `shown`. A policy is a table, by what is shown."""

    start: np.ndarray
    moves: np.ndarray
    """By state, action and next state."""
    pays: np.ndarray
    """By state and action, or by next state too."""
    shown: np.ndarray
    horizon: int
    noise: float | None = 0.0
    """The deviation of the rewards. With None they are clicks, and `pays` is their chance."""
    ends: tuple = ()
    blur: int = 0
    """If given, an observation is this many real numbers. The first, rounded, is what is shown."""

    def value(self, table, gamma):
        """A table with three axes is by the previous observation too, which at first is the present one."""
        kinds = self.shown.max() + 1
        pays = self.pays if self.pays.ndim == 2 else (self.pays * self.moves).sum(axis=2)
        memory = np.eye(kinds)[self.shown].T if table.ndim == 3 else np.ones((1, len(self.shown)))
        table, present, total = table.reshape(-1, *table.shape[-2:]), memory * self.start, 0.0
        for time in range(self.horizon):
            taken = np.einsum("ms,msa->sa", present, table[:, self.shown])
            total += gamma**time * (taken * pays).sum()
            present = memory @ np.einsum("sa,san->sn", taken, self.moves)
            present[:, list(self.ends)] = 0
            if present.sum() < 1e-9:
                break
        return float(total)

    def policy(self, table):
        def index(observations):
            rounded = np.rint(observations[:, 0]).astype(int) if self.blur else observations
            return rounded.clip(0, self.shown.max())

        if table.ndim == 2:
            return rleval.load_policy(lambda observations: table[index(observations)], output="probs")
        return rleval.load_policy(_Remembering(table, index), output="probs")

    def log(self, loggers, episodes, has_probabilities, seed):
        """`loggers` are tables by the whole state, and take turns by episode."""
        generator = np.random.default_rng(seed)
        logger, alive = np.arange(episodes) % len(loggers), np.arange(episodes)
        states, actions = np.zeros((2, episodes, self.horizon + 1), int)
        (chances, rewards), lengths = np.ones((2, episodes, self.horizon)), np.zeros(episodes, int)
        states[:, 0] = _draw(generator, np.tile(self.start, (episodes, 1)))
        for time in range(self.horizon):
            here = states[alive, time]
            offered = np.array(loggers)[logger[alive], here]
            taken = actions[alive, time] = _draw(generator, offered)
            after = states[alive, time + 1] = _draw(generator, self.moves[here, taken])
            mean = self.pays[(here, taken, after)[: self.pays.ndim]]
            rewards[alive, time] = (
                generator.random(len(mean)) < mean
                if self.noise is None
                else generator.normal(mean, self.noise)
            )
            chances[alive, time] = offered[np.arange(len(taken)), taken]
            lengths[alive] += 1
            if not (alive := alive[~np.isin(after, self.ends)]).size:
                break
        seen, space = self.shown[states], Discrete(self.shown.max() + 1)
        if self.blur:
            blurred = generator.uniform(-0.49, 0.49, (*seen.shape, self.blur)).astype(np.float32)
            blurred[:, :, 0] += seen
            seen, space = blurred, Box(-1, space.n, (self.blur,))
        played = [
            rleval.Episode(
                observations=seen[row, : length + 1],
                actions=actions[row, :length],
                rewards=rewards[row, :length],
                action_logp=np.log(chances[row, :length]) if has_probabilities else None,
                terminated=states[row, length] in self.ends,
                truncated=states[row, length] not in self.ends,
            )
            for row, length in enumerate(lengths)
        ]
        return rleval.Dataset(played, observation_space=space, action_space=Discrete(self.moves.shape[1]))

    def problem(self, name, tables, loggers, episodes, gamma=1.0, *, has_probabilities=True):
        values = tuple(self.value(table, gamma) for table in tables)
        log = partial(self.log, loggers, episodes, has_probabilities)
        return Exact(name, tuple(map(self.policy, tables)), values, log, gamma)


class _Remembering:
    def __init__(self, table, index):
        self.table, self.index = table, index

    def initial_state(self):
        return np.array(-1)

    def __call__(self, observations, before):
        now = self.index(observations)
        return self.table[np.where(before < 0, now, before), now], now


def _draw(generator, chances):
    below = chances.cumsum(axis=1)
    return (below < generator.random((len(chances), 1)) * below[:, -1:]).sum(axis=1)


def _towards(table, goals, shares=(0.15, 0.4, 0.9)):
    return [(1 - share) * table + share * goal for goal in goals for share in shares]


def _chain(states, actions, step, start, **rest):
    """`states` are tuples that start with what is shown. `step` gives a reward, and next states' chances."""
    place = {state: number for number, state in enumerate(states)}
    moves, pays = np.zeros((len(states), actions, len(states))), np.zeros((len(states), actions))
    for state, action in product(states, range(actions)):
        pays[place[state], action], onward = step(*state, action)
        for after, chance in onward:
            moves[place[state], action, place[after]] += chance
    first = np.array([start(*state) for state in states], float)
    return Chain(first / first.sum(), moves, pays, np.array([state[0] for state in states]), **rest)


def sepsis(folder, *, tuning=False):
    """ICU-Sepsis (Choudhary et al., 2024). Its tables are read as data, since its code imports `gym`."""
    epsilon, episodes = (0.1, 6000) if tuning else (0.2, 10_000)
    data = np.load(metadata.distribution("icu-sepsis").locate_file("icu_sepsis/envs/assets/dynamics.npz"))
    chain = Chain(data["d_0"], data["tx_mat"], data["r_mat"], np.arange(716), 500, ends=(713, 714, 715))
    pays, goals = (chain.pays * chain.moves).sum(axis=2), []
    for sign in (1, -1):
        q = pays
        for _ in range(100):
            q = pays + chain.moves[:, :, :713] @ (sign * (sign * q[:713]).max(axis=1))
        goals.append(np.eye(25)[(sign * q).argmax(axis=1)])
    clinicians = data["expert_policy"] + 1e-12
    logger = (1 - epsilon) * clinicians / clinicians.sum(axis=1, keepdims=True) + epsilon / 25
    return [chain.problem("Sepsis", _towards(logger, goals), [logger], episodes)]


def inventory(folder, *, tuning=False):
    """A shop orders 0 to 5 items a day. Late orders arrive a day after, and the log omits what is due."""
    room, demand, holding, usual = (12, 2.0, 0.15, 5) if tuning else (15, 2.5, 0.2, 7)
    wanted = stats.poisson.pmf(np.arange(40), demand)

    def step(is_late, stock, due, order):
        held = min(room, stock + (due if is_late else order))
        sold = np.minimum(np.arange(40), held)
        onward = [((held - each, order * is_late), chance) for each, chance in zip(sold, wanted, strict=True)]
        return 2 * wanted @ sold - order - holding * held, onward

    def up_to(level, epsilon):
        return (1 - epsilon) * np.eye(6)[np.clip(level - np.arange(room + 1), 0, 5)] + epsilon / 6

    prompt, late = (
        _chain(
            list(product(range(room + 1), range(6 if is_late else 1))),
            6,
            partial(step, is_late),
            lambda stock, due: stock < 6 and not due,
            horizon=30,
            noise=1.0,
        )
        for is_late in (False, True)
    )
    logger = up_to(usual, 0.5)
    tables = _towards(logger, [up_to(usual - 3, 0), up_to(usual + 4, 0)])
    two = [up_to(usual - 2, 0.5), up_to(usual + 2, 0.3)]
    return [
        prompt.problem("Inventory", tables, [logger], 1000, 0.98),
        prompt.problem("Inventory, two loggers", tables, two, 1000, 0.98),
        late.problem("Inventory, late orders", tables, [logger[late.shown]], 1000, 0.98),
    ]


def recommender(folder, *, tuning=False):
    """Three kinds of item, in four contexts. Users tire of the kind that pays best, or differ in taste."""
    wear, horizon, episodes, seed = (0.7, 20, 1500, 0) if tuning else (0.75, 25, 1500, 1)
    generator = np.random.default_rng(seed)
    appeal = generator.uniform([0.6, 0.2, 0.1], [0.8, 0.4, 0.3], (4, 3))
    drift = generator.dirichlet(np.full(4, 3.0), (4, 3))

    def tiring(context, tired, item):
        after = min(tired + 1, 6) if item == 0 else max(tired - 1, 0)
        onward = [((each, after), chance) for each, chance in enumerate(drift[context, item])]
        return appeal[context, item] * (wear**tired if item == 0 else 1), onward

    def by_taste(context, taste, item):
        """An item that suits the user leads to the contexts 2 and 3."""
        suits = item == 2 * taste
        chances = [0.1, 0.1, 0.4, 0.4] if suits else [0.4, 0.4, 0.1, 0.1]
        return 0.1 + wear * suits * appeal[context, 0], [((each, taste), chances[each]) for each in range(4)]

    tired = _chain(
        list(product(range(4), range(7))), 3, tiring, lambda _, tired: not tired, horizon=horizon, noise=None
    )
    tastes = _chain(
        list(product(range(4), range(2))),
        3,
        by_taste,
        lambda _, taste: 1 + taste,
        horizon=horizon,
        noise=None,
    )
    logger, always = np.tile([0.3, 0.4, 0.3], (4, 1)), np.eye(3)[:, None].repeat(4, axis=1)
    tables = _towards(logger, [always[0], np.eye(3)[[1, 1, 2, 2]]])
    by_last = [np.eye(3)[kinds][:, None].repeat(4, axis=1) for kinds in ([0, 0, 1, 1], [1, 2, 2, 2])]
    return [
        chain.problem(f"Recommender, {name}", targets, [logger[chain.shown]], episodes)
        for name, chain, targets in [
            ("fatigue", tired, tables),
            ("fatigue, real features", replace(tired, blur=4), tables),
            ("tastes", tastes, tables),
            ("recurrent targets", tired, _towards(logger, by_last)),
        ]
    ]


def dosing(folder, *, tuning=False):
    """A continuous dose a pays a (1 - k) plus noise, where the unlogged tolerance k follows past doses."""
    memory, horizon, usual, noise = (0.7, 20, 0.4, 0.5) if tuning else (0.8, 25, 0.3, 0.7)
    episodes, spread = 1000, 0.3

    def log(seed):
        generator = np.random.default_rng(seed)
        doses = generator.normal(usual, spread, (episodes, horizon))
        rewards, tolerance = generator.normal(0, noise, doses.shape), np.zeros(episodes)
        for time in range(horizon):
            rewards[:, time] += doses[:, time] * (1 - tolerance)
            tolerance = memory * tolerance + (1 - memory) * doses[:, time]
        played = [
            rleval.Episode(
                observations=generator.normal(size=(horizon + 1, 2)).astype(np.float32),
                actions=taken[:, None],
                rewards=paid,
                action_logp=stats.norm.logpdf(taken, usual, spread),
                truncated=True,
            )
            for taken, paid in zip(doses, rewards, strict=True)
        ]
        return rleval.Dataset(
            played, observation_space=Box(-9, 9, (2,)), action_space=Box(-9, 9, (1,), float)
        )

    def policy(mean):
        return rleval.load_policy(lambda seen: (np.full((len(seen), 1), mean), 0.25), output="gaussian")

    means = usual + np.array([-0.25, -0.12, -0.04, 0.05, 0.15, 0.5])
    values = [(mean - mean**2 * (1 - memory ** np.arange(horizon))).sum() for mean in means]
    return [Exact("Dosing, tolerance", tuple(map(policy, means)), tuple(values), log)]


def confounded(folder, *, tuning=False):
    """A doctor treats the sick more often, and the log does not mark them. Treatment helps everyone."""
    bias, harm, horizon, episodes = (0.25, 0.8, 10, 1500) if tuning else (0.2, 0.6, 12, 2000)

    def step(stays, is_delayed, ward, sick, treated):
        worse = 0.35 - 0.2 * treated + (harm / 2 * sick if is_delayed else 0)
        wards = [(min(ward + 1, 2), worse), (max(ward - 1, 0), 1 - worse)]
        health = [(sick, stays), (1 - sick, 1 - stays)]
        onward = [((each, ill), one * other) for (each, one), (ill, other) in product(wards, health)]
        return 1 - 0.4 * ward + (0 if is_delayed else 0.1 * treated - harm * sick), onward

    states = list(product(range(3), range(2)))
    passing, delayed, lasting = (
        _chain(states, 2, partial(step, *kind), lambda *_: 1, horizon=horizon, noise=0.3)
        for kind in ((0.5, False), (0.5, True), (0.95, False))
    )
    doctor = np.array([[0.5 - bias * (2 * sick - 1), 0.5 + bias * (2 * sick - 1)] for _, sick in states])
    tables = _towards(np.full((3, 2), 0.5), np.eye(2))
    return [
        chain.problem(f"Confounded, {name}", tables, [doctor], episodes, has_probabilities=has_probabilities)
        for name, chain, has_probabilities in [
            ("in the reward", passing, True),
            ("in the next state", delayed, True),
            ("real features", replace(passing, blur=3), True),
            ("lasting, no probabilities", lasting, False),
        ]
    ]


def bandit(folder, *, tuning=False):
    """50 features and 30 actions. A value is the mean over all of 100,000 users, from whom the log draws."""
    rows, seed, sharpness = (20_000, 0, 1.0) if tuning else (30_000, 1, 0.8)
    generator = np.random.default_rng(seed)
    users = generator.normal(size=(100_000, 50)).astype(np.float32)
    users[:, 25:] = users[:, 25:] > 0.5
    liked, cuts = generator.choice(6, 30), generator.normal(0, 0.5, 30)
    level, slopes = generator.normal(-1.5, 0.4, 30), generator.normal(0, 0.1, (50, 30))
    guessed, shared = generator.normal(0, 0.08, (50, 30)), generator.normal(0, 0.05, (50, 1))

    def scores(seen):
        common = seen @ shared + np.abs(seen[:, 7:8]) * seen[:, 30:31] - (seen[:, 8:9] > 1)
        return level + common + 1.5 * (seen[:, liked] > cuts) + seen[:, :10] @ slopes[:10]

    def leaning(gain, seen):
        return special.softmax(gain * scores(seen) + seen @ guessed, axis=1)

    def log(has_probabilities, seed):
        drawing = np.random.default_rng([seed, 1])
        seen = users[drawing.integers(len(users), size=rows)]
        offered = leaning(sharpness / 2, seen)
        taken = np.arange(rows), _draw(drawing, offered)
        clicks = drawing.random(rows) < special.expit(scores(seen)[taken])
        played = [
            rleval.Episode(
                observations=[user, user],
                actions=[action],
                rewards=[click],
                action_logp=[logp] if has_probabilities else None,
                terminated=True,
            )
            for user, action, click, logp in zip(seen, taken[1], clicks, np.log(offered[taken]), strict=True)
        ]
        return rleval.Dataset(played, observation_space=Box(-9, 9, (50,)), action_space=Discrete(30))

    choosers = [partial(leaning, gain) for gain in (-2, -0.5, 0.2, 1, 2.5, 10)]
    targets = tuple(rleval.load_policy(each, output="probs") for each in choosers)
    values = tuple((each(users) * special.expit(scores(users))).sum(axis=1).mean() for each in choosers)
    return [
        Exact("Bandit", targets, values, partial(log, True)),
        Exact("Bandit, no probabilities", targets, values, partial(log, False)),
    ]


FAMILIES = {each.__name__: each for each in (sepsis, inventory, recommender, dosing, confounded, bandit)}
TUNING = {name: partial(each, tuning=True) for name, each in FAMILIES.items()}
