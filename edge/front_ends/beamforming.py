"""Plane-wave delay and sum, under several receive windows at once."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np
from jaxtyping import Complex64, Float32, Inexact

from ..acquisition import Acquisition
from ..errors import FrameRejected
from .resampling import Resampler, resampler, usable_half_band_hz
from .threads import split_among_threads

# The analytic signal is sampled four times a period, so the carrier turns by a quarter between samples.
# All lengths in the kernel are in those quarter wavelengths of path.
SAMPLES_PER_PERIOD = 4
# A point can fall between rows further apart than this, so a taller pixel averages several rows.
_TALLEST_ROW_WAVELENGTHS = 0.8
MAX_DEPTH_WAVELENGTHS = 4096
_VECTOR_ROWS = 32
_WHOLE_VECTORS = 2**32 - _VECTOR_ROWS


class Window(NamedTuple):
    """A trapezoid over the sine of the angle from a pixel to an element."""

    center: float
    half_width: float
    """To where the weight is one half."""
    ramp: float
    """The width of each sloping side."""


# f/1.75 at half height, with soft sides.
DAS_WINDOW = Window(0.0, 0.275, 0.14)


@dataclass(frozen=True, eq=False)
class Beamformer:
    """The delays of one acquisition onto one image. `rows_per_pixel` beamformed rows make one pixel."""

    analytic: Resampler
    element_x: Float32[np.ndarray, " elements"]
    column_x: Float32[np.ndarray, " width"]
    row_z: Float32[np.ndarray, " rows"]
    sin_angle: float
    cos_angle: float
    first_path: float
    """The path length at which the analytic signal starts."""
    rows_per_pixel: int
    x_m: tuple[float, float]
    z_m: tuple[float, float]

    def __call__(
        self, samples: Inexact[np.ndarray, "samples elements"], windows: Float32[np.ndarray, "windows 3"]
    ) -> tuple[Float32[np.ndarray, "width windows 2 rows"], Float32[np.ndarray, "width rows"]]:
        """Each window's sum as real and imaginary part, and the incoherent power under the first window."""
        width, rows = len(self.column_x), len(self.row_z)
        sums = np.zeros((width, len(windows), 2, rows), np.float32)
        incoherent = np.zeros((width, rows), np.float32)
        scalars = np.array([self.sin_angle, self.cos_angle, self.first_path], np.float32)
        geometry = (self.element_x, self.column_x, self.row_z, scalars)
        split_among_threads(
            _delay_and_sum, width, self.analytic(samples), *geometry, windows, sums, incoherent
        )
        return sums, incoherent

    def pixel_power(
        self, power: Float32[np.ndarray, "*stack width rows"]
    ) -> Float32[np.ndarray, "*stack depth width"]:
        """Beamformed rows averaged into pixels, with depth first."""
        parts = (power[..., offset :: self.rows_per_pixel] for offset in range(1, self.rows_per_pixel))
        return sum(parts, power[..., :: self.rows_per_pixel]).swapaxes(-1, -2) / np.float32(
            self.rows_per_pixel
        )


def image_depth_m(acquisition: Acquisition, samples: int) -> tuple[float, float]:
    """The image's nearest and farthest depth, or a refusal when the record holds nothing of them."""
    recorded = acquisition.recorded_depth_m(samples)
    near_m, far_m = acquisition.depth_m or recorded
    if min(far_m, recorded[1]) - max(near_m, recorded[0]) < acquisition.wavelength_m:
        raise FrameRejected(
            "unsupported_settings",
            f"The record covers depths from {recorded[0] * 1e3:.1f} to {recorded[1] * 1e3:.1f} mm, and the image "
            f"{near_m * 1e3:.1f} to {far_m * 1e3:.1f} mm. Check depth_m, start_time_s and sampling_frequency_hz.",
        )
    if far_m > MAX_DEPTH_WAVELENGTHS * acquisition.wavelength_m:
        raise FrameRejected(
            "unsupported_settings",
            f"The image reaches {far_m / acquisition.wavelength_m:.0f} wavelengths deep, and the limit is "
            f"{MAX_DEPTH_WAVELENGTHS}. Check sampling_frequency_hz and center_frequency_hz, or set depth_m.",
        )
    return near_m, far_m


