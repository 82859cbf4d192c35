"""Filtering, demodulation and a change of time axis, all as one banded matrix applied to each element."""

from dataclasses import dataclass

import numba
import numpy as np
from jaxtyping import Complex64, Float, Inexact, Int32

from ..acquisition import Acquisition
from ..errors import FrameRejected
from .threads import split_among_threads

# Half the pass band, as a fraction of the centre frequency. Tissue pulls echoes well under the nominal one.
_HALF_BAND = 0.65
_NARROWEST_HALF_BAND = 0.1
_SINC_LOBES = 3


@dataclass(frozen=True, eq=False)
class Resampler:
    """output[element, row] = sum over k of taps[row, k] * samples[first[row] + k, element].

    Every index is inside the record: taps that would reach beyond it are zero.
    """

    first: Int32[np.ndarray, " rows"]
    taps: Complex64[np.ndarray, "rows taps"]

    def __call__(
        self, samples: Inexact[np.ndarray, "samples elements"]
    ) -> Complex64[np.ndarray, "elements rows"]:
        rows, elements = len(self.first), samples.shape[1]
        output = np.empty((elements, rows), np.complex64)
        # A complex record is filtered as a real one with twice the columns.
        columns = samples.view(np.float32)
        split_among_threads(_apply_taps, rows, columns, self.first, self.taps, output)
        return output


@numba.njit(nogil=True, fastmath=True, cache=True)
def _apply_taps(
    start: int, stop: int, columns: np.ndarray, first: np.ndarray, taps: np.ndarray, output: np.ndarray
) -> None:
    width, elements = columns.shape[1], output.shape[0]
    block = 8  # rows gathered before they are written, so that the transposed write fills a cache line
    real = np.empty((block, width), np.float32)
    imag = np.empty((block, width), np.float32)
    for top in range(start, stop, block):
        count = min(block, stop - top)
        real[:] = 0
        imag[:] = 0
        for offset in range(count):
            real_row, imag_row = real[offset], imag[offset]
            for k in range(taps.shape[1]):
                tap = taps[top + offset, k]
                values = columns[first[top + offset] + k]
                for column in range(width):
                    real_row[column] += tap.real * values[column]
                    imag_row[column] += tap.imag * values[column]
        for element in range(elements):
            target = output[element, top : top + count]
            if width == elements:
                for offset in range(count):
                    target[offset] = complex(real[offset, element], imag[offset, element])
            else:
                i, q = 2 * element, 2 * element + 1
                for offset in range(count):
                    target[offset] = complex(
                        real[offset, i] - imag[offset, q], imag[offset, i] + real[offset, q]
                    )


def resampler(
    acquisition: Acquisition,
    samples: int,
    times_s: Float[np.ndarray, " rows"],
    *,
    half_band_hz: float,
    carrier_hz: float,
    mix_hz: float = 0.0,
    lobes: int = _SINC_LOBES,
) -> Resampler:
    """The band around `carrier_hz` at `times_s`, mixed down by `mix_hz` from the first of those times."""
    rate_hz = acquisition.sampling_frequency_hz
    reach_s = lobes / (2 * half_band_hz)
    count = min(int(2 * reach_s * rate_hz) + 1, samples)
    record_s = times_s - acquisition.start_time_s
    first = np.clip(np.ceil((record_s - reach_s) * rate_hz), 0, samples - count).astype(np.int32)
    lag_s = (record_s - first / rate_hz)[:, None] - np.arange(count) / rate_hz
    lanczos = np.sinc(2 * half_band_hz * lag_s) * np.sinc(lag_s / reach_s) * (np.abs(lag_s) < reach_s)
    mixed_hz = acquisition.demodulation_frequency_hz
    row_cycles = mixed_hz * record_s - mix_hz * (times_s - times_s[0])
    phase = (2 * np.pi * ((carrier_hz - mixed_hz) * lag_s + row_cycles[:, None] % 1)).astype(np.float32)
    taps = (2 * half_band_hz / rate_hz * lanczos).astype(np.float32) * (np.cos(phase) + 1j * np.sin(phase))
    return Resampler(first, taps.astype(np.complex64))


def folded_hz(frequency_hz: float, acquisition: Acquisition) -> float:
    """Where a frequency appears in a real record, between 0 and half the sampling frequency."""
    rate_hz = acquisition.sampling_frequency_hz
    return abs(frequency_hz - rate_hz * round(frequency_hz / rate_hz))


def usable_half_band_hz(acquisition: Acquisition) -> float:
    """How far to each side of the centre frequency the record can be read without meeting an alias."""
    center_hz, nyquist_hz = acquisition.center_frequency_hz, acquisition.sampling_frequency_hz / 2
    if acquisition.demodulation_frequency_hz:
        room_hz = nyquist_hz - abs(center_hz - acquisition.demodulation_frequency_hz)
    else:
        seen_hz = folded_hz(center_hz, acquisition)
        room_hz = min(seen_hz, nyquist_hz - seen_hz)
    if room_hz < _NARROWEST_HALF_BAND * center_hz:
        raise FrameRejected(
            "unsupported_settings",
            f"A pulse at {center_hz / 1e6:g} MHz cannot be read from these samples at {nyquist_hz / 5e5:g} MHz: "
            "its band overlaps its own alias. Check sampling_frequency_hz, center_frequency_hz and "
            "demodulation_frequency_hz.",
        )
    return min(room_hz, _HALF_BAND * center_hz)
