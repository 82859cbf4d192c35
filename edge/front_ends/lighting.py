"""How bright even tissue comes out in a compound, from the geometry alone.

Speckle is white, so a pixel's power is the energy of its lateral spectrum. Each angle adds a copy of the
receive window to that spectrum, shifted by its sine, wherever its wave reaches and its echoes are recorded.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np
from jaxtyping import Float32

from ..acquisition import Acquisition
from ..schema import once_per_settings
from .beamforming import DAS_WINDOW

_SINE_STEP = 0.02
_ELEMENT_FILL = 0.9
# Of the straight wave's power. Where no wave reaches, there is only noise to raise.
_FAINTEST = 1e-3


@dataclass(frozen=True, eq=False)
class Illumination:
    gain: Float32[np.ndarray, "depth width"]
    """On the power of the angles' mean. It gives even tissue the level that it has under one straight wave."""
    coherence: Float32[np.ndarray, "depth width"]
    """What the angles would show on even tissue, in focus and with no noise."""


@once_per_settings
def illumination(
    acquisitions: tuple[Acquisition, ...],
    shape: tuple[int, int],
    x_m: tuple[float, float],
    z_m: tuple[float, float],
    image_shape: tuple[int, int],
) -> Illumination:
    """`shape` is that of each angle's samples."""
    straight = min(acquisitions, key=lambda each: abs(each.angle_rad)).model_copy(update={"angle_rad": 0.0})
    coherent, separate = _powers(acquisitions, shape, x_m, z_m, image_shape)
    alone, _ = _powers((straight,), shape, x_m, z_m, image_shape)
    floor = _FAINTEST * alone.max()
    gain = np.minimum((alone + floor) / (coherent + floor), len(acquisitions) ** 2)
    return Illumination(gain, np.maximum(coherent / (separate + 1e-3 * floor), 1 / len(acquisitions)))


def _powers(
    acquisitions: tuple[Acquisition, ...],
    shape: tuple[int, int],
    x_m: tuple[float, float],
    z_m: tuple[float, float],
    image_shape: tuple[int, int],
) -> tuple[Float32[np.ndarray, "depth width"], Float32[np.ndarray, "depth width"]]:
    """The power of the angles' mean, and their mean power. Lengths are in wavelengths from here on."""
    first, (samples, elements) = acquisitions[0], shape
    pitch = first.pitch_m / first.wavelength_m
    x = np.linspace(*x_m, image_shape[1], dtype=np.float32) / np.float32(first.wavelength_m)
    z = np.maximum(np.linspace(*z_m, image_shape[0]) / first.wavelength_m, 0.5).astype(np.float32)
    angles = np.array([each.angle_rad for each in acquisitions], np.float32)
    reach = DAS_WINDOW.half_width + DAS_WINDOW.ramp / 2
    lateral = np.arange(np.sin(angles.min()) - reach, np.sin(angles.max()) + reach, _SINE_STEP)
    sines = np.clip(np.sin(angles)[:, None] - lateral, -0.9, 0.9)
    window = np.clip((DAS_WINDOW.half_width - np.abs(sines)) / DAS_WINDOW.ramp + 0.5, 0, 1)
    window *= np.sinc(_ELEMENT_FILL * pitch * sines) * np.sqrt(1 - sines**2)
    # A plane wave fades across a Fresnel zone at the sides of the array's shadow.
    inside = np.float32(elements * pitch / 2) - np.abs(x[:, None] - z * np.tan(angles)[:, None, None])
    lit = 0.5 + 0.5 * np.tanh(2.5 * inside / np.sqrt(z))
    starts = np.array([each.start_time_s for each in acquisitions]) * first.center_frequency_hz
    recorded = starts[:, None] + [0, samples * first.center_frequency_hz / first.sampling_frequency_hz]
    sines, window, recorded = (each.astype(np.float32) for each in (sines, window, recorded))
    coherent, separate = _spectral_energies(x, z, angles, lit, sines, window, recorded, elements * pitch / 2)
    return coherent.T / len(angles) ** 2, separate.T / len(angles)


@numba.njit(nogil=True, fastmath=True, cache=True)
def _spectral_energies(
    x: np.ndarray,
    z: np.ndarray,
    angles: np.ndarray,
    lit: np.ndarray,
    sines: np.ndarray,
    window: np.ndarray,
    recorded: np.ndarray,
    half_array: float,
) -> tuple[np.ndarray, np.ndarray]:
    f32 = np.float32
    coherent, separate = np.zeros((len(x), len(z)), f32), np.zeros((len(x), len(z)), f32)
    total = np.empty((len(x), len(z)), f32)
    for frequency in range(sines.shape[1]):
        total[:] = 0
        for angle in range(len(angles)):
            sine, weight = sines[angle, frequency], window[angle, frequency]
            if weight == 0:
                continue
            secant = f32(1 / math.sqrt(1 - sine * sine))
            per_x, per_z = f32(math.sin(angles[angle])), f32(math.cos(angles[angle])) + secant
            first, last = recorded[angle]
            for column in range(len(x)):
                for row in range(len(z)):
                    path = x[column] * per_x + z[row] * per_z
                    on_array = abs(x[column] + z[row] * sine * secant) <= f32(half_array)
                    is_heard = on_array & (first <= path) & (path <= last)
                    value = weight * lit[angle, column, row] if is_heard else f32(0)
                    total[column, row] += value
                    separate[column, row] += value * value
        coherent += total * total
    return coherent, separate
