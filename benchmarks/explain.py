"""`explain` on simulated nights: how often it names a planted fault, and how often one that is not there.

A start has eight normal features. Half of the variance of a return comes from the start, and half is each
policy's own luck, so the difference within a pair has a standard deviation of 1.
"""

from pathlib import Path

import numpy as np
from scipy import stats

import rleval
from rleval.config.checks import Comparison
from rleval.verdict.explanation.features import Feature, Starts
from rleval.verdict.explanation.segments import confirmed_segments

NIGHTS, NIGHTS_OF_OTHER_CASES, NIGHTS_OF_AN_AGENT = 1000, 200, 10
AGENT = Path(__file__).parents[1] / "tests/data/sb3/sac_pendulum/model.zip"
FEATURES = [Feature(f"obs[{place}]") for place in range(8)]
SIZES = (100, 400, 2000)

# Each holds for a tenth of the starts, which come as their quantiles.
REGIONS = {
    "threshold": lambda ranks: ranks[:, 1] > 0.9,
    "band": lambda ranks: abs(ranks[:, 1] - 0.5) < 0.05,
    "both tails": lambda ranks: abs(ranks[:, 1] - 0.5) > 0.45,
    "two features": lambda ranks: (ranks[:, 1] > 0.75) & (ranks[:, 2] < 0.4),
}


def normal(generator, starts):
    return 0.5**0.5 * (starts[:, 0] + generator.standard_normal((2, len(starts))))


def heavy_tails(generator, starts):
    return 0.5**0.5 * (starts[:, 0] + generator.standard_t(2, (2, len(starts))))


def uneven_spread(generator, starts):
    return np.exp(starts[:, 3]) * generator.standard_normal((2, len(starts)))


def rare_failures(generator, starts):
    return normal(generator, starts) - 100 * (generator.random((2, len(starts))) < 0.02)


def successes(generator, starts):
    return (generator.random((2, len(starts))) < 0.9).astype(float)


def planted(region="threshold", luck=normal, loss=3.0):
    def scores(generator, starts):
        mine, theirs = luck(generator, starts)
        faulty = REGIONS[region](stats.norm.cdf(starts))
        return (mine * ~faulty if luck is successes else mine - loss * faulty), theirs

    return scores


def even(luck, loss):
    def scores(generator, starts):
        mine, theirs = luck(generator, starts)
        return (
            mine * (generator.random(len(mine)) >= loss / 2) if luck is successes else mine - loss
        ), theirs

    return scores


LUCKS = {
    "normal": normal,
    "heavy tails": heavy_tails,
    "uneven spread": uneven_spread,
    "2% failures": rare_failures,
    "0/1": successes,
}
FAULTS = {f"{name}, loss 3": planted(name) for name in REGIONS} | {
    "threshold, loss 1": planted(loss=1.0),
    "heavy tails, loss 3": planted(luck=heavy_tails),
    "0/1, always fails": planted(luck=successes),
}
NO_FAULTS = {
    f"{kind}, {name}": even(luck, loss)
    for kind, loss in (("equal", 0.0), ("evenly worse", 1.0))
    for name, luck in LUCKS.items()
}


def simulate(scores, episodes, nights=NIGHTS):
    """The shares of nights that name the planted feature `obs[1]`, any rule, and a feature with no part."""
    generator, settings, counts = np.random.default_rng(0), Comparison(), np.zeros(3)
    for _ in range(nights):
        starts = generator.standard_normal((episodes, len(FEATURES)))
        segments = confirmed_segments(Starts(FEATURES, starts), *scores(generator, starts), settings)
        named = {condition.column for each in segments for condition in each.rule.conditions}
        counts += 1 in named, bool(named), bool(named - {1, 2})
    return counts / nights


def targets(nights=NIGHTS, episodes=400):
    """A planted fault's feature is named (target: at least 90%), and any rule where there is none (5%)."""
    return {
        "planted": simulate(planted(), episodes, nights)[0],
        "equal": simulate(even(normal, 0.0), episodes, nights)[1],
        "evenly worse": simulate(even(normal, 1.0), episodes, nights)[1],
    }


class Spoiled:
    """A SAC agent with slightly other actions. With a `limit`, it has half its torque after faster starts."""

    def __init__(self, model, limit=np.inf):
        self.model, self.limit = model, limit

    def initial_state(self):
        return np.zeros(1)

    def __call__(self, observations, torque):
        torque = np.where(torque == 0, np.where(observations[:, [2]] > self.limit, 0.5, 1.0), torque)
        return 2 * torque * np.tanh(np.asarray(self.model(observations)[0]) + 0.05), torque


def real_agent(episodes=400):
    """Pendulum starts at a speed, `obs[2]`, that is uniform from -1 to 1."""
    agent = rleval.load_policy(AGENT)
    for seed in range(NIGHTS_OF_AN_AGENT):
        champion = rleval.evaluate(agent, "Pendulum-v1", duration=episodes, seed=seed)
        for name, limit in (("spoiled", 0.8), ("sound", np.inf)):
            policy = rleval.load_policy(Spoiled(agent.model, limit), output="actions")
            why = rleval.explain(
                rleval.evaluate(policy, "Pendulum-v1", duration=episodes, seed=seed), champion
            )
            found = "; ".join(f"{row.rule} ({row.difference:.1f})" for row in why.segments.itertuples())
            print(f"  seed {seed}, {name:<8} {found or '-'}")


def main():
    print(f"The targets, on {NIGHTS} nights: the planted feature is named, or with no fault any rule")
    for episodes in SIZES:
        shares = ", ".join(f"{name} {share:.1%}" for name, share in targets(episodes=episodes).items())
        print(f"  {episodes:>4} episodes: {shares}")
    nights = NIGHTS_OF_OTHER_CASES
    print(f"A fault in a tenth of the starts, on {nights} nights: its feature is named (and a wrong one)")
    print(f"  {'episodes':<28}" + "".join(f"{each:>16}" for each in SIZES))
    for name, scores in FAULTS.items():
        shares = [simulate(scores, each, nights) for each in SIZES]
        print(f"  {name:<28}" + "".join(f"{f'{right:.1%} ({wrong:.1%})':>16}" for right, _, wrong in shares))
    print("No fault: any rule is named")
    for name, scores in NO_FAULTS.items():
        print(f"  {name:<28}" + "".join(f"{simulate(scores, each, nights)[1]:>16.1%}" for each in SIZES))
    print("SAC on Pendulum, against a copy that is spoiled where obs[2] > 0.8, and one that is not")
    real_agent()


if __name__ == "__main__":
    main()
