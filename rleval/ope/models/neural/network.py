"""Networks that give the distribution of what follows a state and an action."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from rleval.ope.models.neural.layers import Dense

_WIDTH = 96
_LEAST_LOG_DEVIATION = -6
_EVENT_WEIGHT, _ENDING_WEIGHT = 0.2, 2.0


class Examples(NamedTuple):
    inputs: Tensor
    events: Tensor
    """0 or 1: whether the step terminates, and then the next value of each flag in the observation."""
    amounts: Tensor
    """The changes of the other numbers, the reward of a step that goes on, and that of one that does not."""
    is_known: Tensor
    """Which of the amounts the step shows."""
    weights: Tensor

    def take(self, rows: Tensor) -> "Examples":
        return Examples(*(each[rows] for each in self))


class StepNetwork(nn.Module):
    """Events are drawn first, and amounts are Gaussian given them. So a contact is not averaged with none."""

    def __init__(self, members: int, examples: Examples, generator: torch.Generator) -> None:
        super().__init__()
        inputs, events, amounts = (each.shape[1] for each in examples[:3])
        self.first = Dense(members, inputs, _WIDTH, generator)
        self.shared = Dense(members, _WIDTH, _WIDTH, generator)
        self.to_events = Dense(members, _WIDTH, events, generator, gain=0.1)
        self.from_events = Dense(members, events, _WIDTH, generator)
        self.later = nn.ModuleList(Dense(members, _WIDTH, _WIDTH, generator) for _ in range(2))
        self.to_amounts = Dense(members, _WIDTH, 2 * amounts, generator, gain=0.1)

    def event_logits(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Also what `amounts` goes on from."""
        hidden = functional.silu(self.first(inputs))
        hidden = hidden + functional.silu(self.shared(hidden))
        return self.to_events(hidden), hidden

    def amounts(self, hidden: Tensor, events: Tensor) -> tuple[Tensor, Tensor]:
        """Means, and logarithms of the deviations."""
        hidden = hidden + self.from_events(events)
        for layer in self.later:
            hidden = hidden + functional.silu(layer(hidden))
        mean, spread = self.to_amounts(hidden).chunk(2, dim=2)
        return mean, functional.softplus(spread - _LEAST_LOG_DEVIATION) + _LEAST_LOG_DEVIATION

    def loss(self, batch: Examples) -> Tensor:
        """Each likelihood is weighted by its deviation, so that hard steps count (Seitzer et al., 2022)."""
        logits, hidden = self.event_logits(batch.inputs)
        mean, log_deviation = self.amounts(hidden, batch.events)
        deviation = log_deviation.exp()
        of_amounts = (((mean - batch.amounts) / deviation).square() / 2 + log_deviation) * deviation.detach()
        of_events = functional.binary_cross_entropy_with_logits(logits, batch.events, reduction="none")
        total = (
            (of_amounts * batch.is_known).sum(2)
            + _ENDING_WEIGHT * of_events[..., 0]
            + _EVENT_WEIGHT * of_events[..., 1:].sum(2)
        )
        return (total * batch.weights).mean(1).sum()
