"""The `das-iq` network's input: the complex picture of plain delay and sum, without its carrier."""

import numpy as np
from jaxtyping import Complex64, Float32

from .beamforming import SAMPLES_PER_PERIOD, Beamformer


def baseband_mixer(beamformer: Beamformer) -> Complex64[np.ndarray, " rows"]:
    """Undoes the carrier's turn with depth. Left in, it would cancel the rows that make one pixel."""
    path = beamformer.row_z.astype(np.float64) * (1 + beamformer.cos_angle)
    return np.exp(-2j * np.pi * path / SAMPLES_PER_PERIOD).astype(np.complex64)


def baseband_image(
    beamformer: Beamformer,
    sums: Float32[np.ndarray, "width 1 2 rows"],
    mixer: Complex64[np.ndarray, " rows"],
    white: float,
) -> Float32[np.ndarray, "2 depth width"]:
    """I and Q, of magnitude 1 where the power is `white`."""
    mixed = (sums[:, 0, 0] + 1j * sums[:, 0, 1]) * (mixer * white**-0.5)
    return np.ascontiguousarray(beamformer.pixel_power(np.stack([mixed.real, mixed.imag])))
