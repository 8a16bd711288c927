"""Hand-made players. Each gets a batch of one agent's observations, and gives a logit for each action."""

import numpy as np

LINES = np.array([[0, 1, 2], [3, 4, 5], [6, 7, 8], [0, 3, 6], [1, 4, 7], [2, 5, 8], [0, 4, 8], [2, 4, 6]])
CELLS_OF_LINE = np.eye(9)[LINES].sum(axis=1)


def anywhere(seen):
    """Tic-tac-toe at random. rleval applies the mask."""
    return np.zeros((len(seen["observation"]), 9))


def wary(seen):
    """Complete a line, or else block one, and otherwise favour the cells that lie in many."""
    mine, theirs = (seen["observation"][..., side].reshape(-1, 9) @ CELLS_OF_LINE.T for side in (0, 1))
    return (40 * (mine == 2) + 20 * (theirs == 2) + 1) @ CELLS_OF_LINE


def speaker(goals):
    """It sees the goal's colour, and says which landmark has it."""
    return 50 * goals


def listener(seen):
    """It sees its velocity, where three landmarks lie, and what was said."""
    velocity, landmarks, word = seen[:, :2], seen[:, 2:8].reshape(-1, 3, 2), seen[:, 8:]
    x, y = ((landmarks * word[:, :, None]).sum(axis=1) - 0.3 * velocity).T
    return 50 * np.stack([0 * x + 0.05, -x, x, -y, y], axis=1)
