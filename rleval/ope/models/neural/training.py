"""Training the members of an ensemble, in teams that run side by side."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn

from rleval.ope.models.neural.layers import Soap
from rleval.ope.models.neural.network import Examples, StepNetwork
from rleval.runtime import progress

_TEAMS = 2
"""Each has one thread and its own random numbers, so the result does not depend on the number of cores."""
_BATCH, _RATE, _LARGEST_GRADIENT = 512, 4e-3, 3.0
_UPDATES_PER_REPORT = 50


class _Team:
    def __init__(self, examples: Examples, pools: Sequence[Tensor], updates: int, seed: int) -> None:
        self._examples, self._pools, self._generator = examples, pools, torch.Generator().manual_seed(seed)
        self.network = StepNetwork(len(pools), examples, self._generator).to(examples.inputs.device)
        self._optimiser = Soap(self.network.parameters(), _RATE, updates)

    def train(self, updates: int) -> None:
        torch.set_flush_denormal(True)  # For this thread. Tiny gradients are slow otherwise.
        for _ in range(updates):
            rows = [
                pool[torch.randint(len(pool), (_BATCH,), generator=self._generator)] for pool in self._pools
            ]
            torch.autograd.backward(self.network.loss(self._examples.take(torch.stack(rows))))
            nn.utils.clip_grad_norm_(self.network.parameters(), _LARGEST_GRADIENT)
            self._optimiser.step()


def trained(examples: Examples, pools: Sequence[Tensor], updates: int, seed: int) -> StepNetwork:
    """Each member draws its examples from its own pool of rows."""
    size = len(pools) // _TEAMS
    teams = [
        _Team(examples, pools[at * size : (at + 1) * size], updates, (seed * _TEAMS + at) % 2**63)
        for at in range(_TEAMS)
    ]
    with ThreadPoolExecutor(_TEAMS) as threads, progress.stage("(model)"):
        for done in range(0, updates, _UPDATES_PER_REPORT):
            more = min(_UPDATES_PER_REPORT, updates - done)
            list(threads.map(_Team.train, teams, [more] * _TEAMS))
            progress.report(done + more, updates, "updates")
    whole = StepNetwork(len(pools), examples, torch.Generator()).to(examples.inputs.device)
    parts = [team.network.state_dict() for team in teams]
    whole.load_state_dict({name: torch.cat([part[name] for part in parts]) for name in parts[0]})
    return whole.requires_grad_(False)
