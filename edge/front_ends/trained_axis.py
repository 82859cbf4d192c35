"""The `iq` and `rf` front ends: a frame brought onto the one time axis that their network knows."""

import math

import numpy as np

from ..acquisition import Acquisition
from ..errors import FrameRejected
from .beamforming import image_depth_m
from .resampling import Resampler, resampler, usable_half_band_hz
from .spec import TrainedAcquisition

_SAME_WITHIN = 0.01
_RF_SINC_LOBES = 8


def _rejected(setting: str, got: str, trained: str) -> FrameRejected:
    return FrameRejected(
        "wrong_settings_for_bundle",
        f"{setting} is {got}, and this bundle was trained for {trained}. Use a bundle for these settings.",
    )


def require_same_probe(trained: TrainedAcquisition, acquisition: Acquisition, shape: tuple[int, int]) -> None:
    known = trained.acquisition
    if shape[1] != trained.elements:
        raise _rejected("The number of elements", str(shape[1]), str(trained.elements))
    for setting in ("center_frequency_hz", "pitch_m", "sound_speed_m_s", "angle_rad"):
        got, wanted = getattr(acquisition, setting), getattr(known, setting)
        slack = 1e-3 if setting == "angle_rad" else 0
        if not math.isclose(got, wanted, rel_tol=_SAME_WITHIN, abs_tol=slack):
            raise _rejected(setting, f"{got:g}", f"{wanted:g}")
    depth_m = image_depth_m(known, trained.samples)
    if acquisition.depth_m and not np.allclose(acquisition.depth_m, depth_m, atol=_SAME_WITHIN * depth_m[1]):
        raise _rejected(
            "depth_m", "{:g} to {:g}".format(*acquisition.depth_m), "{:g} to {:g}".format(*depth_m)
        )


def _require_covered(times_s: np.ndarray, acquisition: Acquisition, samples: int) -> None:
    slack_s = _SAME_WITHIN * (times_s[-1] - times_s[0])
    start_s = acquisition.start_time_s
    end_s = start_s + (samples - 1) / acquisition.sampling_frequency_hz
    if start_s > times_s[0] + slack_s:
        raise _rejected("start_time_s", f"{start_s:g}", f"{times_s[0]:g}")
    if end_s < times_s[-1] - slack_s:
        raise _rejected(f"The end of the record ({samples} samples)", f"{end_s:g} s", f"{times_s[-1]:g} s")


def _trained_times_s(trained: TrainedAcquisition) -> np.ndarray:
    return (
        trained.acquisition.start_time_s
        + np.arange(trained.samples) / trained.acquisition.sampling_frequency_hz
    )


def iq_resampler(trained: TrainedAcquisition, acquisition: Acquisition, samples: int, rows: int) -> Resampler:
    """Baseband, with one row for each row of the image."""
    known = trained.acquisition
    depths_m = np.linspace(*image_depth_m(known, trained.samples), rows)
    times_s = depths_m / known.depth_per_second_m
    _require_covered(times_s.clip(*_trained_times_s(trained)[[0, -1]]), acquisition, samples)
    half_band_hz = min(usable_half_band_hz(acquisition), 0.5 / (times_s[1] - times_s[0]))
    center_hz = known.center_frequency_hz
    return resampler(
        acquisition, samples, times_s, half_band_hz=half_band_hz, carrier_hz=center_hz, mix_hz=center_hz
    )


def rf_resampler(trained: TrainedAcquisition, acquisition: Acquisition, samples: int) -> Resampler:
    """The trained samples: the result's real part for RF, the whole of it for IQ."""
    known, rate_hz = trained.acquisition, acquisition.sampling_frequency_hz
    mixed_hz = acquisition.demodulation_frequency_hz
    if not math.isclose(mixed_hz, known.demodulation_frequency_hz, rel_tol=1e-6):
        raise _rejected("demodulation_frequency_hz", f"{mixed_hz:g}", f"{known.demodulation_frequency_hz:g}")
    times_s = _trained_times_s(trained)
    _require_covered(times_s, acquisition, samples)
    index = (times_s - acquisition.start_time_s) * rate_hz
    whole = np.rint(index)
    if np.abs(index - whole[0] - np.arange(len(index))).max() < 0.01:
        # The same clock: samples pass unchanged, but for the phase of a mixer that started elsewhere.
        taps = ((whole >= 0) & (whole < samples)) * np.exp(2j * np.pi * mixed_hz * whole[0] / rate_hz)
        return Resampler(whole.clip(0, samples - 1).astype(np.int32), taps[:, None].astype(np.complex64))
    nyquist_hz = min(rate_hz, known.sampling_frequency_hz) / 2
    if mixed_hz or nyquist_hz > known.center_frequency_hz:
        carrier_hz, half_band_hz, gain = mixed_hz, nyquist_hz, 1
    else:  # band-pass sampled: the real part holds half of the one band that is kept
        carrier_hz, half_band_hz, gain = known.center_frequency_hz, usable_half_band_hz(acquisition), 2
    band = resampler(
        acquisition,
        samples,
        times_s,
        half_band_hz=half_band_hz,
        carrier_hz=carrier_hz,
        mix_hz=mixed_hz,
        lobes=_RF_SINC_LOBES,
    )
    return Resampler(band.first, band.taps * np.float32(gain))
