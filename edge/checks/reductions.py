"""The passes over a frame's samples, which leave a few small arrays. measures.py says what they mean."""

import math
from dataclasses import dataclass

import numba
import numpy as np
import scipy.fft
from jaxtyping import Bool, Float, Inexact

from ..acquisition import Acquisition
from ..front_ends.resampling import folded_hz, usable_half_band_hz
from ..schema import once_per_settings

_BLOCK_PERIODS = 16
_MOST_BLOCKS = 16
_TILE_ELEMENTS = 16
# The transmit pulse rings in the receiver, and may touch the rails, for about this long.
_RING_DOWN_PERIODS = 12
# A stretch with less than this share of the strongest one's power is blank, or silent but for rounding.
_LIVE_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class Blocks:
    """Short stretches of the record, spread over the depths that the image shows."""

    first_row: int
    starts: np.ndarray
    taper: np.ndarray
    ratio: Float[np.ndarray, " bins"]
    """The frequency of each bin before any aliasing, over the stated centre frequency."""
    in_band: Bool[np.ndarray, " bins"]
    at_half_rate: Bool[np.ndarray, " bins"]


@once_per_settings
def _plan_blocks(acquisition: Acquisition, samples: int, z_m: tuple[float, float]) -> Blocks:
    rate_hz, center_hz = acquisition.sampling_frequency_hz, acquisition.center_frequency_hz
    length = 2 ** math.floor(math.log2(min(max(1.4 * _BLOCK_PERIODS * rate_hz / center_hz, 32), samples)))
    near_s, far_s = (depth_m / acquisition.depth_per_second_m for depth_m in z_m)
    times_s = np.array([max(near_s, _RING_DOWN_PERIODS / center_hz), far_s])
    first, last = np.clip((times_s - acquisition.start_time_s) * rate_hz - (0, length), 0, samples - length)
    count = int(np.clip((last - first) // length + 1, 1, _MOST_BLOCKS))
    if mixed_hz := acquisition.demodulation_frequency_hz:
        offset_hz = scipy.fft.fftfreq(length, 1 / rate_hz) + mixed_hz - center_hz
    else:
        mirrored = center_hz % rate_hz > rate_hz / 2
        offset_hz = (scipy.fft.rfftfreq(length, 1 / rate_hz) - folded_hz(center_hz, acquisition)) * (
            -1 if mirrored else 1
        )
    return Blocks(
        int(first),
        np.linspace(first, last, count).astype(int),
        np.hanning(length + 1)[:-1].astype(np.float32),
        1 + offset_hz / center_hz,
        np.abs(offset_hz) <= usable_half_band_hz(acquisition),
        np.abs(np.arange(len(offset_hz)) - length // 2) <= 1,
    )


@dataclass(frozen=True, eq=False)
class Reductions:
    """Blocks that are blank say nothing about noise, and are left out. A column is an element's RF, I or Q."""

    blocks: Blocks
    values: int
    """How many numbers the next three were taken over."""
    energy: Float[np.ndarray, " columns"]
    extremes: Float[np.ndarray, "2 columns"]
    """How far each column swings up and down."""
    at_extremes: Float[np.ndarray, "2 columns"]
    """How many of its samples reach that far."""
    spectra: Inexact[np.ndarray, "all_blocks bins elements"]
    live: Bool[np.ndarray, " all_blocks"]
    power: Float[np.ndarray, "blocks bins"]
    tiles: Float[np.ndarray, "blocks tiles 4"]
    """In the pass band, between neighbours: cross-power (real, imaginary), power, and squared cross-power."""
    likeness: Float[np.ndarray, "3 pairs"]
    """Each element's correlation with the next three."""

    def tiles_within(self, bins: Bool[np.ndarray, " bins"]) -> Float[np.ndarray, "blocks tiles 4"]:
        return _spectra(self.spectra, bins, _TILE_ELEMENTS)[1][self.live]


def reduce_frame(
    conditioned: Inexact[np.ndarray, "samples elements"], acquisition: Acquisition, z_m: tuple[float, float]
) -> Reductions:
    """From the output of `condition`, for an image between the depths `z_m`."""
    blocks = _plan_blocks(acquisition, len(conditioned), z_m)
    values = conditioned[blocks.first_row :].view(np.float32)
    energy, extremes, at_extremes = _energies_and_extremes(values)
    stretches = _tapered(conditioned.view(np.float32), blocks.starts, blocks.taper).view(conditioned.dtype)
    transform = scipy.fft.fft if np.iscomplexobj(conditioned) else scipy.fft.rfft
    spectra = np.asarray(transform(stretches, axis=1))
    power, tiles = _spectra(spectra, blocks.in_band, _TILE_ELEMENTS)
    total = power.sum(axis=1)
    live = total >= _LIVE_SHARE * total.max()
    likeness = _likeness(spectra, live, blocks.in_band)
    return Reductions(
        blocks, values.size, energy, extremes, at_extremes, spectra, live, power[live], tiles[live], likeness
    )


@numba.njit(nogil=True, fastmath=True, cache=True, error_model="numpy")
def _likeness(spectra: np.ndarray, live: np.ndarray, in_band: np.ndarray) -> np.ndarray:
    """Each element's correlation with the next three, as a root mean square over the live blocks."""
    f32, elements = np.float32, spectra.shape[2]
    count = elements - 3
    total, power = np.zeros((3, count), f32), np.empty(elements, f32)
    cross, line = np.empty((3, 2, count), f32), np.empty((2, elements), f32)
    for block in np.flatnonzero(live):
        cross[:], power[:] = 0, 1e-18
        for frequency in range(len(in_band)):
            if not in_band[frequency]:
                continue
            for e in range(elements):
                line[0, e], line[1, e] = spectra[block, frequency, e].real, spectra[block, frequency, e].imag
                power[e] += line[0, e] * line[0, e] + line[1, e] * line[1, e]
            for lag in range(3):
                for e in range(count):
                    other = np.uint64(e + lag + 1)
                    cross[lag, 0, e] += line[0, e] * line[0, other] + line[1, e] * line[1, other]
                    cross[lag, 1, e] += line[1, e] * line[0, other] - line[0, e] * line[1, other]
        for lag in range(3):
            for e in range(count):
                total[lag, e] += (cross[lag, 0, e] ** 2 + cross[lag, 1, e] ** 2) / (
                    power[e] * power[e + lag + 1]
                )
    return np.sqrt(total / f32(live.sum()))


@numba.njit(nogil=True, cache=True)
def _tapered(values: np.ndarray, starts: np.ndarray, taper: np.ndarray) -> np.ndarray:
    stretches = np.empty((len(starts), len(taper), values.shape[1]), np.float32)
    for block in range(len(starts)):
        for row in range(len(taper)):
            source, target = values[starts[block] + row], stretches[block, row]
            for column in range(len(source)):
                target[column] = source[column] * taper[row]
    return stretches


@numba.njit(nogil=True, fastmath=True, cache=True)
def _energies_and_extremes(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's energy, how far it swings up and down, and how many samples reach that far."""
    f32, columns = np.float32, values.shape[1]
    energy, at_top, at_bottom = np.zeros(columns, f32), np.zeros(columns, f32), np.zeros(columns, f32)
    top, bottom = values[0].copy(), values[0].copy()
    for row in range(len(values)):
        for column in range(columns):
            energy[column] += values[row, column] * values[row, column]
            top[column] = max(top[column], values[row, column])
            bottom[column] = min(bottom[column], values[row, column])
    for row in range(len(values)):
        for column in range(columns):
            at_top[column] += f32(values[row, column] == top[column])
            at_bottom[column] += f32(values[row, column] == bottom[column])
    return energy, np.stack((top, -bottom)), np.stack((at_top, at_bottom))


@numba.njit(nogil=True, fastmath=True, cache=True)
def _spectra(spectra: np.ndarray, in_band: np.ndarray, tile: int) -> tuple[np.ndarray, np.ndarray]:
    """Each block's power spectrum; and, for tiles of elements, sums of cross-power, power and squared cross-power."""
    blocks, bins, elements = spectra.shape
    pairs = elements - 1
    power = np.zeros((blocks, bins))
    tiles = np.zeros((blocks, max(elements // tile, 1), 4))
    strength, sums = np.empty(elements, np.float32), np.empty((4, pairs), np.float32)
    for block in range(blocks):
        sums[:] = 0
        for frequency in range(bins):
            line = spectra[block, frequency]
            total = np.float32(0)
            for e in range(elements):
                strength[e] = line[e].real * line[e].real + line[e].imag * line[e].imag
                total += strength[e]
            power[block, frequency] = total
            if in_band[frequency]:
                for e in range(pairs):
                    sums[0, e] += line[e].real * line[e + 1].real + line[e].imag * line[e + 1].imag
                    sums[1, e] += line[e].imag * line[e + 1].real - line[e].real * line[e + 1].imag
                    sums[2, e] += np.float32(0.5) * (strength[e] + strength[e + 1])
                    sums[3, e] += strength[e] * strength[e + 1]
        for e in range(pairs):
            for kind in range(4):
                tiles[block, min(e // tile, tiles.shape[1] - 1), kind] += sums[kind, e]
    return power, tiles
