"""Two drivers of the mountain car. Each pushes the way that it rolls. A push costs its square in fuel."""

import numpy as np


def strong(observations):
    return np.where(observations[:, 1:] >= 0, 1.0, -1.0)


def thrifty(observations):
    return 0.6 * strong(observations)
