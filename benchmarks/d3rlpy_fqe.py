"""d3rlpy's FQE on a log and a target's actions, as `ope_d3rlpy.py` saves them. It runs in d3rlpy's venv."""

import sys
from types import SimpleNamespace

import d3rlpy
import numpy as np
import torch

# By default a backup takes 100 updates at a rate of 1e-4, and 400 backups would take three times as long.
UPDATES, SETTINGS = 15_000, {"target_update_interval": 35, "learning_rate": 5e-4, "gamma": 0.99}


def value(log, wanted):
    """The target is a table of its actions in the logged states, which is all that FQE asks of it."""
    states = ((log["states"] - log["states"].mean(axis=0)) / (log["states"].std(axis=0) + 1e-6)).astype("f")
    row_of = {each.tobytes(): row for row, each in enumerate(states)}
    ends = log["terminals"] | log["timeouts"]

    def act(batch):  # After a termination, the state is all zeros and does not count.
        return torch.as_tensor(wanted[[row_of.get(each.tobytes(), 0) for each in batch.numpy()]])

    scale = log["rewards"].std()
    dataset = d3rlpy.dataset.MDPDataset(
        states, log["actions"], log["rewards"] / scale, log["terminals"], log["timeouts"]
    )
    kind = d3rlpy.ope.DiscreteFQE if wanted.ndim == 1 else d3rlpy.ope.FQE
    fqe = kind(
        SimpleNamespace(impl=SimpleNamespace(predict_best_action=act)), d3rlpy.ope.FQEConfig(**SETTINGS)
    )
    quiet = {"show_progress": False, "logger_adapter": d3rlpy.logging.NoopAdapterFactory()}
    fqe.fit(dataset, n_steps=UPDATES, n_steps_per_epoch=UPDATES, **quiet)
    first = np.r_[True, ends[:-1]]
    return scale * fqe.predict_value(states[first], wanted[first]).mean()


if __name__ == "__main__":
    d3rlpy.seed(0)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    saved = dict(np.load(sys.argv[1]))
    print(*[value(saved, each) for each in saved["wanted"]])
