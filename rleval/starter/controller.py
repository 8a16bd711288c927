"""A rough, noisy CartPole controller: the behaviour policy whose episodes are collected."""

import numpy as np
from numpy.typing import NDArray


def lean(observations: NDArray[np.float32]) -> NDArray[np.float64]:
    """For a batch of observations, the probabilities of pushing left and right."""
    angle, spin = observations[:, 2], observations[:, 3]
    right = 1 / (1 + np.exp(-(4 * angle + 0.75 * spin)))
    return np.stack([1 - right, right], axis=1)
