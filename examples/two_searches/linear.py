"""A linear policy, saved as a JSON list of weights."""

import json

import numpy as np


def load(path):
    weights = np.array(json.loads(path.read_text()))
    return lambda observations: observations @ weights
