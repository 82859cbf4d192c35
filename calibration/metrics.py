"""How good an image or a mask is, and how sure a figure is. NaN marks a metric that a frame does not have."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.stats
from jaxtyping import Float, Shaped

from ..edge.uncertainty import MASK_THRESHOLD

Image = Float[np.ndarray, "depth width"]
Mask = Shaped[np.ndarray, "depth width"]

_RIM_PIXELS = 2
_RING_PIXELS = 12
_FEWEST_PIXELS = 64
_GCNR_BINS = 32
_SPECKLE_TREND_PIXELS = 6
_DARKEST_SPECKLE = 0.15
_RESAMPLES = 1000


def mae(image: Image, target: Image) -> float:
    return float(np.abs(image - target).mean())


def dice(mask: Mask, target_mask: Mask) -> float:
    """NaN where there is nothing to find: an empty frame would otherwise score 1 for free."""
    found, true = mask > MASK_THRESHOLD, target_mask > MASK_THRESHOLD
    return 2 * float((found & true).sum()) / float(found.sum() + true.sum()) if true.any() else np.nan


def psnr_db(image: Image, target: Image) -> float:
    return float(-10 * np.log10(max(float(np.square(image - target).mean()), 1e-12)))


def ssim(image: Image, target: Image) -> float:
    from skimage.metrics import structural_similarity

    return float(np.asarray(structural_similarity(image, target.astype(image.dtype), data_range=1)))


def flat_image(target: Image, target_mask: Mask | None = None) -> Image:
    """The best picture without any detail: one grey for each region. A network must beat it to mean anything."""
    inside = np.zeros(target.shape, bool) if target_mask is None else target_mask > MASK_THRESHOLD
    flat = np.empty_like(target)
    for region in (inside, ~inside):
        if region.any():
            flat[region] = np.median(target[region])
    return flat


def gcnr(image: Image, target_mask: Mask) -> float:
    """Generalised contrast-to-noise ratio between the masked regions and a ring around them."""
    true = (target_mask > MASK_THRESHOLD).view(np.uint8)
    inside = scipy.ndimage.minimum_filter(true, 2 * _RIM_PIXELS + 1) > 0
    near, far = (scipy.ndimage.maximum_filter(true, 2 * reach + 1) for reach in (_RIM_PIXELS, _RING_PIXELS))
    ring = far > near
    if min(inside.sum(), ring.sum()) < _FEWEST_PIXELS:
        return np.nan
    shares = [np.histogram(image[region], _GCNR_BINS, (0, 1))[0] / region.sum() for region in (inside, ring)]
    return float(1 - np.minimum(*shares).sum())


class Speckle(NamedTuple):
    snr: float
    """The envelope's mean over its spread: 1.91 for fully developed speckle, more when it is smoothed."""
    axial_fwhm_pixels: float
    lateral_fwhm_pixels: float
    """Of the envelope's autocovariance."""


def speckle_region(target: Image) -> Mask:
    """Where the target is even, visible tissue."""
    trend = scipy.ndimage.uniform_filter(target, _SPECKLE_TREND_PIXELS)
    size = 2 * _SPECKLE_TREND_PIXELS + 1
    darkest, brightest = scipy.ndimage.minimum_filter(trend, size), scipy.ndimage.maximum_filter(trend, size)
    return (darkest > _DARKEST_SPECKLE) & (brightest - darkest < 0.2)


def speckle(image: Image, region: Mask, dynamic_range_db: float) -> Speckle:
    if region.sum() < 16 * _FEWEST_PIXELS:
        return Speckle(np.nan, np.nan, np.nan)
    envelope = 10 ** (image * (dynamic_range_db / 20))
    grain = envelope / scipy.ndimage.gaussian_filter(envelope, _SPECKLE_TREND_PIXELS)
    mean, spread = float(grain[region].mean()), float(grain[region].std())
    if spread < 1e-4:
        return Speckle(np.nan, np.nan, np.nan)
    centred = np.where(region, grain - mean, 0) / spread
    return Speckle(mean / spread, _fwhm_pixels(centred, region), _fwhm_pixels(centred.T, region.T))


def _fwhm_pixels(standardised: np.ndarray, region: np.ndarray) -> float:
    before = 1.0
    for lag in range(1, len(region)):
        pairs = max((region[lag:] & region[:-lag]).sum(), 1)
        correlation = float((standardised[lag:] * standardised[:-lag]).sum() / pairs)
        if correlation < 0.5:
            return 2 * (lag - (0.5 - correlation) / (before - correlation))
        before = correlation
    return np.nan


def pearson(first: np.ndarray, second: np.ndarray) -> float:
    if len(first) < 3 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return np.nan
    return float(np.corrcoef(first, second)[0, 1])


def spearman(first: np.ndarray, second: np.ndarray) -> float:
    return pearson(scipy.stats.rankdata(first), scipy.stats.rankdata(second))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float
    """The 95% bootstrap interval; NaN with fewer than two independent recordings."""

    def __format__(self, spec: str) -> str:
        if np.isnan(self.value):
            return "–"
        return f"{self.value:{spec}}" + (
            "" if np.isnan(self.low) else f" ({self.low:{spec}} to {self.high:{spec}})"
        )


def bootstrap_interval(
    statistic: Callable[..., float | np.floating], *columns: np.ndarray, clips: np.ndarray | None = None
) -> Estimate:
    """`statistic` of the rows without NaN. Rows of one clip are resampled together, being no independent frames."""
    known = ~np.isnan(np.array(columns, float)).any(axis=0)
    if not known.any():
        return Estimate(np.nan, np.nan, np.nan)
    columns = tuple(np.asarray(column, float)[known] for column in columns)
    labels = np.arange(known.sum()) if clips is None else np.unique(clips[known], return_inverse=True)[1]
    count, rng = labels.max() + 1, np.random.default_rng(0)
    values = []
    for _ in range(_RESAMPLES if count > 1 else 0):
        rows = np.repeat(
            np.arange(len(labels)), np.bincount(rng.integers(count, size=count), minlength=count)[labels]
        )
        values.append(statistic(*(column[rows] for column in columns)))
    finite = [value for value in values if np.isfinite(value)]
    low, high = np.quantile(finite, (0.025, 0.975)).tolist() if finite else (np.nan, np.nan)
    return Estimate(float(statistic(*columns)), low, high)
