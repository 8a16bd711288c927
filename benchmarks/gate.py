"""The gate on simulated nights: its false verdicts, and the episodes that pairing and early stopping save."""

from collections import Counter
from functools import partial

import explain
import numpy as np
from scipy import stats

from rleval.config import GateConfig
from rleval.verdict.sequential import Played, decide

NIGHTS = 1000
GATE = GateConfig()
RETURN = "return", None

# From a standard normal luck to a return. With 100 episodes at the first look, 10 failures are expected.
RETURNS = {
    "normal": lambda luck: luck,
    "skewed": np.exp,
    "10% failures": lambda luck: np.where(luck < stats.norm.ppf(0.1), -100.0, 0.0),
    "0.5% failures": lambda luck: np.where(luck < stats.norm.ppf(0.005), -100.0, 0.0),
}


def decided(gate, candidate, champion):
    """Each side's scores are by metric and variant. Gives the outcome, and the main check's episodes."""

    def play(who, variant, n):
        scores = candidate if who == "candidate" else champion
        return Played({metric: each[:n] for (metric, where), each in scores.items() if where == variant})

    found = decide(gate, 0.95, play)
    return found.outcome, found.checks[0]["episodes"]


def lucks(generator, shared=0.5):
    """For each side. `shared` is the share of the luck's variance that the seed fixes for both."""
    common, *own = generator.standard_normal((3, GATE.max_episodes))
    return [shared**0.5 * common + (1 - shared) ** 0.5 * each for each in own]


def night(generator, returns, shared, gain, gate=GATE):
    mine, theirs = map(returns, lucks(generator, shared))
    return decided(gate, {RETURN: mine + gain}, {RETURN: theirs})


def lopsided_night(generator, rate):
    """Equal means, but only the candidate has failures, and the champion pays for them evenly."""
    mine, theirs = lucks(generator, shared=0)
    mine += 100 * (rate - (generator.random(GATE.max_episodes) < rate))
    return decided(GATE, {RETURN: mine}, {RETURN: theirs})


def guarded_night(generator, margin):
    """Equal policies. With no margin a guard regresses most easily, and with a wide one it stops nothing."""
    guards = [
        {"metric": "return", "statistic": {"cvar": 0.05}},
        {"metric": "return", "statistic": "iqm", "variant": "noisy"},
        {"metric": "return", "statistic": {"quantile": 0.1}, "variant": "heavy"},
        {"metric": "return", "variant": "heavy"},
        {"metric": "collided", "direction": "min"},
    ]
    draws = {
        RETURN: lucks(generator),
        ("return", "noisy"): lucks(generator),
        ("return", "heavy"): [-np.exp(each) for each in lucks(generator)],
        ("collided", None): [1.0 * (each > 1.5) for each in lucks(generator)],
    }
    gate = GateConfig(guards=[each | {"margin": margin} for each in guards])
    return decided(gate, *({key: each[side] for key, each in draws.items()} for side in (0, 1)))


def long_tailed_night(generator):
    """A mean better by 0.3, and a spread so much wider that the 5% CVaR is worse by twice the margin."""
    margin, depth = 0.25, stats.norm.pdf(stats.norm.ppf(0.05)) / 0.05
    gate = GateConfig(guards=[{"metric": "return", "statistic": {"cvar": 0.05}, "margin": margin}])
    mine, theirs = lucks(generator)
    return decided(gate, {RETURN: 0.3 + mine * (1 + (0.3 + 2 * margin) / depth)}, {RETURN: theirs})


def limited_night(generator, limit, rate):
    """A candidate that is plainly better, and collides at this rate."""
    gate = GateConfig(requirements=[{"metric": "collided", "at_most": limit}])
    mine, theirs = lucks(generator)
    collided = 1.0 * (generator.random(GATE.max_episodes) < rate)
    return decided(gate, {RETURN: mine + 1, ("collided", None): collided}, {RETURN: theirs})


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
    print("Equal policies, with five guards and variants: false promotions, false regressions")
    for margin in (0, 5):
        shares, _ = simulate(partial(guarded_night, margin=margin))
        print(f"  margins of {margin}   {shares.get('better', 0):.1%}  {shares.get('regressed', 0):.1%}")
    shares, _ = simulate(long_tailed_night)
    print("A better mean, and a 5% CVaR worse by twice its margin: stopped, of which as regressed")
    print(f"  {1 - shares.get('better', 0):.1%}  {shares.get('regressed', 0):.1%}")
    print("A requirement on a rate: passes just over the limit (1.01 times), and at a third of it")
    for limit in (0.01, 0.05):
        found = (
            simulate(partial(limited_night, limit=limit, rate=limit * each))[0] for each in (1.01, 1 / 3)
        )
        print(f"  at most {limit:.0%}    ", *(f"{shares.get('better', 0):.1%} " for shares in found))
    print("Explaining 400 pairs: a planted fault's feature is named, or any rule where there is no fault")
    for name, share in explain.targets(NIGHTS).items():
        print(f"  {name:<14} {share:.1%}")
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
