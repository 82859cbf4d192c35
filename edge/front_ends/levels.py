"""From a scanner's arbitrary gain to the 0-to-1 scale of our images."""

import numba
import numpy as np
from jaxtyping import Float32, Inexact, Shaped

from ..errors import FrameRejected

# White is the brightest pixel, so nothing burns out; but at least this far above the mean envelope,
# so that even tissue is grey and does not flicker with its brightest speckle.
HEADROOM_DB = 20.0
SMALLEST_POWER = 1e-30
_BEYOND_CHANCE = 25
# Sums of larger samples overflow single precision.
_LARGEST = 1e30


def single_precision(
    samples: Shaped[np.ndarray, "samples elements"],
) -> Inexact[np.ndarray, "samples elements"]:
    """A copy in the layout that the kernels take."""
    return np.array(samples, np.complex64 if np.iscomplexobj(samples) else np.float32, order="C")


def condition(samples: Shaped[np.ndarray, "samples elements"]) -> Inexact[np.ndarray, "samples elements"]:
    """Single precision, each element's offset removed, and a peak of one, whatever the scanner's units.

    Blank rows at either end become zero, and are no part of the offset.
    """
    conditioned = single_precision(samples)
    _centre_and_scale(conditioned.view(np.float32), np.iscomplexobj(conditioned))
    return conditioned


def require_usable(samples: np.ndarray) -> np.ndarray:
    """The conditioned samples, unless there is nothing to make a picture of."""
    if samples.dtype.kind in "fc":
        with np.errstate(over="ignore"):
            values = single_precision(samples).view(np.float32)
        if not -_LARGEST < values.min() <= values.max() < _LARGEST:
            raise FrameRejected(
                "non_finite",
                f"The frame holds NaN, infinite or absurd (over {_LARGEST:g}) samples. Check the sender's dtype.",
            )
    conditioned = condition(samples)
    if not conditioned[len(conditioned) // 2].any() and not conditioned.any():
        raise FrameRejected(
            "blank", "Every element holds one constant value. Check that the scanner is acquiring."
        )
    return conditioned


@numba.njit(nogil=True, fastmath={"nnan", "ninf", "nsz"}, cache=True)
def _centre_and_scale(values: np.ndarray, is_iq: bool) -> None:
    rows, columns = values.shape
    start, stop = 1, rows - 1
    while start < rows and np.array_equal(values[start], values[0]):
        start += 1
    while stop > start and np.array_equal(values[stop - 1], values[-1]):
        stop -= 1
    start, stop = (start if start > 1 else 0), (stop if stop < rows - 1 else rows)
    if start >= stop:
        values[:] = 0
        return
    live = values[start:stop]
    # Measured from the first row, so that a stuck element becomes exactly zero.
    first = live[0].copy()
    total, top, bottom = np.zeros(columns, np.float32), first.copy(), first.copy()
    for row in range(len(live)):
        for column in range(columns):
            total[column] += live[row, column] - first[column]
            top[column] = max(top[column], live[row, column])
            bottom[column] = min(bottom[column], live[row, column])
    offset = first + total / np.float32(len(live))
    if is_iq:
        # In IQ, zero frequency is the middle of the echoes' band: a mean that chance explains is signal.
        scatter, shift = np.zeros(columns), 0.0
        for row in range(len(live)):
            for column in range(columns):
                scatter[column] += np.float64(live[row, column] - offset[column]) ** 2
        for column in range(columns):
            if top[column] > bottom[column]:
                shift += np.float64(offset[column]) ** 2
        if shift * len(live) ** 2 < _BEYOND_CHANCE * scatter.sum():
            for column in range(columns):
                if top[column] > bottom[column]:
                    offset[column] = 0
    scale = np.float32(1 / max((top - offset).max(), (offset - bottom).max(), 1e-37))
    for row in range(len(live)):
        for column in range(columns):
            live[row, column] = (live[row, column] - offset[column]) * scale
    values[:start] = 0
    values[stop:] = 0


def white_power(das_power: Float32[np.ndarray, "depth width"]) -> float:
    """The power that is shown as 1."""
    above_mean = float(np.sqrt(das_power).mean()) ** 2 * 10 ** (HEADROOM_DB / 10)
    return max(float(das_power.max()), above_mean, SMALLEST_POWER)


def log_scale(
    power: Float32[np.ndarray, "*shape"], white: float, dynamic_range_db: float
) -> Float32[np.ndarray, "*shape"]:
    """1 at `white` and 0 at `dynamic_range_db` below it; not clipped."""
    scaled = np.multiply(power, np.float32(1 / white), order="C")
    np.log(np.maximum(scaled, np.float32(SMALLEST_POWER), out=scaled), out=scaled)
    scaled *= np.float32(10 / np.log(10) / dynamic_range_db)
    scaled += 1
    return scaled