def plan_beamformer(
    acquisition: Acquisition, shape: tuple[int, int], image_shape: tuple[int, int]
) -> Beamformer:
    (samples, elements), (depth, width) = shape, image_shape
    near_m, far_m = image_depth_m(acquisition, samples)
    unit_m = acquisition.wavelength_m / SAMPLES_PER_PERIOD
    element_x_m = acquisition.element_x_m(elements)
    half_m = float(element_x_m[-1])
    pixel_m = (far_m - near_m) / (depth - 1)
    rows_per_pixel = math.ceil(pixel_m / (_TALLEST_ROW_WAVELENGTHS * acquisition.wavelength_m))
    row_z_m = (
        near_m + pixel_m * (np.arange(depth * rows_per_pixel) - (rows_per_pixel - 1) / 2) / rows_per_pixel
    )

    sin_angle, cos_angle = acquisition.transmit_path
    slack_m = half_m * abs(sin_angle) + pixel_m * 2
    first_path = math.floor((near_m * (1 + cos_angle) - slack_m) / unit_m) - 2
    # No window reaches beyond 60 degrees, where the way back is twice the depth.
    last_path_m = far_m * cos_angle + min(math.hypot(far_m, 2 * half_m), 2 * far_m) + slack_m
    end_s = acquisition.start_time_s + samples / acquisition.sampling_frequency_hz
    last_path = math.ceil(min(last_path_m, end_s * acquisition.sound_speed_m_s) / unit_m) + 2
    analytic = resampler(
        acquisition,
        samples,
        np.arange(first_path, max(last_path, first_path + 2)) * unit_m / acquisition.sound_speed_m_s,
        half_band_hz=usable_half_band_hz(acquisition),
        carrier_hz=acquisition.center_frequency_hz,
    )
    # Delays are clamped to the ends of the analytic signal, which must then be silent.
    analytic.taps[[0, -2, -1]] = 0
    return Beamformer(
        analytic,
        (element_x_m / unit_m).astype(np.float32),
        (np.linspace(-half_m, half_m, width) / unit_m).astype(np.float32),
        np.maximum(row_z_m / unit_m, 0.5).astype(np.float32),
        sin_angle,
        cos_angle,
        first_path,
        rows_per_pixel,
        (-half_m, half_m),
        (near_m, far_m),
    )


@numba.njit(nogil=True, fastmath=True, cache=True, error_model="numpy")
def _delay_and_sum(
    start: int,
    stop: int,
    analytic: Complex64[np.ndarray, "elements paths"],
    element_x: np.ndarray,
    column_x: np.ndarray,
    row_z: np.ndarray,
    scalars: np.ndarray,
    windows: np.ndarray,
    sums: np.ndarray,
    incoherent: np.ndarray,
) -> None:
    # Each step is its own loop over depth, in float32 with unsigned indices, so that all but the fetch vectorise.
    f32, u32 = np.float32, np.uint32
    rows = u32(len(row_z))
    sin_angle, cos_angle, first_path = scalars[0], scalars[1], scalars[2]
    last_index = f32(analytic.shape[1] - 2)
    index = np.empty(rows, np.int32)
    fraction, sine, real, imag = np.empty((4, rows), f32)
    before, after = np.empty(rows, np.complex64), np.empty(rows, np.complex64)
    # Depth per unit of sideways distance at which each window starts and ends, for elements on each side.
    cotangent = np.full((2, len(windows), 2), f32(1e9))
    for side, w, end in np.ndindex(cotangent.shape):
        reach = (2 * side - 1) * windows[w, 0] + (1 - 2 * end) * (windows[w, 1] + windows[w, 2] / 2)
        if reach > 1e-6:
            cotangent[side, w, end] = math.sqrt(1 - reach * reach) / reach
    rows_per_z = (rows - 1) / (row_z[-1] - row_z[0])
    span = np.empty((len(windows), 2), u32)

    for element in range(len(element_x)):
        signal = analytic[element]
        for column in range(start, stop):
            dx = element_x[element] - column_x[column]
            top = rows
            for w in range(len(windows)):
                near = (abs(dx) * cotangent[int(dx > 0), w, 0] - row_z[0]) * rows_per_z - 1
                far = (max(abs(dx), 0.01) * cotangent[int(dx > 0), w, 1] - row_z[0]) * rows_per_z + 2
                # Widened to whole vectors, which is cheaper than a loop's scalar tail.
                span[w, 0] = u32(max(near, 0)) & _WHOLE_VECTORS if near < rows else rows
                span[w, 1] = min(u32(min(max(far, 0), rows) + _VECTOR_ROWS - 1) & _WHOLE_VECTORS, rows)
                top = min(top, span[w, 0])
            offset = column_x[column] * sin_angle - first_path
            for r in range(top, rows):
                distance = np.sqrt(dx * dx + row_z[r] * row_z[r])
                path = min(max(row_z[r] * cos_angle + distance + offset, f32(0)), last_index)
                whole = np.floor(path)
                index[r] = np.int32(whole)
                fraction[r] = path - whole
                sine[r] = dx / distance
            for r in range(top, rows):
                before[r] = signal[u32(index[r])]
                after[r] = signal[u32(index[r] + 1)]
            for r in range(top, rows):
                # Interpolate with the quarter turn between the samples taken out, then put its share back.
                f = fraction[r]
                a = before[r].real + f * (after[r].imag - before[r].real)
                b = before[r].imag - f * (after[r].real + before[r].imag)
                g = f32(1) - f
                sin = f * (f32(1.5703201) + f * f * (f32(-0.6421131) + f * f * f32(0.0718608)))
                cos = g * (f32(1.5703201) + g * g * (f32(-0.6421131) + g * g * f32(0.0718608)))
                real[r] = a * cos - b * sin
                imag[r] = a * sin + b * cos
            for w in range(len(windows)):
                center, half_width, slope = windows[w, 0], windows[w, 1], f32(1) / windows[w, 2]
                for r in range(span[w, 0], span[w, 1]):
                    weight = min(max((half_width - abs(sine[r] - center)) * slope + f32(0.5), f32(0)), f32(1))
                    sums[column, w, 0, r] += weight * real[r]
                    sums[column, w, 1, r] += weight * imag[r]
                    if w == 0:
                        incoherent[column, r] += weight * weight * (real[r] * real[r] + imag[r] * imag[r])
