"""Muon for the 3x3 convolutions, which learn in far fewer steps under it, and AdamW for the rest."""

from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP_SHARE = 0.01
_DECAY_SHARE = 0.7
_WEIGHT_DECAY = 0.05


def _as_matrix(kernel: Tensor) -> Tensor:
    """A channels-last kernel with one row for each output channel."""
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


class Optimiser:
    """For a channels-last network, whose kernels Muon can then see as matrices without a copy."""

    def __init__(self, network: nn.Module, learning_rate: float, steps: int) -> None:
        self._network, self._learning_rate, self._steps = network, learning_rate, steps
        self._kernels = [weight for weight in network.parameters() if weight.shape[2:] == (3, 3)]
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = [weight for weight in network.parameters() if weight.shape[2:] != (3, 3)]
        self._parts = [
            torch.optim.Muon(self._matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, weight_decay=0),
        ]

    def step(self, index: int) -> None:
        """Apply and clear the gradients, at a rate that warms up, holds, and falls to zero."""
        done = (index + 0.5) / self._steps
        rate = self._learning_rate * min(done / _WARM_UP_SHARE, 1, (1 - done) / _DECAY_SHARE)
        nn.utils.clip_grad_norm_(self._network.parameters(), 0.3)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        for part in self._parts:
            part.param_groups[0]["lr"] = rate
            part.step()
        self._network.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)
