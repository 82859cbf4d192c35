"""Split-conformal bounds, with the recording rather than the frame as the independent unit."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from ..edge.calibration import (
    BOUND_LEVEL,
    ERROR_FLOOR,
    INTERVAL_LEVEL,
    ErrorModel,
    SourceCalibration,
    error_features,
)
from ..edge.errors import InputError

# A bound at this level exists from this many recordings on, and the rule that it corrects needs its own.
FEWEST_TO_BOUND = round(BOUND_LEVEL / (1 - BOUND_LEVEL))
FEWEST_TO_FIT = 10
FEWEST_RECORDINGS = FEWEST_TO_BOUND + FEWEST_TO_FIT
_FIT_SHARE = 0.25
_RESIDUAL_KNOTS = 200
_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Observation:
    """One healthy frame, through the deployed path and against its reference."""

    clip: str
    conditions: dict[str, float]
    mae: float
    das_mae: float
    pixel_error: Float[np.ndarray, " pixels"]
    pixel_spread: Float[np.ndarray, " pixels"]


def require_enough(recordings: int, why_fewer: str = "") -> None:
    if recordings < FEWEST_RECORDINGS:
        raise InputError(
            f"a {BOUND_LEVEL:.0%} bound needs at least {FEWEST_RECORDINGS} independent recordings, and there are "
            f"{recordings}{why_fewer}. Frames of one clip count as one: record {FEWEST_RECORDINGS - recordings} more "
            "scenes, each in its own file."
        )


def fit_source(observations: Sequence[Observation], tolerance: float | None = None) -> SourceCalibration:
    """A quarter of the recordings fit the rules; the rest, which the rules never saw, measure how far they miss."""
    clips = list(dict.fromkeys(each.clip for each in observations))
    require_enough(len(clips))
    order = np.random.default_rng(0).permutation(len(clips))
    for_fit = {clips[index] for index in order[: max(FEWEST_TO_FIT, int(_FIT_SHARE * len(clips)))]}
    fitting = [each for each in observations if each.clip in for_fit]
    held_out = [each for each in observations if each.clip not in for_fit]
    if tolerance is None:
        tolerance = float(np.median([each.das_mae for each in observations]))
        if tolerance < ERROR_FLOOR:
            raise InputError(
                "the references are the plain DAS images, so DAS sets no tolerance. Pass --tolerance."
            )
    offset, slope = _fit_interval(fitting, held_out)
    return SourceCalibration(
        scenes=len(clips),
        frames=len(observations),
        tolerance=tolerance,
        error=_fit_error(fitting, held_out),
        interval_offset=offset,
        interval_slope=slope,
        largest_mwur=max(each.conditions["mwur"] for each in observations),
        ranges=_ranges(observations),
    )


def _weights(observations: Sequence[Observation]) -> Float[np.ndarray, " frames"]:
    """Each recording weighs 1, however many frames it has."""
    frames = Counter(each.clip for each in observations)
    return np.array([1 / frames[each.clip] for each in observations])


def _fit_error(fitting: Sequence[Observation], held_out: Sequence[Observation]) -> ErrorModel:
    from sklearn.linear_model import Ridge

    typical_mwur = float(np.median([each.conditions["mwur"] for each in fitting]))
    if typical_mwur <= 0:
        raise InputError(
            "MWUR is 0 on most of these frames, so it cannot tell their error. Use frames of tissue."
        )

    def columns(observations: Sequence[Observation]) -> tuple[np.ndarray, np.ndarray]:
        features = [error_features(each.conditions, typical_mwur) for each in observations]
        return np.array(features), np.log([each.mae + ERROR_FLOOR for each in observations])

    # No slope may be negative: more disagreement between the passes must never lower the bound.
    rule = Ridge(_RIDGE, positive=True).fit(*columns(fitting), sample_weight=_weights(fitting))
    features, log_errors = columns(held_out)
    residuals = log_errors - rule.predict(features)
    order, weights = np.argsort(residuals), _weights(held_out)
    # The new recording is the one in the divisor: it may lie above all that were seen.
    levels = (np.cumsum(weights[order]) / (round(weights.sum()) + 1)).round(9)
    at_bound = int(np.searchsorted(levels, BOUND_LEVEL))
    knots = np.union1d(np.linspace(0, len(order) - 1, _RESIDUAL_KNOTS).astype(int), [at_bound])
    return ErrorModel(
        typical_mwur=typical_mwur,
        intercept=float(rule.intercept_),
        slopes=tuple(np.ravel(rule.coef_).tolist()),
        bound_residual=float(residuals[order[at_bound]]),
        residuals=tuple(residuals[order[knots]].tolist()),
        residual_levels=tuple(levels[knots].tolist()),
    )


def _fit_interval(fitting: Sequence[Observation], held_out: Sequence[Observation]) -> tuple[float, float]:
    """a and b of the half-width a + b x spread: the narrowest mix of the two, scaled on the held-out recordings."""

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


def _ranges(observations: Sequence[Observation]) -> dict[str, tuple[float, float]]:
    columns = {name: [each.conditions[name] for each in observations] for name in observations[0].conditions}
    return {name: (min(values), max(values)) for name, values in columns.items()}
