"""What the channel data say about their own health. No measure depends on gain or on a DC offset."""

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
_QUIET_SHARE = 0.08
# Under this share of the centre frequency lies the amplifiers' drift, which the front end removes.
_SLOW_DRIFT_RATIO = 0.12
# Elements' offsets and gains differ, so a rail is not quite the same value on each.
_RAIL_OF_PEAK = 0.8
# By how much one block's correlations may differ by chance.
_CHANCE_LIKENESS = 0.35
SNR_RANGE_DB = (-20.0, 80.0)
_TINY = 1e-30


@dataclass(frozen=True, eq=False)
class RfMeasures:
    element_db: Float[np.ndarray, " elements"]
    clipped_samples: float
    """The share of the samples that rest on a rail."""
    clipped_energy: float
    """Their share of the energy, which is large when a few bright echoes are cut."""
    snr_db: float
    """Of one element in the pass band, at the depth where it is at its median."""
    best_snr_db: float
    """The same at the best depth, beyond the reach of echoes inside the lens."""
    peak_over_noise_db: float
    """Of the strongest frequency, in the pass band or not."""
    coherence: float
    """The correlation of neighbouring elements; 0 for noise, and for elements that are no neighbours."""
    out_of_order: float
    """The share of the elements that are clearly more like one further along than like the next."""
    center_ratio: float
    """The echoes' mean frequency over the stated centre frequency."""
    outside_band: float
    """The share of the echoes' energy that the stated frequencies filter away."""


@dataclass(frozen=True, eq=False)
class _Blocks:
    """Short stretches of the record, spread over the depths that the image shows."""

    first_row: int
    starts: np.ndarray
    taper: np.ndarray
    ratio: Float[np.ndarray, " bins"]
    """The frequency of each bin before any aliasing, over the stated centre frequency."""
    in_band: Bool[np.ndarray, " bins"]


@once_per_settings
def _plan_blocks(acquisition: Acquisition, samples: int, z_m: tuple[float, float]) -> _Blocks:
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
    return _Blocks(
        int(first),
        np.linspace(first, last, count).astype(int),
        np.hanning(length + 1)[:-1].astype(np.float32),
        1 + offset_hz / center_hz,
        np.abs(offset_hz) <= usable_half_band_hz(acquisition),
    )


def measure(
    conditioned: Inexact[np.ndarray, "samples elements"], acquisition: Acquisition, z_m: tuple[float, float]
) -> RfMeasures:
    """From the output of `condition`, for an image between the depths `z_m`."""
    elements = conditioned.shape[1]
    blocks = _plan_blocks(acquisition, len(conditioned), z_m)
    values = conditioned[blocks.first_row :].view(np.float32)
    energy, extremes, counts = _energies_and_extremes(values)
    # Every column has extremes; a rail is one that repeats, near the frame's own.
    on_rail = (
        counts
        * (counts > 1)
        * (extremes >= _RAIL_OF_PEAK * extremes.max(axis=1, keepdims=True))
        * (extremes > 0)
    )
    element_db = 10 * np.log10(energy.reshape(elements, -1).sum(axis=1, dtype=np.float64) + _TINY)

    stretches = _tapered(conditioned.view(np.float32), blocks.starts, blocks.taper).view(conditioned.dtype)
    transform = scipy.fft.fft if np.iscomplexobj(conditioned) else scipy.fft.rfft
    spectra = np.asarray(transform(stretches, axis=1))
    power, tiles = _spectra(spectra, blocks.in_band, _TILE_ELEMENTS)
    total = power.sum(axis=1)
    # A stretch that is blank, or silent but for rounding, says nothing about noise.
    live = total >= 1e-6 * total.max()
    power = power[live] + _TINY

    # Depths count by amplitude: by power, one bright echo would speak for all.
    shapes = power / np.sqrt(power.sum(axis=1, keepdims=True))
    # Noise is taken to be white, at the level of the quietest frequencies.
    quiet = np.argsort(shapes.sum(axis=0))[: math.ceil(_QUIET_SHARE * power.shape[1])]
    noise = power[:, quiet].mean(axis=1)
    if blocks.in_band.mean() > 1 - 2 * _QUIET_SHARE:
        quiet_tiles = _spectra(spectra, np.isin(np.arange(power.shape[1]), quiet), _TILE_ELEMENTS)[1]
        noise *= 1 - _echo_share(quiet_tiles[live], tiles[live])
    snr = power[:, blocks.in_band].mean(axis=1) / noise - 1
    snr_db = 10 * np.log10(snr.clip(*(10 ** (limit / 10) for limit in SNR_RANGE_DB)))
    echo = np.maximum(shapes - 1.2 * shapes[:, quiet].mean(axis=1, keepdims=True), _TINY).sum(axis=0)
    echo[blocks.ratio < _SLOW_DRIFT_RATIO] = 0
    echo /= echo.sum()
    return RfMeasures(
        element_db,
        float(on_rail.sum() / values.size),
        float((on_rail * extremes**2).sum() / (energy.sum() + _TINY)),
        float(np.sort(snr_db)[(len(snr_db) - 1) // 2]),
        float(snr_db[len(snr_db) // 5 :].max()),
        10 * math.log10(shapes.sum(axis=0).max() / shapes[:, quiet].sum(axis=0).mean()),
        _coherence(tiles[live]),
        _out_of_order(_likeness(spectra, live, blocks.in_band), int(live.sum())),
        float(echo @ blocks.ratio),
        float(echo[~blocks.in_band].sum()),
    )


def _echo_share(quiet_tiles: np.ndarray, tiles: np.ndarray) -> Float[np.ndarray, " blocks"]:
    """In a tightly sampled record even the quietest frequencies hold echo: as much as they share its coherence."""
    strength = np.hypot(tiles[..., 0], tiles[..., 1]) + _TINY
    along = (quiet_tiles[..., :2] * tiles[..., :2]).sum(axis=-1) / strength
    quiet_coherence = along.sum(axis=1) / (quiet_tiles[..., 2].sum(axis=1) + _TINY)
    coherence = strength.sum(axis=1) / (tiles[..., 2].sum(axis=1) + _TINY)
    # The floor keeps chance from passing for echo where there is little coherence to share.
    return np.minimum(quiet_coherence / np.maximum(coherence, 0.2), 0.95)


def _coherence(tiles: np.ndarray) -> float:
    """Speckle is weakly but evenly correlated; a bright target strongly, with a phase that turns along the array."""
    cross, power, chance = tiles[..., 0] + 1j * tiles[..., 1], tiles[..., 2] + _TINY, tiles[..., 3]
    correlation = cross / power
    # The taper makes bins alike, which doubles what chance gives; the rest of the factor is margin.
    beyond_chance = np.mean(np.abs(correlation) ** 2 - 3 * chance / power**2)
    return max(float(abs(correlation.mean())), math.sqrt(max(beyond_chance, 0)))


def _out_of_order(likeness: Float[np.ndarray, "3 elements"], blocks: int) -> float:
    return float(np.mean(likeness[1:].max(axis=0) > likeness[0] + _CHANCE_LIKENESS / math.sqrt(blocks)))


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
