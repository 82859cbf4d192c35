"""Two ways to undersample: an image's Fourier coefficients, as in MRI, and a probe's receive elements."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import scipy.optimize
import torch
from jaxtyping import Complex64, Float32
from torch import Tensor

from ....edge.acquisition import Frame
from ....edge.front_ends.beamforming import DAS_WINDOW, SAMPLES_PER_PERIOD, plan_beamformer
from ....edge.front_ends.levels import condition, white_power
from ....edge.front_ends.spec import IMAGE_SHAPE
from ...undersampling import Image, Weights


class FourierSampling:
    """Single coefficients of an image's spectrum, kept with a chance that falls as 1 / frequency."""

    def __init__(self, image: Tensor) -> None:
        self._spectrum = torch.fft.fft2(image.to(torch.complex64))

    def density(self, rate: float) -> Weights:
        return _radial_density(tuple(self._spectrum.shape), rate)

    def image(self, weights: Weights) -> Image:
        return torch.fft.ifft2(self._spectrum * _tensor(weights))

    def power(self, weights: Weights) -> Float32[Tensor, "depth width"]:
        # Each coefficient's image is a wave of even magnitude.
        amplitude = self._spectrum.abs() / self._spectrum.numel()
        return (amplitude.square() * _tensor(weights)).sum().expand(self._spectrum.shape)

    def part_of(self, guess: Image, weights: Weights) -> Image:
        return torch.fft.ifft2(torch.fft.fft2(guess) * _tensor(weights))


@cache
def _radial_density(shape: tuple[int, ...], rate: float) -> Weights:
    radius = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.fftfreq(shape[1]))

    def density(fully_sampled_radius: float) -> Weights:
        return fully_sampled_radius / np.maximum(radius, fully_sampled_radius)

    return density(scipy.optimize.root_scalar(lambda r: density(r).mean() - 1 / rate, bracket=(1e-9, 1)).root)


@dataclass(frozen=True, eq=False)
class ElementSampling:
    """Whole receive elements, all kept with the same chance. The image is the complex delay-and-sum one."""

    echoes: Complex64[Tensor, "elements depth width"]
    """Each element's delayed and windowed signal."""
    share: Float32[Tensor, "elements depth width"]
    """Each element's part of a pixel's receive window. An echo in focus divides among them in this way."""

    @classmethod
    def of(cls, frame: Frame, region: tuple[slice, slice] = np.s_[:, :]) -> "ElementSampling":
        """A frame on the product's pixel grid, or a region of it. Magnitude 1 is the white of its picture."""
        samples, windows = condition(frame.samples), np.array([DAS_WINDOW], np.float32)
        whole = plan_beamformer(frame.acquisition, samples.shape, IMAGE_SHAPE)
        whole = replace(whole, row_z=whole.row_z[:: whole.rows_per_pixel].copy(), rows_per_pixel=1)
        white = white_power(np.square(whole(samples, windows)[0]).sum(axis=(1, 2)))
        cut = replace(whole, row_z=whole.row_z[region[0]], column_x=whole.column_x[region[1]])

        echoes = np.empty((samples.shape[1], len(cut.row_z), len(cut.column_x)), np.complex64)
        for element, echo in enumerate(echoes):
            alone = replace(cut, element_x=cut.element_x[[element]])
            echo.real, echo.imag = alone(samples[:, [element]].copy(), windows)[0][:, 0].transpose(1, 2, 0)
        # Without its carrier, the image looks alike at any depth, as a convolution needs.
        cycles = cut.row_z.astype(float) * (1 + cut.cos_angle) / SAMPLES_PER_PERIOD
        echoes *= (np.exp(-2j * np.pi * cycles) / np.sqrt(white)).astype(np.complex64)[:, None]

        aside = np.abs(cut.element_x[:, None, None] - cut.column_x)
        sine = aside / np.sqrt(aside**2 + cut.row_z[:, None] ** 2)
        window = ((DAS_WINDOW.half_width - sine) / DAS_WINDOW.ramp + 0.5).clip(0, 1)
        # At the probe's face a pixel can lie outside every window; its shares must still add up to 1.
        window += 1e-9
        return cls(torch.from_numpy(echoes), torch.from_numpy(window / window.sum(axis=0)))

    def density(self, rate: float) -> Weights:
        return np.full(len(self.echoes), 1 / rate)

    def image(self, weights: Weights) -> Image:
        return torch.view_as_complex(_weighted_sum(torch.view_as_real(self.echoes), weights))

    def power(self, weights: Weights) -> Float32[Tensor, "depth width"]:
        kept = self.echoes[np.flatnonzero(weights)]
        return _weighted_sum(kept.real.square() + kept.imag.square(), weights[weights != 0])

    def part_of(self, guess: Image, weights: Weights) -> Image:
        if np.ptp(weights) == 0:
            return guess * float(weights[0])
        return guess * _weighted_sum(self.share, weights)


def _tensor(weights: Weights) -> Tensor:
    return torch.tensor(weights, dtype=torch.float32)


def _weighted_sum(stack: Tensor, weights: Weights) -> Tensor:
    """Over the first axis, reading only the layers that count: a frame's stack is larger than the cache."""
    kept = np.flatnonzero(weights)
    total = torch.nn.functional.embedding_bag(
        torch.from_numpy(kept),
        stack.flatten(1),
        torch.tensor([0]),
        mode="sum",
        per_sample_weights=_tensor(weights[kept]),
    )
    return total.view(stack.shape[1:])
