"""Random undersampling, density compensation and data consistency, for any linear way of making an image."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from jaxtyping import Bool, Complex64, Float, Float32
from torch import Tensor

from ..calibration.sure import Risk, leave_out_risk, sure

Image = Complex64[Tensor, "depth width"]
Weights = Float[np.ndarray, "*samples"]
Network = Callable[[Image], Image]


class Operator(Protocol):
    """The samples of one image. Each sample makes a small image of its own, and these add up to the whole."""

    def density(self, rate: float) -> Weights:
        """Each sample's chance of being kept, so that one in `rate` is."""
        ...

    def image(self, weights: Weights) -> Image:
        """The weighted sum of the samples' images."""
        ...

    def power(self, weights: Weights) -> Float32[Tensor, "depth width"]:
        """The weighted sum of their squared magnitudes."""
        ...

    def part_of(self, guess: Image, weights: Weights) -> Image:
        """What `image` would give if the samples were those of `guess`. Differentiable."""
        ...


@dataclass(frozen=True, eq=False)
class Undersampled:
    """What a scanner measured. Every sample outside `mask` has weight zero in all that follows."""

    operator: Operator
    density: Weights
    mask: Bool[np.ndarray, "*samples"]

    @property
    def zero_filled(self) -> Image:
        return self.operator.image(self.mask.astype(np.float32))

    @cached_property
    def compensated(self) -> Image:
        """Its mean over masks is the full image."""
        return self.operator.image(self.mask / self.density)

    @cached_property
    def variance(self) -> Float32[np.ndarray, "depth width"]:
        """An unbiased estimate of how far `compensated` lies from the full image, squared."""
        return self.operator.power(self.mask * (1 - self.density) / self.density**2).numpy()

    @property
    def count_correction(self) -> float:
        """The number of missing samples, over the number that the kept ones stand for.

        A mask that happens to keep many samples has a small error and a large estimate of it. This factor
        takes that out, at the price of a bias of about one over the number kept.
        """
        stood_for = float(np.sum(self.mask * (1 - self.density) / self.density))
        return float(np.sum(~self.mask)) / stood_for if stood_for else 1.0

    def draw_residual(self, rng: np.random.Generator) -> Complex64[np.ndarray, "depth width"]:
        """Noise whose covariance is an unbiased estimate of that of `compensated`."""
        signs = rng.choice((-1, 1), self.mask.shape)
        return self.operator.image(signs * self.mask * np.sqrt(1 - self.density) / self.density).numpy()

    def consistent(self, guess: Image, compensated: Image) -> Image:
        """Data consistency: `guess`, with the measured samples in place of its own.

        They are taken from `compensated`, so that a probe of that image reaches this step too.
        """
        measured = self.operator.part_of(compensated, self.density)
        return guess - self.operator.part_of(guess, self.mask.astype(np.float32)) + measured

    @torch.no_grad()
    def recover(self, network: Network, compensated: np.ndarray | None = None) -> np.ndarray:
        image = self.compensated if compensated is None else torch.from_numpy(compensated)
        return self.consistent(network(image), image).numpy()

    def white_sure(self, network: Network, rng: np.random.Generator) -> Risk:
        """Plain SURE: one variance for all pixels, and independent probes."""
        noisy, variance = self.compensated.numpy(), float(self.variance.mean())
        return sure(lambda image: self.recover(network, image), noisy, variance, probes=4, seed=rng)

    def coloured_sure(self, network: Network, rng: np.random.Generator) -> Risk:
        """SURE with the residual's own variance map and covariance."""
        noisy, draw = self.compensated.numpy(), self.draw_residual
        return sure(
            lambda image: self.recover(network, image), noisy, self.variance, draw_noise=draw, seed=rng
        )

    def leave_out(self, network: Network, rng: np.random.Generator) -> Risk:
        """The estimate that makes no assumption on the residual."""
        return leave_out_risk(
            lambda mask: replace(self, mask=mask).recover(network),
            lambda weights: self.operator.image(weights).numpy(),
            self.mask,
            self.density,
            self.variance,
            seed=rng,
        )


def undersample(operator: Operator, rate: float, rng: np.random.Generator) -> Undersampled:
    """Keep one sample in `rate` on average, each independently of the others."""
    density = operator.density(rate)
    return Undersampled(operator, density, rng.random(density.shape) < density)


def full_image(operator: Operator) -> Image:
    return operator.image(operator.density(1))
