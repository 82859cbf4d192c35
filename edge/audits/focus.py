"""Whether the angles of a frame agree, and at which sound speed or start time they would agree best.

Under a wrong speed or start time, a steered picture lies to one side of the straight one: by an amount that grows
with depth for the first, and is constant for the second. So the search compares shifts of a patch that is
beamformed once. It ignores phase, which also follows the steering that the tissue's own speed has bent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self, cast

import numpy as np
import scipy.fft
from jaxtyping import Complex, Float

from ..acquisition import Acquisition, Frame, least_steered
from ..front_ends.beamforming import DAS_WINDOW
from ..front_ends.lighting import illumination
from ..front_ends.reference import Compound, beamformer_of

_PATCH_ANGLES = 5
# Further apart than this, two angles share little of their speckle.
_WIDEST_PAIR_SINE = 0.45
_WIDEST_PATCH_SINE = 0.24
_PATCH_ROWS, _BANDS = 128, 8
_MOST_COLUMNS = 128
_COLUMN_WAVELENGTHS = 0.7
# The transmit pulse rings in the receiver, and the aperture is a few elements, down to about this depth.
_NEAREST_WAVELENGTHS = 8
# A bent steering turns the phase along the array, so the correlation is taken over this many columns at a time.
_TILE_COLUMNS = 12
_SHIFTS_PER_COLUMN = 32
_SPEED_RATIOS = np.linspace(0.8, 1.2, 401)
_START_SHIFTS_PERIODS = np.linspace(-80, 80, 321)


def agreement(coherence: float, expected: float, angles: int) -> float:
    """1 where the angles add up as on even tissue in focus, and 0 where they add up as noise does."""
    return (coherence - 1 / angles) / max(expected - 1 / angles, 1e-3)


def compound_agreement(compound: Compound) -> tuple[float, float]:
    """The power of the angles' mean over their mean power, and its `agreement`."""
    total = float(compound.mean_power.sum(dtype=float)) or math.inf
    coherence = float(compound.power.sum(dtype=float)) / total
    expected = float((compound.illumination.coherence * compound.mean_power).sum(dtype=float)) / total
    return coherence, agreement(coherence, expected, len(compound.frames))


def telling_angles(settings: Sequence[Acquisition]) -> list[int]:
    """The indices of a few, spread evenly around the one nearest 0."""
    sines = np.sin([each.angle_rad for each in settings])
    center = sines[np.abs(sines).argmin()]
    lowest, highest = np.clip(
        (sines.min(), sines.max()), center - _WIDEST_PATCH_SINE, center + _WIDEST_PATCH_SINE
    )
    nearest = np.abs(sines - np.linspace(lowest, highest, _PATCH_ANGLES)[:, None]).argmin(axis=1)
    if len(set(nearest)) < 2:
        nearest = np.argsort(np.abs(sines - center))[:3]
    return list(dict.fromkeys(nearest.tolist()))


@dataclass(frozen=True)
class BestFocus:
    """Each correction is the best while the other setting stays as stated."""

    speed_ratio: float
    start_shift_periods: float
    likeness_by_speed: float
    likeness_by_start: float
    """Each is about 0.8 where neighbouring angles show the same speckle."""


