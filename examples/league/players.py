"""Stand for three nights of self-play. Each leans to the move that beats the favourite of the one before."""

import numpy as np


def rock(observations):
    return np.tile([0.8, 0.1, 0.1], (len(observations), 1))


def paper(observations):
    return np.tile([0.1, 0.8, 0.1], (len(observations), 1))


def scissors(observations):
    return np.tile([0.1, 0.1, 0.8], (len(observations), 1))
