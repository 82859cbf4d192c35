"""Split-conformal bounds, with the scene rather than the frame as the independent unit."""

import hashlib
import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from jaxtyping import Float

from ..calibration import (
    BOUND_LEVEL,
    ERROR_FLOOR,
    INTERVAL_LEVEL,
    ErrorModel,
    SourceCalibration,
    error_features,
)
from ..errors import InputError
from ..result import Result

# A bound at this level exists from this many scenes on, and the rule that it corrects needs its own.
FEWEST_TO_BOUND = round(BOUND_LEVEL / (1 - BOUND_LEVEL))
FEWEST_TO_FIT = 10
FEWEST_SCENES = FEWEST_TO_BOUND + FEWEST_TO_FIT
_FIT_SHARE = 0.25
_RESIDUAL_KNOTS = 200
_RIDGE = 1e-3
_SHARE_OF_FLAT = 0.9


@dataclass(frozen=True, eq=False)
class Observation:
    """One healthy frame, through the deployed path and against its reference."""

    scene: int
    conditions: dict[str, float]
    mae: float
    das_mae: float
    flat_mae: float
    """Of the best single grey."""
    pixel_error: Float[np.ndarray, " pixels"]
    pixel_spread: Float[np.ndarray, " pixels"]

    @classmethod
    def of(
        cls,
        scene: int,
        conditions: dict[str, float],
        result: Result,
        reference: Float[np.ndarray, "depth width"],
        pixels: int,
    ) -> Self:
        assert result.image is not None and result.das is not None and result.uncertainty is not None
        errors = [np.abs(image - reference) for image in (result.image, result.das, np.median(reference))]
        mae, das_mae, flat_mae = (float(error.mean()) for error in errors)
        drawn = np.random.default_rng(zlib.crc32(reference.tobytes())).integers(reference.size, size=pixels)
        return cls(
            scene, conditions, mae, das_mae, flat_mae, errors[0].flat[drawn], result.uncertainty.flat[drawn]
        )


def typical(observations: Sequence[Observation], name: Literal["mae", "das_mae", "flat_mae"]) -> float:
    """The median, with each scene counted once."""
    values = [getattr(each, name) for each in observations]
    return float(np.quantile(values, 0.5, weights=_weights(observations), method="inverted_cdf"))


def default_tolerance(observations: Sequence[Observation]) -> float:
    """Better than plain DAS usually is, and clearly better than a flat grey picture."""
    return min(typical(observations, "das_mae"), _SHARE_OF_FLAT * typical(observations, "flat_mae"))


def fit_source(
    observations: Sequence[Observation], tolerance: float, level: float = BOUND_LEVEL
) -> SourceCalibration:
    """A quarter of the scenes fit the rules; the rest, which the rules never saw, measure how far they miss.

    `level` is the share of those that the bound is to cover, where audits have shown that BOUND_LEVEL will not do.
    """
    # Shuffled by a hash, so that a scene stays on its side while others come and go.
    scenes = sorted(
        {each.scene for each in observations}, key=lambda scene: hashlib.sha256(b"%d" % scene).digest()
    )
    assert len(scenes) >= FEWEST_SCENES
    for_fit = set(scenes[: max(FEWEST_TO_FIT, int(_FIT_SHARE * len(scenes)))])
    fitting = [each for each in observations if each.scene in for_fit]
    held_out = [each for each in observations if each.scene not in for_fit]
    offset, slope = _fit_interval(fitting, held_out)
    return SourceCalibration(
        scenes=len(scenes),
        frames=len(observations),
        tolerance=max(tolerance, ERROR_FLOOR),
        error=_fit_error(fitting, held_out, level),
        interval_offset=offset,
        interval_slope=slope,
        largest_mwur=max(each.conditions["mwur"] for each in observations),
        ranges=ranges_of([each.conditions for each in observations]),
    )


def _weights(observations: Sequence[Observation]) -> Float[np.ndarray, " frames"]:
    """Each scene weighs 1, however many frames it has."""
    frames = Counter(each.scene for each in observations)
    return np.array([1 / frames[each.scene] for each in observations])


