"""The optimisers and their schedules: ours, and the thesis's."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import Tensor, nn

from .network import DualBranchUNet
from .recipe import Recipe

_WARM_UP_SHARE = 0.01
_DECAY_SHARE = 0.7
_WEIGHT_DECAY = 0.05
_ADAM_STAGES = 5


def _as_matrix(kernel: Tensor) -> Tensor:
    """A channels-last kernel with one row for each output channel."""
    return kernel.permute(0, 2, 3, 1).reshape(len(kernel), -1)


class Optimiser(ABC):
    """The rate follows from the step's index, so a schedule has no state to save."""

    def __init__(
        self, network: DualBranchUNet, recipe: Recipe, steps: int, parts: list[torch.optim.Optimizer]
    ) -> None:
        self._network, self._recipe, self._steps, self._parts = network, recipe, steps, parts

    @abstractmethod
    def rate(self, index: int) -> float: ...

    def step(self, index: int) -> None:
        """Apply and clear the gradients."""
        for part in self._parts:
            part.param_groups[0]["lr"] = self.rate(index)
            part.step()
        self._network.zero_grad()

    def state_dict(self) -> list[dict[str, Any]]:
        return [part.state_dict() for part in self._parts]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for part, state in zip(self._parts, states, strict=True):
            part.load_state_dict(state)


class Muon(Optimiser):
    """Muon for the 3x3 convolutions, which learn in far fewer steps under it, and AdamW for the rest.

    For a channels-last network, whose kernels Muon can then see as matrices without a copy.
    """

    def __init__(self, network: DualBranchUNet, recipe: Recipe, steps: int) -> None:
        self._kernels = [weight for weight in network.parameters() if weight.shape[2:] == (3, 3)]
        self._matrices = [_as_matrix(kernel.detach()) for kernel in self._kernels]
        others = [weight for weight in network.parameters() if weight.shape[2:] != (3, 3)]
        muon = torch.optim.Muon(self._matrices, weight_decay=_WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw")
        super().__init__(network, recipe, steps, [muon, torch.optim.AdamW(others, weight_decay=0)])

    def rate(self, index: int) -> float:
        """Warms up, holds, and falls to zero."""
        done = (index + 0.5) / self._steps
        return self._recipe.learning_rate * min(done / _WARM_UP_SHARE, 1, (1 - done) / _DECAY_SHARE)

    def step(self, index: int) -> None:
        nn.utils.clip_grad_norm_(self._network.parameters(), 0.3)
        for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
            matrix.grad = None if kernel.grad is None else _as_matrix(kernel.grad)
        super().step(index)


class AdamPerBranch(Optimiser):
    """The encoder goes with the reconstruction branch, and is stepped once on both losses' gradients."""

    def __init__(self, network: DualBranchUNet, recipe: Recipe, steps: int) -> None:
        segmentation = [*network.segmentation.parameters(), *network.mask_head.parameters()]
        taken = set(segmentation)
        others = [weight for weight in network.parameters() if weight not in taken]
        super().__init__(network, recipe, steps, [torch.optim.Adam(others), torch.optim.Adam(segmentation)])

    def rate(self, index: int) -> float:
        return self._recipe.learning_rate * self._recipe.gamma ** (index * _ADAM_STAGES // self._steps)


OPTIMISERS = {"muon": Muon, "adam": AdamPerBranch}
