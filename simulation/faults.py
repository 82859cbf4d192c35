"""What goes wrong between a probe and a file, applied to healthy RF. For measuring the verdict."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ..edge.acquisition import Frame
from ..edge.front_ends.levels import condition
from ..edge.front_ends.resampling import resampler, usable_half_band_hz

Fault = Callable[[Frame, float, np.random.Generator], Frame]


def _shown(frame: Frame) -> np.ndarray:
    """The conditioned rows that the image is made of. A fault's strength is measured on them."""
    depth_m = np.linspace(*frame.acquisition.recorded_depth_m(len(frame.samples)), len(frame.samples))
    near_m, far_m = frame.acquisition.depth_m or depth_m[[0, -1]]
    return condition(frame.samples)[(depth_m >= near_m) & (depth_m <= far_m)]


def _noise(frame: Frame, rng: np.random.Generator, below_db: float) -> np.ndarray:
    """White, and under the echoes' median level over depth by `below_db`."""
    row_rms = _shown(frame).std(axis=1)
    return (
        rng.standard_normal(frame.samples.shape, np.float32)
        * np.median(row_rms[row_rms > 0])
        / 10 ** (below_db / 20)
    )


def add_noise(frame: Frame, snr_db: float, rng: np.random.Generator) -> Frame:
    """`snr_db` counts the noise in the band that the front end keeps, so it means the same at any sampling rate."""
    kept_share = 4 * usable_half_band_hz(frame.acquisition) / frame.acquisition.sampling_frequency_hz
    return replace(frame, samples=condition(frame.samples) + _noise(frame, rng, snr_db) / kept_share**0.5)


def noise_only(frame: Frame, in_band: float, rng: np.random.Generator) -> Frame:
    """A probe in air. With `in_band`, behind a receive filter that gives the noise the echoes' own band."""
    noise, acquisition = _noise(frame, rng, 0), frame.acquisition
    if in_band:
        times_s = acquisition.start_time_s + np.arange(len(noise)) / acquisition.sampling_frequency_hz
        half_band_hz, center_hz = 0.6 * usable_half_band_hz(acquisition), acquisition.center_frequency_hz
        band_pass = resampler(
            acquisition, len(noise), times_s, half_band_hz=half_band_hz, carrier_hz=center_hz
        )
        noise = np.real(band_pass(noise)).T
    return replace(frame, samples=noise)


def dead_elements(frame: Frame, share: float, rng: np.random.Generator) -> Frame:
    """Scattered or in one run; stuck at one value or left with faint noise."""
    samples = condition(frame.samples)
    count, elements = round(share * samples.shape[1]), samples.shape[1]
    run = np.arange(count) + rng.integers(elements - count + 1)
    dead = run if rng.random() < 0.5 else rng.choice(elements, count, replace=False)
    samples[:, dead] = _noise(frame, rng, 25)[:, dead] if rng.random() < 0.5 else rng.uniform(-1, 1)
    return replace(frame, samples=samples)


def clipping(frame: Frame, share: float, _: np.random.Generator) -> Frame:
    samples = condition(frame.samples)
    rail = np.quantile(np.abs(_shown(frame)), 1 - share)
    return replace(frame, samples=samples.clip(-rail, rail))


def shuffled_channels(frame: Frame, within: float, rng: np.random.Generator) -> Frame:
    """Out of order within each group of `within` elements."""
    index = np.arange(frame.samples.shape[1])
    return replace(frame, samples=frame.samples[:, np.lexsort((rng.random(len(index)), index // within))])


def misstated(setting: str) -> Fault:
    """The setting is given as its true value times a factor."""

    def fault(frame: Frame, factor: float, _: np.random.Generator) -> Frame:
        return _with(frame, setting, getattr(frame.acquisition, setting) * factor)

    return fault


def late_start(frame: Frame, periods: float, _: np.random.Generator) -> Frame:
    acquisition = frame.acquisition
    return _with(frame, "start_time_s", acquisition.start_time_s + periods / acquisition.center_frequency_hz)


def _with(frame: Frame, setting: str, value: float) -> Frame:
    return replace(frame, acquisition=frame.acquisition.model_copy(update={setting: value}))