def _fit_error(fitting: Sequence[Observation], held_out: Sequence[Observation], level: float) -> ErrorModel:
    typical_mwur = float(np.median([each.conditions["mwur"] for each in fitting]))
    if typical_mwur <= 0:
        raise InputError(
            "MWUR is 0 on most of these frames, so it cannot tell their error. Use frames of tissue."
        )

    def columns(observations: Sequence[Observation]) -> tuple[np.ndarray, np.ndarray]:
        features = [error_features(each.conditions, typical_mwur) for each in observations]
        return np.array(features), np.log([each.mae + ERROR_FLOOR for each in observations])

    intercept, slopes = _rising_line(*columns(fitting), _weights(fitting))
    features, log_errors = columns(held_out)
    residuals = log_errors - intercept - features @ slopes
    order, weights = np.argsort(residuals), _weights(held_out)
    # The new scene is the one in the divisor: it may lie above all that were seen.
    levels = (np.cumsum(weights[order]) / (round(weights.sum()) + 1)).round(9)
    level = min(level, levels[-1])
    at_bound = int(np.searchsorted(levels, level))
    levels = np.interp(levels, (0, level, 1), (0, BOUND_LEVEL, 1))
    knots = np.union1d(np.linspace(0, len(order) - 1, _RESIDUAL_KNOTS).astype(int), [at_bound])
    return ErrorModel(
        typical_mwur=typical_mwur,
        intercept=intercept,
        slopes=(float(slopes[0]), float(slopes[1])),
        bound_residual=float(residuals[order[at_bound]]),
        residuals=tuple(residuals[order[knots]].tolist()),
        residual_levels=tuple(levels[knots].tolist()),
    )


def _rising_line(
    features: Float[np.ndarray, "frames 2"],
    values: Float[np.ndarray, " frames"],
    weights: Float[np.ndarray, " frames"],
) -> tuple[float, Float[np.ndarray, " 2"]]:
    """Ridge regression with no negative slope: more disagreement between the passes must never lower the bound."""
    from scipy.optimize import nnls

    center, mean = np.average(features, axis=0, weights=weights), np.average(values, weights=weights)
    rows = np.vstack([(features - center) * np.sqrt(weights)[:, None], math.sqrt(_RIDGE) * np.eye(2)])
    slopes, _ = nnls(rows, np.append((values - mean) * np.sqrt(weights), (0, 0)))
    return float(mean - center @ slopes), slopes


def _fit_interval(fitting: Sequence[Observation], held_out: Sequence[Observation]) -> tuple[float, float]:
    """a and b of the half-width a + b x spread: the narrowest mix of the two, scaled on the held-out scenes."""

    def pixels(observations: Sequence[Observation]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        errors, spreads = np.concatenate(
            [[each.pixel_error, each.pixel_spread] for each in observations], axis=1
        )
        return errors, spreads, np.repeat(_weights(observations), len(observations[0].pixel_error))

    def covering_scale(mix: float, errors: np.ndarray, spreads: np.ndarray, weights: np.ndarray) -> float:
        ratios = errors / (1 - mix + mix * spreads / mean_spread)
        order = np.argsort(ratios)
        return float(
            ratios[order[np.searchsorted(np.cumsum(weights[order]), INTERVAL_LEVEL * math.fsum(weights))]]
        )

    fit_pixels = pixels(fitting)
    mean_spread = float(np.average(fit_pixels[1], weights=fit_pixels[2]))
    # Every mix has a mean of 1, so its scale is its mean width. The first is the constant interval.
    mix = min(np.arange(0, 1, 0.05).tolist(), key=lambda mix: covering_scale(mix, *fit_pixels))
    scale = covering_scale(mix, *pixels(held_out))
    return scale * (1 - mix), scale * mix / mean_spread


def ranges_of(conditions: Sequence[dict[str, float]]) -> dict[str, tuple[float, float]]:
    columns = {name: [each[name] for each in conditions] for name in conditions[0]}
    return {name: (min(values), max(values)) for name, values in columns.items()}
