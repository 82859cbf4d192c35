"""From a scanner's arbitrary gain to the 0-to-1 scale of our images."""

import numpy as np
from jaxtyping import Float32, Inexact, Shaped

# White is the brightest pixel, so nothing burns out; but at least this far above the mean envelope,
# so that even tissue is grey and does not flicker with its brightest speckle.
HEADROOM_DB = 20.0
SMALLEST_POWER = 1e-30


def single_precision(
    samples: Shaped[np.ndarray, "samples elements"],
) -> Inexact[np.ndarray, "samples elements"]:
    """A copy in the layout that the kernels take."""
    return np.array(samples, np.complex64 if np.iscomplexobj(samples) else np.float32, order="C")


def condition(samples: Shaped[np.ndarray, "samples elements"]) -> Inexact[np.ndarray, "samples elements"]:
    """Single precision, each element's offset removed, and a peak of one, whatever the scanner's units."""
    centred = single_precision(samples)
    parts = centred.view(np.float32)
    parts -= parts[0].copy()  # a stuck element becomes exactly zero, which its rounded mean would not make it
    parts -= parts.mean(axis=0)
    parts /= max(parts.max(), -parts.min()) or 1
    return centred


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
