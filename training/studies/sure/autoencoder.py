"""The variational autoencoder that recovers an undersampled image, and its training."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from jaxtyping import Complex64, Float32
from torch import Tensor, nn

from ....edge.progress import Progress
from ...undersampling import Image, Operator, full_image, undersample

SIDE_MULTIPLE = 16
_CHANNELS = (2, 24, 32, 48, 64)
_LATENT = 16
_BATCH = 4
_LEARNING_RATE = 2e-3
_KL_WEIGHT = 1e-3


class Autoencoder(nn.Module):
    """Four convolutions down, dense layers for the latent mean and spread, four transposed convolutions up.

    The dense layers see one 16 x 16 cell at a time, so a network trained on patches takes whole frames.
    Skips carry the speckle, which no small latent code can hold.
    """

    def __init__(self) -> None:
        super().__init__()
        steps = list(pairwise(_CHANNELS))
        # Without biases, dark regions are treated as bright ones are.
        self.down = nn.ModuleList(nn.Conv2d(few, many, 4, 2, 1, bias=False) for few, many in steps)
        self.mean = nn.Linear(_CHANNELS[-1], _LATENT)
        self.log_variance = nn.Linear(_CHANNELS[-1], _LATENT)
        self.expand = nn.Linear(_LATENT, _CHANNELS[-1])
        self.up = nn.ModuleList(
            nn.ConvTranspose2d(many, few, 4, 2, 1, bias=False) for few, many in steps[::-1]
        )

    def forward(
        self, images: Complex64[Tensor, "batch depth width"]
    ) -> tuple[Complex64[Tensor, "batch depth width"], Float32[Tensor, ""]]:
        """The images, and the mean KL divergence from the unit Gaussian. Only training samples the latent."""
        pairs = torch.view_as_real(images)
        level = pairs.square().mean((1, 2, 3), keepdim=True).sqrt().clamp_min(1e-12)
        values, skips = (pairs / level).permute(0, 3, 1, 2), []
        for layer in self.down:
            values = nn.functional.leaky_relu(layer(values), 0.2)
            skips.append(values)
        cells = skips.pop().movedim(1, -1)
        mean, log_variance = self.mean(cells), self.log_variance(cells).clamp(-20, 10)
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp() if self.training else mean
        values = self.expand(latent).movedim(-1, 1)
        for layer in self.up:
            values = layer(values)
            if skips:
                values = nn.functional.leaky_relu(values, 0.2) + skips.pop()
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).mean() / 2
        return torch.view_as_complex((values.permute(0, 2, 3, 1) * level).contiguous()), divergence

    def guess(self, image: Image) -> Image:
        return self(image[None])[0][0]


def train_autoencoder(patches: Sequence[Operator], rate: float, steps: int, seed: int = 0) -> Autoencoder:
    """Squared error after data consistency, plus the KL term. Every step draws new masks.

    The patches share one shape, whose sides are multiples of SIDE_MULTIPLE.
    """
    torch.manual_seed(seed)
    rng = np.random.default_rng(seed)
    network = Autoencoder().to(memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]
    optimiser = torch.optim.Adam(network.parameters(), _LEARNING_RATE, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    truths = torch.view_as_real(torch.stack([full_image(patch) for patch in patches]))
    for _ in Progress(range(steps), f"training at {rate:g}x", disable=None, leave=False):
        chosen = rng.integers(len(patches), size=_BATCH)
        batch = [undersample(patches[index], rate, rng) for index in chosen]
        guesses, divergence = network(torch.stack([each.compensated for each in batch]))
        images = [
            each.consistent(guess, each.compensated) for each, guess in zip(batch, guesses, strict=True)
        ]
        error = (torch.view_as_real(torch.stack(images)) - truths[chosen]).square().mean((1, 2, 3))
        # Relative to each patch, or the few brightest would be all that is learnt.
        energy = truths[chosen].square().mean((1, 2, 3)).clamp_min(1e-12)
        optimiser.zero_grad()
        ((error / energy).mean() + _KL_WEIGHT * divergence).backward()
        nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimiser.step()
        schedule.step()
    return network.eval()
