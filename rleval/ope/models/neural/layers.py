"""Layers of several networks at once, and their optimiser. The first axis of every tensor is the member."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

_MOMENTUM, _MEMORY, _DECAY = 0.9, 0.99, 0.01
_STEPS_PER_BASIS = 40
_WARM_UP = 50


class Dense(nn.Module):
    """The bias is the last row of the weights, so that the optimiser sees one matrix."""

    def __init__(
        self, members: int, inputs: int, outputs: int, generator: torch.Generator, gain: float = 1.0
    ):
        super().__init__()
        weights = torch.randn(members, inputs + 1, outputs, generator=generator)
        self.weights = nn.Parameter(weights * gain / math.sqrt(inputs + 1))

    def forward(self, rows: Tensor) -> Tensor:
        matrix, bias = torch.split(self.weights, [rows.shape[2], 1], dim=1)
        return torch.baddbmm(bias, rows, matrix)


class Soap:
    """Adam in the eigenbases of each gradient's rows and columns (Vyas et al., 2024).

    Rollouts add up the errors of hundreds of steps, and Adam is slow to make those small enough.
    """

    def __init__(self, parameters: Iterable[Tensor], rate: float, steps: int) -> None:
        self._matrices = list(map(_Matrix, parameters))
        self._rate, self._steps, self._done = rate, steps, 0

    @torch.no_grad()
    def step(self) -> None:
        """The rate falls to 0 over the steps."""
        self._done += 1
        rate = self._rate * min(self._done / _WARM_UP, 1, 1.5 * (1 - self._done / self._steps))
        for each in self._matrices:
            each.update(rate, self._done)


class _Matrix:
    def __init__(self, weights: Tensor) -> None:
        self._weights = weights
        self._mean, self._square = torch.zeros_like(weights), torch.zeros_like(weights)
        self._grams = [weights.new_zeros(len(weights), size, size) for size in weights.shape[1:]]
        self._bases: list[Tensor] = []

    def update(self, rate: float, step: int) -> None:
        assert self._weights.grad is not None
        gradient, self._weights.grad = self._weights.grad, None
        if step % 2:
            for gram, side in zip(self._grams, (gradient, gradient.mT), strict=True):
                gram.baddbmm_(side, side.mT, beta=_MEMORY**2)
        if step % _STEPS_PER_BASIS == 1:
            # On the CPU, as not every device has it. Eigenvalues come sorted, so squares keep their places.
            found = (torch.linalg.eigh(gram.cpu().double()).eigenvectors for gram in self._grams)
            mean = self._unrotated(self._mean) if self._bases else self._mean
            self._bases = [each.float().to(gradient.device) for each in found]
            self._mean = self._rotated(mean)
        rotated = self._rotated(gradient)
        self._mean.lerp_(rotated, 1 - _MOMENTUM)
        self._square.lerp_(rotated.square_(), 1 - _MEMORY)
        direction = self._unrotated(self._mean / self._square.sqrt().add_(1e-12))
        unbiased = math.sqrt(1 - _MEMORY**step) / (1 - _MOMENTUM**step)
        self._weights.mul_(1 - rate * _DECAY).sub_(direction, alpha=rate * unbiased)

    def _rotated(self, matrix: Tensor) -> Tensor:
        return self._bases[0].mT @ matrix @ self._bases[1]

    def _unrotated(self, matrix: Tensor) -> Tensor:
        return self._bases[0] @ matrix @ self._bases[1].mT
