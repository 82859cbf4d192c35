"""Estimates of an image's squared error that need no ground truth. docs/sure.md derives both.

With `noisy` = truth + noise of zero mean, any estimate's expected squared error is, in every pixel,
E|estimate - noisy|^2 - variance + 2 cov(estimate, noisy). The two functions differ in how they find the
covariance: Stein's lemma gives it for Gaussian noise, and leaving samples out gives it for a random mask.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float, Inexact

from ..edge.errors import InputError

Image = Inexact[np.ndarray, "*image"]
Map = Float[np.ndarray, "*image"]

# In units of the noise: small enough for a derivative, large enough to stand clear of float32 rounding.
_PROBE_STEP = 0.01


@dataclass(frozen=True, eq=False)
class Risk:
    """Unbiased, and so not always positive: average over a region before reading it."""

    estimate: Image
    distance: Map
    """Squared, from the estimate to the noisy image."""
    variance: Map
    covariance: Map
    """Between the estimate and the noisy image; under white noise it sums to variance x trace."""

    @property
    def per_pixel(self) -> Map:
        return self.distance - self.variance + 2 * self.covariance

    @property
    def total(self) -> float:
        return float(self.per_pixel.sum())


def sure(
    denoise: Callable[[Image], Image],
    noisy: Image,
    variance: Map | float,
    *,
    draw_noise: Callable[[np.random.Generator], Image] | None = None,
    probes: int = 8,
    seed: int | np.random.Generator = 0,
) -> Risk:
    """Stein's unbiased risk estimate of a deterministic `denoise`, in `probes` + 1 calls.

    `variance` is E|noise|^2, for all pixels or for each. Pixels are taken as independent, and complex noise
    as circular, unless `draw_noise` gives samples with the noise's own covariance.
    """
    if probes < 1:
        raise InputError(f"SURE needs at least one probe; got {probes}.")
    rng, noisy = np.random.default_rng(seed), np.asarray(noisy)
    noisy = _checked("The noisy image", noisy, noisy.shape)
    variance = _variance_map(variance, noisy.shape)
    signs = np.exp(0.5j * np.pi * np.arange(4)) if np.iscomplexobj(noisy) else np.array([1, -1])
    estimate = _checked("The denoised image", denoise(noisy.copy()), noisy.shape)
    covariance = np.zeros(noisy.shape)
    for _ in range(probes):
        probe = draw_noise(rng) if draw_noise else np.sqrt(variance) * rng.choice(signs, noisy.shape)
        nudged = noisy + _PROBE_STEP * _checked("The drawn noise", probe, noisy.shape)
        moved = _checked("The denoised image", denoise(nudged.astype(noisy.dtype)), noisy.shape) - estimate
        covariance += np.real(np.conj(probe) * moved) / (_PROBE_STEP * probes)
    return Risk(estimate, np.abs(estimate - noisy) ** 2, variance, covariance)


def leave_out_risk(
    recover: Callable[[Bool[np.ndarray, "*samples"]], Image],
    weighted_image: Callable[[Float[np.ndarray, "*samples"]], Image],
    mask: Bool[np.ndarray, "*samples"],
    density: Float[np.ndarray, "*samples"] | float,
    variance: Map | float,
    *,
    groups: int = 64,
    seed: int | np.random.Generator = 0,
) -> Risk:
    """The risk of `recover(mask)`, when each sample was kept independently with the chance `density`.

    `weighted_image(weights)` is the linear image of the samples, each times its weight, and `variance` that
    of the density-compensated image. Neither callable is asked for a sample outside `mask`. With a group for
    each kept sample it is unbiased for any `recover`; with fewer, for one that is linear in the samples.
    """
    mask = np.asarray(mask, bool)
    if np.shape(density) not in ((), mask.shape) or not np.all(
        np.greater(density, 0) & np.less_equal(density, 1)
    ):
        raise InputError(f"The density must be above 0 and at most 1: one number, or of shape {mask.shape}.")
    if groups < 2:
        raise InputError(f"Leaving samples out needs at least two groups; got {groups}.")
    noisy = np.asarray(weighted_image(mask / density))
    noisy = _checked("The weighted image", noisy, noisy.shape)
    variance = _variance_map(variance, noisy.shape)
    estimate = _checked("The recovered image", recover(mask.copy()), noisy.shape)

    by_chance = np.random.default_rng(seed).permutation(np.flatnonzero(mask & np.less(density, 1)))
    left_out = np.zeros((min(groups, len(by_chance)), *mask.shape), bool)
    for index, group in enumerate(left_out):
        group.flat[by_chance[index::groups]] = True
    losses = [
        estimate - _checked("The recovered image", recover(mask & ~group), noisy.shape) for group in left_out
    ]
    all_losses = sum(losses)
    covariance = np.zeros(noisy.shape)
    for group, loss in zip(left_out, losses, strict=True):
        # A sample's companions are a random part of the others, so their share of the loss can be removed.
        companions = (int(group.sum()) - 1) / max(len(by_chance) - 1, 1)
        own_loss = (loss - companions * all_losses) / (1 - companions)
        covariance += np.real(np.conj(weighted_image(group * (1 - density) / density)) * own_loss)
    return Risk(estimate, np.abs(estimate - noisy) ** 2, variance, covariance)


def _checked(name: str, values: Image, shape: tuple[int, ...]) -> Image:
    """A floating-point copy, since a callable may reuse its output buffer."""
    values = np.asarray(values)
    if values.shape != shape:
        raise InputError(f"{name} has shape {values.shape}; expected {shape}.")
    if not np.isfinite(values).all():
        raise InputError(f"{name} holds NaN or infinity.")
    return values.astype(np.result_type(values.dtype, np.float32))


def _variance_map(variance: Map | float, shape: tuple[int, ...]) -> Map:
    values = np.full(shape, variance) if np.ndim(variance) == 0 else np.asarray(variance)
    if (values < 0).any():
        raise InputError("The variance cannot be negative.")
    return _checked("The variance", values, shape)
