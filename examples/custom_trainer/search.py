"""A trainer of one's own: random search over linear CartPole policies."""

import numpy as np

import rleval


def linear(weights):
    return rleval.load_policy(lambda observations: (observations @ weights > 0).astype(int), output="actions")


def train(context):
    generator = np.random.default_rng(context.seed)
    best, best_score, steps = None, -np.inf, 0
    for due in context.checkpoint_steps:
        while steps < due:
            policy = linear(generator.normal(size=4))
            played = rleval.collect(policy, context.env, duration=3, seed=context.seed + 1)
            steps += played.steps
            if played.steps > best_score:
                best, best_score = policy, played.steps
        yield due, best
