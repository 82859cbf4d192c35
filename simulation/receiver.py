"""What a scanner does to echoes on their way to a file: uneven gain, noise, ring-down and a converter."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Float32, Int16

from ..edge.acquisition import Acquisition
from .acoustics import Physics


@dataclass(frozen=True, eq=False)
class Receiver:
    snr_db: float
    """Of one element, in the middle of the record."""
    element_gain: Float[np.ndarray, " elements"] | float = 1.0
    depth_compensation: float = 1.0
    """The share of the attenuation, in dB, that the gain curve makes up for."""
    ring_down: float = 0.0
    """The transmit pulse's leak into the receiver, against the echoes' RMS."""
    blank_samples: int = 0
    padded_samples: int = 0
    """Blank rows at the end, as where a buffer is longer than the acquisition."""
    peak_of_rail: float = 0.7
    rail: int = 16383

    def depth_gain(
        self, acquisition: Acquisition, samples: int, physics: Physics
    ) -> Float32[np.ndarray, "samples 1"]:
        path_m = np.maximum(_times_s(acquisition, samples), 0) * acquisition.sound_speed_m_s
        frequency_hz = np.linspace(0, 2, 33) * physics.pulse_frequency_hz
        level = np.linalg.norm(physics.spectrum(frequency_hz, path_m[:, None]), axis=1)
        gain = (level[0] / level) ** self.depth_compensation
        gain[: self.blank_samples] = gain[samples - self.padded_samples :] = 0
        return gain[:, None].astype(np.float32)

    def digitise(
        self,
        rng: np.random.Generator,
        echoes: Float32[np.ndarray, "samples elements"],
        acquisition: Acquisition,
        physics: Physics,
    ) -> tuple[Int16[np.ndarray, "samples elements"], Float32[np.ndarray, "samples elements"]]:
        """The recorded frame, and the gain that each sample of the echoes met."""
        samples, elements = echoes.shape
        gain = self.depth_gain(acquisition, samples, physics)
        periods = _times_s(acquisition, samples)[:, None] * physics.pulse_frequency_hz
        ringing = (
            np.sin(2 * np.pi * periods) * np.exp(-np.abs(periods) / 2.5) * rng.uniform(0.7, 1.3, elements)
        )
        row_rms = np.sqrt(np.mean(np.square(echoes), axis=1))
        signal = (echoes + self.ring_down * np.sqrt(np.mean(row_rms**2)) * ringing) * self.element_gain
        noise_rms = np.sqrt(np.mean(row_rms[samples // 4 : 3 * samples // 4] ** 2)) * 10 ** (
            -self.snr_db / 20
        )
        amplified = (signal + noise_rms * rng.standard_normal(echoes.shape, np.float32)) * gain
        scale = self.peak_of_rail * self.rail / max(np.abs(amplified).max(), 1e-20)
        recorded = np.clip(np.rint(amplified * scale), -self.rail - 1, self.rail).astype(np.int16)
        return recorded, (scale * gain * self.element_gain * np.ones(elements)).astype(np.float32)


def _times_s(acquisition: Acquisition, samples: int) -> np.ndarray:
    return acquisition.start_time_s + np.arange(samples) / acquisition.sampling_frequency_hz


def varied_receiver(rng: np.random.Generator, shape: tuple[int, int]) -> Receiver:
    samples, elements = shape
    gain_db = rng.normal(0, rng.uniform(0, 1), elements)
    if rng.random() < 0.3:
        from_edge = np.minimum(np.arange(elements), np.arange(elements)[::-1])
        gain_db -= rng.uniform(0, 9) * np.exp(-from_edge / rng.uniform(1, 6))
    receiver = Receiver(
        snr_db=rng.uniform(10, 35),
        element_gain=10 ** (gain_db / 20),
        depth_compensation=0.0 if rng.random() < 0.15 else rng.uniform(0.5, 1.1),
        ring_down=rng.uniform(1, 12) if rng.random() < 0.35 else 0.0,
        blank_samples=int(rng.uniform(0, 0.06) * samples) if rng.random() < 0.25 else 0,
        peak_of_rail=rng.uniform(0.2, 1.15),
        rail=2 ** int(rng.integers(11, 16)) - 1,
    )
    if rng.random() < 0.1:
        return replace(receiver, padded_samples=int(rng.uniform(0.02, 0.35) * samples))
    return receiver
