"""Where the echoes' band lies: by what a file states, or else by its samples."""

import math

import numpy as np
from jaxtyping import Shaped

from .channel_data import Setting

# A scanner rounds its mixing frequency to what its clock allows, which moves it by less than this.
_SAME_BAND = 0.2
_FLOOR = 1 / 20


def is_same_band(first_hz: float, second_hz: float) -> bool:
    return math.isclose(first_hz, second_hz, rel_tol=_SAME_BAND)


def echo_frequency(sent: Setting | None, received: Setting | None) -> Setting | None:
    """Harmonic imaging listens in another band than it sends in, and the picture is made of what is heard."""
    if not (sent and received and all(value > 0 for value in received.values)):
        return sent
    is_harmonic = not all(np.vectorize(is_same_band)(sent.values[:1], received.values))
    return received if is_harmonic else sent


def estimate_center_hz(samples: Shaped[np.ndarray, "samples elements"], rate_hz: float) -> float | None:
    """The middle of the echoes' band, whatever steady tones lie in or beside it. None for a blank shot."""
    from scipy.ndimage import median_filter
    from scipy.signal.windows import tukey

    # The first rows hold the transmit's ring-down, which has a spectrum of its own.
    echoes = np.real(samples[len(samples) // 8 :])
    # Tapered, a converter's or a power supply's tone is a few bins wide, and the median passes over it.
    tapered = echoes * tukey(len(echoes), 0.4)[:, np.newaxis]
    power = (np.abs(np.fft.rfft(tapered, axis=0)) ** 2).mean(axis=1)
    power = median_filter(power, max(15, len(power) // 25) | 1, mode="constant")
    if not power.any():
        return None
    weights = np.where(power > _FLOOR * power.max(), power, 0)
    return float(np.average(np.fft.rfftfreq(len(echoes), 1 / rate_hz), weights=weights))
