"""The gate on simulated nights: its false verdicts, and the episodes that pairing and early stopping save."""

from collections import Counter
from functools import partial

import numpy as np
from scipy import stats

from rleval.config import GateConfig
from rleval.verdict.sequential import decide

NIGHTS = 1000
GATE = GateConfig()

# From a standard normal luck to a return. With 100 episodes at the first look, 10 failures are expected.
RETURNS = {
    "normal": lambda luck: luck,
    "skewed": np.exp,
    "10% failures": lambda luck: np.where(luck < stats.norm.ppf(0.1), -100.0, 0.0),
    "0.5% failures": lambda luck: np.where(luck < stats.norm.ppf(0.005), -100.0, 0.0),
}


def night(generator, returns, shared, gain, gate=GATE):
    """`shared` is the share of the luck's variance that the seed fixes for both policies."""
    common, mine, theirs = generator.standard_normal((3, gate.max_episodes))
    candidate, champion = (
        returns(shared**0.5 * common + (1 - shared) ** 0.5 * own) for own in (mine, theirs)
    )
    decision = decide(gate, 0.95, lambda n: ({"return": candidate[:n] + gain}, {"return": champion[:n]}))
    return decision.outcome, decision.verdicts[0].n


def lopsided_night(generator, rate):
    """Equal means, but only the candidate has failures, and the champion pays for them evenly."""
    candidate, champion = generator.standard_normal((2, GATE.max_episodes))
    candidate += 100 * (rate - (generator.random(GATE.max_episodes) < rate))
    decision = decide(GATE, 0.95, lambda n: ({"return": candidate[:n]}, {"return": champion[:n]}))
    return decision.outcome, decision.verdicts[0].n


def simulate(one_night):
    generator = np.random.default_rng(0)
    outcomes, episodes = zip(*(one_night(generator) for _ in range(NIGHTS)), strict=True)
    return {name: count / NIGHTS for name, count in Counter(outcomes).items()}, np.mean(episodes)


def main():
    print(f"Equal policies, {NIGHTS} nights: false verdicts, of which false promotions")
    equals = {
        name: partial(night, returns=returns, shared=0.5, gain=0.0) for name, returns in RETURNS.items()
    }
    equals |= {f"{rate:.0%}, lopsided": partial(lopsided_night, rate=rate) for rate in (0.1, 0.01)}
    for name, one_night in equals.items():
        shares, _ = simulate(one_night)
        promoted = shares.get("better", 0)
        print(f"  {name:<14} {promoted + shares.get('regressed', 0):.1%}  {promoted:.1%}")
    print("A candidate better by 0.15 standard deviations: promoted, and mean episodes per policy")
    cases = {
        "paired, looks": {"shared": 0.8},
        "unpaired, looks": {"shared": 0.0},
        "paired, one look": {"shared": 0.8, "gate": GateConfig(min_episodes=GATE.max_episodes)},
    }
    for name, case in cases.items():
        shares, episodes = simulate(partial(night, returns=RETURNS["normal"], gain=0.15, **case))
        print(f"  {name:<17} {shares.get('better', 0):.1%}  {episodes:.0f}")


if __name__ == "__main__":
    main()