@dataclass(frozen=True, eq=False)
class Patch:
    """The middle of each angle's complex image, finely sampled across and sparsely in depth."""

    frames: Sequence[Frame]
    images: Complex[np.ndarray, "angles bands rows columns"]
    """Each band of depths is scaled so that a bright one does not speak for all."""
    band_depths_wavelengths: Float[np.ndarray, " bands"]
    expected_coherence: float

    @classmethod
    def of(cls, frames: Sequence[Frame], z_m: tuple[float, float]) -> Self:
        """From conditioned samples."""
        first = least_steered(frames)
        wavelength_m = first.acquisition.wavelength_m
        width = first.samples.shape[1] * first.acquisition.pitch_m / wavelength_m
        columns = int(np.clip(width / _COLUMN_WAVELENGTHS, 8, _MOST_COLUMNS))
        x = (np.arange(columns) - (columns - 1) / 2) * _COLUMN_WAVELENGTHS
        near, far = (depth_m / wavelength_m for depth_m in z_m)
        z = np.linspace(max(near, min(_NEAREST_WAVELENGTHS, far / 2)), far, _PATCH_ROWS)
        windows, sums = np.array([DAS_WINDOW], np.float32), []
        grid = {"column_x": (4 * x).astype(np.float32), "row_z": (4 * z).astype(np.float32)}
        for frame in frames:
            beamformer = replace(beamformer_of(frame, z_m, (_PATCH_ROWS, 2)), **grid)
            sums.append(beamformer(frame.samples, windows)[0][:, 0].T)
        real, imag = np.moveaxis(np.array(sums), 2, 0)
        images = (real + 1j * imag).reshape(len(frames), _BANDS, -1, columns)
        power = np.square(np.abs(images)).mean(axis=(0, 2, 3), keepdims=True)
        images /= (power / (power.max() + 1e-30) + 1e-6) ** 0.25
        x_m, rows_m = ((float(axis[0] * wavelength_m), float(axis[-1] * wavelength_m)) for axis in (x, z))
        settings = tuple(frame.acquisition for frame in frames)
        expected = illumination(settings, first.samples.shape, x_m, rows_m, (_BANDS, 8)).coherence.mean()
        return cls(frames, images, z.reshape(_BANDS, -1).mean(axis=1), float(expected))

    def agreement(self) -> float:
        mean_power = float(np.square(np.abs(self.images)).mean()) or math.inf
        coherence = float(np.square(np.abs(self.images.mean(axis=0))).mean()) / mean_power
        return agreement(coherence, self.expected_coherence, len(self.frames))

    def best_focus(self) -> BestFocus:
        # By how many wavelengths of depth each band is out of focus, under each trial.
        by_speed = (_SPEED_RATIOS[:, None] ** 2 - 1) * self.band_depths_wavelengths
        by_start = np.repeat(_START_SHIFTS_PERIODS[:, None] / 2, _BANDS, axis=1)
        by_speed, by_start = np.split(self._likeness(np.vstack([by_speed, by_start])), [len(by_speed)])
        return BestFocus(
            speed_ratio=float(_SPEED_RATIOS[by_speed.argmax()]),
            start_shift_periods=float(_START_SHIFTS_PERIODS[by_start.argmax()]),
            likeness_by_speed=float(by_speed.max()),
            likeness_by_start=float(by_start.max()),
        )

    def _likeness(self, defocus: Float[np.ndarray, "trials bands"]) -> Float[np.ndarray, " trials"]:
        """How well pairs of angles correlate, tile by tile, once they are shifted by what `defocus` implies."""
        columns = self.images.shape[-1]
        length = cast(int, scipy.fft.next_fast_len(columns + _TILE_COLUMNS))
        tiles = np.array_split(np.arange(columns), max(columns // _TILE_COLUMNS, 1))
        in_tile = np.array([np.isin(np.arange(columns), tile) for tile in tiles])[:, None, None]
        shifts = (
            scipy.fft.fftshift(scipy.fft.fftfreq(_SHIFTS_PER_COLUMN * length)) * length * _COLUMN_WAVELENGTHS
        )
        spectra = np.asarray(scipy.fft.fft(self.images, length))
        sines = [math.sin(frame.acquisition.angle_rad) for frame in self.frames]
        alike, most = np.zeros(len(defocus)), 1e-30
        for first, second in pairwise(np.argsort(sines)):
            apart, middle = sines[second] - sines[first], (sines[second] + sines[first]) / 2
            if not 0 < abs(apart) < _WIDEST_PAIR_SINE:
                continue
            # Only the lateral frequencies that both angles hold.
            reach = DAS_WINDOW.half_width + DAS_WINDOW.ramp / 2 - abs(apart) / 2
            bins = np.arange(
                *np.round(np.array([middle - reach, middle + reach]) * length * _COLUMN_WAVELENGTHS)
            )
            shared = np.isin(np.arange(length), bins % length)
            one, other = spectra[first] * shared, spectra[second] * shared
            parts = np.asarray(
                scipy.fft.fft(np.asarray(scipy.fft.ifft(one))[..., :columns] * in_tile, length)
            )
            cross = (parts * other.conj()).sum(axis=2)[..., bins.astype(int) % length]
            by_shift = scipy.fft.fftshift(
                np.abs(np.asarray(scipy.fft.fft(cross, len(shifts)))).sum(axis=0), -1
            )
            for band, correlation in enumerate(by_shift):
                alike += np.interp(apart * defocus[:, band], shifts, correlation)
            most += np.sqrt(np.square(np.abs([one, other])).sum(axis=(2, 3)).prod(axis=0)).sum()
        return alike / most
