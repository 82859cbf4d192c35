"""The `focused` network's input: log envelopes, complex sub-aperture images, and the geometry of each pixel.

From the sub-apertures the network can form any receive window, and choose it pixel by pixel.
"""

import numba
import numpy as np
from jaxtyping import Float32

from ..acquisition import Acquisition
from .beamforming import DAS_WINDOW, Beamformer, Window
from .levels import SMALLEST_POWER, log_scale, white_power
from .threads import split_among_threads

SUB_APERTURES = 7
_SPACING = 0.16
# Overlapping triangles, so that a weighted sum of them is a window without steps.
WINDOWS = np.array(
    [DAS_WINDOW, *(Window(_SPACING * (k - 3), _SPACING / 2, _SPACING) for k in range(SUB_APERTURES))],
    np.float32,
)
# The one-angle window whose speckle is most like that of a compound. It sets each pixel's zero of phase.
TRIANGLE = np.array([1, 2, 3, 4, 3, 2, 1], np.float32) / 4

# The channels. The log envelopes are those of plain DAS, of the incoherent sum, of the triangle, and of all
# sub-apertures' power together; REAL and IMAG are in units of the last.
LEVELS = slice(0, 4)
DAS, INCOHERENT, SUB_APERTURE_LEVEL = 0, 1, 3
REAL, IMAG = slice(4, 11), slice(11, 18)
GEOMETRY = slice(18, 24)
CHANNELS = 24
# Levels are kept to half the dynamic range below black, so that dark tissue still differs from none.
LOWEST_LEVEL = -0.5
# The channels of the scene's mirror image, once the width is reversed too.
MIRRORED = (0, 1, 2, 3, *range(10, 3, -1), *range(17, 10, -1), 19, 18, 20, 21, 22, 23)


def geometry(
    beamformer: Beamformer, acquisition: Acquisition, depth: int
) -> Float32[np.ndarray, "6 depth width"]:
    """How much array lies to each side, whether the wave gets there, and sizes in wavelengths; all near 1."""
    half_m, wavelength_m = beamformer.x_m[1], acquisition.wavelength_m
    x_m, x_step_m = np.linspace(-half_m, half_m, len(beamformer.column_x), retstep=True)
    z_m, z_step_m = np.linspace(*beamformer.z_m, depth, retstep=True)
    z_m = np.maximum(z_m, wavelength_m)[:, None]
    sides = [
        np.minimum(reach_m / np.hypot(reach_m, z_m), 0.64) * 3 - 1 for reach_m in (half_m + x_m, half_m - x_m)
    ]
    inside_m = half_m - np.abs(x_m - z_m * np.tan(acquisition.angle_rad))
    lit = np.tanh(inside_m / np.sqrt(wavelength_m * z_m))
    # Held to the range of the training scenes.
    sizes = np.log2(np.array([acquisition.pitch_m, x_step_m, 1.6 * z_step_m]) / wavelength_m)
    sizes = sizes.clip((-1, -2, -1.5), (0.6, 0.8, 1))
    return np.stack(np.broadcast_arrays(*sides, lit, *sizes)).astype(np.float32)


def focused_input(
    sums: Float32[np.ndarray, "width windows 2 rows"],
    incoherent: Float32[np.ndarray, "width rows"],
    geometry: Float32[np.ndarray, "6 depth width"],
    dynamic_range_db: float,
) -> Float32[np.ndarray, "channels depth width"]:
    channels = np.empty((CHANNELS, *geometry.shape[1:]), np.float32)
    split_among_threads(_powers_and_phases, len(sums), sums, incoherent, TRIANGLE, channels)
    levels = log_scale(channels[LEVELS], white_power(channels[DAS]), dynamic_range_db)
    np.maximum(levels, LOWEST_LEVEL, out=channels[LEVELS])
    channels[GEOMETRY] = geometry
    return channels


@numba.njit(nogil=True, fastmath=True, cache=True, error_model="numpy")
def _powers_and_phases(
    start: int,
    stop: int,
    sums: np.ndarray,
    incoherent: np.ndarray,
    triangle: np.ndarray,
    channels: np.ndarray,
) -> None:
    """Fills LEVELS with powers, and REAL and IMAG."""
    f32 = np.float32
    rows, depth = sums.shape[3], channels.shape[1]
    per_pixel = rows // depth
    filled = 4 + 2 * SUB_APERTURES
    block = 16  # columns gathered before they are written, so that the transposed write fills a cache line
    real, imag, fine = np.empty(rows, f32), np.empty(rows, f32), np.empty((filled, rows), f32)
    pixels = np.empty((filled, block, depth), f32)
    scale = np.empty(depth, f32)
    for left in range(start, stop, block):
        count = min(block, stop - left)
        for offset in range(count):
            column = sums[left + offset]
            real[:], imag[:], fine[3] = 0, 0, 0
            for k in range(SUB_APERTURES):
                for r in range(rows):
                    real[r] += triangle[k] * column[k + 1, 0, r]
                    imag[r] += triangle[k] * column[k + 1, 1, r]
                    fine[3, r] += column[k + 1, 0, r] ** 2 + column[k + 1, 1, r] ** 2
            for r in range(rows):
                fine[0, r] = column[0, 0, r] ** 2 + column[0, 1, r] ** 2
                fine[1, r] = incoherent[left + offset, r]
                fine[2, r] = real[r] ** 2 + imag[r] ** 2
            for k in range(SUB_APERTURES):
                a, b = column[k + 1, 0], column[k + 1, 1]
                in_phase, quadrature = fine[4 + k], fine[4 + SUB_APERTURES + k]
                for r in range(rows):
                    in_phase[r] = a[r] * real[r] + b[r] * imag[r]
                    quadrature[r] = b[r] * real[r] - a[r] * imag[r]
            for channel in range(filled):
                pixel, values = pixels[channel, offset], fine[channel]
                if per_pixel == 1:
                    for d in range(depth):
                        pixel[d] = values[d]
                else:
                    for d in range(depth):
                        pixel[d] = values[d * per_pixel : (d + 1) * per_pixel].sum() / f32(per_pixel)
            for d in range(depth):
                product = pixels[2, offset, d] * pixels[3, offset, d]
                scale[d] = f32(1) / np.sqrt(max(product, f32(SMALLEST_POWER)))
            for channel in range(4, filled):
                pixel = pixels[channel, offset]
                for d in range(depth):
                    pixel[d] *= scale[d]
        for channel in range(filled):
            for d in range(depth):
                line = channels[channel, d, left : left + count]
                for offset in range(count):
                    line[offset] = pixels[channel, offset, d]
