"""One trial of the SURE study: an image undersampled once, its true error, and every estimate of that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...undersampling import Network, Operator, full_image, undersample

ESTIMATORS = ("plain SURE", "coloured SURE", "leave-out", "counted leave-out")
BLOCK = 16
_RESIDUAL_PIXELS = 1000


class Trials(NamedTuple):
    """Sums of squares are over the whole image. Pairs are of the zero-filled and the compensated input."""

    energy: Float[np.ndarray, "*trials"]
    input_errors: Float[np.ndarray, "*trials 2"]
    slopes: Float[np.ndarray, "*trials 2"]
    """Of the residual against the truth: 0 for an unbiased input."""
    residuals: Float[np.ndarray, "*trials 2 pixels"]
    """Real parts at random pixels, in units of their RMS."""
    variance: Float[np.ndarray, "*trials"]
    error: Float[np.ndarray, "*trials"]
    estimates: Float[np.ndarray, "*trials estimators"]
    map_r: Float[np.ndarray, "*trials 2 estimators"]
    """Between the estimated and the true map: over pixels, and over blocks."""


class Maps(NamedTuple):
    truth: Float[np.ndarray, "depth width"]
    recovered: Float[np.ndarray, "depth width"]
    error: Float[np.ndarray, "depth width"]
    estimates: Float[np.ndarray, "estimators depth width"]


def stacked(trials: Sequence[Trials]) -> Trials:
    return Trials(*map(np.stack, zip(*trials, strict=True)))


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Pearson's r; NaN where either does not vary."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def _block_means(values: Float[np.ndarray, "depth width"]) -> Float[np.ndarray, "rows columns"]:
    return values.reshape(-1, BLOCK, values.shape[1] // BLOCK, BLOCK).mean(axis=(1, 3))


def run_trial(
    operator: Operator, rate: float, network: Network, rng: np.random.Generator
) -> tuple[Trials, Maps]:
    measured = undersample(operator, rate, rng)
    left_out = measured.leave_out(network, rng)
    stein = (measured.white_sure(network, rng), measured.coloured_sure(network, rng))
    estimates = np.stack(
        [
            *(risk.per_pixel for risk in stein),
            left_out.per_pixel,
            left_out.per_pixel * measured.count_correction,
        ]
    )

    truth = full_image(operator).numpy()
    energy, error = np.sum(np.abs(truth) ** 2), np.abs(left_out.estimate - truth) ** 2
    residuals = np.stack([measured.zero_filled.numpy(), measured.compensated.numpy()]) - truth
    real = np.real(residuals).reshape(2, -1)
    trial = Trials(
        energy=energy,
        input_errors=np.sum(np.abs(residuals) ** 2, axis=(1, 2)),
        slopes=np.real(np.sum(residuals * truth.conj(), axis=(1, 2))) / energy,
        residuals=rng.choice(real, _RESIDUAL_PIXELS, axis=1)
        / np.sqrt(np.mean(real**2, axis=1, keepdims=True)),
        variance=measured.variance.sum(),
        error=error.sum(),
        estimates=estimates.sum(axis=(1, 2)),
        map_r=np.array(
            [
                [correlation(view(each), view(error)) for each in estimates]
                for view in (np.asarray, _block_means)
            ]
        ),
    )
    return trial, Maps(np.abs(truth), np.abs(left_out.estimate), error, estimates.astype(np.float32))
