"""Tables of scores for `compare_methods`."""

import numpy as np
import pandas as pd

import rleval


def table(**methods):
    """Each method's scores are a list of runs, or runs by tasks. The tasks are named t0, t1 and so on."""
    rows = [
        (method, f"t{task}", run, score)
        for method, scores in methods.items()
        for (run, task), score in np.ndenumerate(np.array(scores, float).reshape(len(scores), -1))
    ]
    return pd.DataFrame(rows, columns=["method", "task", "run", "score"])


def judged(scores, **options):
    return rleval.compare_methods(scores, candidate="new", baseline="old", **options)


def compared(new, old, **options):
    return judged(table(new=new, old=old), **options)
