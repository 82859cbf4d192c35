"""The echoes of point scatterers under plane waves, in two dimensions.

Each scatterer leaves an impulse on a fine time axis of each element. A pulse that has been attenuated
for as long as it has travelled then turns the impulses into RF. The transmitted wave is plane inside the
array's shadow and fades across a Fresnel zone at its sides; edge waves and multiple scattering are left out.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numba
import numpy as np
import scipy.fft
from jaxtyping import Float, Float32

from ..edge.acquisition import Acquisition

_FINE_SAMPLES_PER_PERIOD = 8
_DIRECTIVITY_STEPS = 512
_PULSE_DEPTH_STEPS = 64


@dataclass(frozen=True, eq=False)
class Scatterers:
    x_m: Float[np.ndarray, " count"]
    z_m: Float[np.ndarray, " count"]
    amplitude: Float[np.ndarray, " count"]


@dataclass(frozen=True, eq=False)
class Physics:
    """What shapes the echoes but is not among a frame's settings."""

    pulse_frequency_hz: float
    bandwidth: float = 0.65
    """Pulse-echo, at -6 dB, as a fraction of the pulse's frequency."""
    attenuation_db_cm_mhz: float = 0.0
    fill: float = 0.9
    """Element width as a fraction of the pitch."""
    obliquity: float = 1.0
    """The power of the cosine in an element's directivity: 1 for a soft baffle, more behind a lens."""
    aberration_s: Float[np.ndarray, " elements"] | float = 0.0

    def spectrum(self, frequency_hz: np.ndarray, path_m: np.ndarray | float) -> np.ndarray:
        """The echo's amplitude spectrum after travelling `path_m`."""
        offset = (frequency_hz / self.pulse_frequency_hz - 1) / (self.bandwidth / 2)
        # A transducer passes no DC, however wide its band.
        high_pass = 1 - np.exp(-((frequency_hz / (0.3 * self.pulse_frequency_hz)) ** 4))
        loss_db = self.attenuation_db_cm_mhz * (path_m * 100) * (frequency_hz / 1e6)
        return 0.5 ** (offset**2) * high_pass * 10 ** (-loss_db / 20)


def echoes(
    scatterers: Scatterers,
    acquisition: Acquisition,
    shape: tuple[int, int],
    physics: Physics,
    angles_rad: Sequence[float],
) -> Float32[np.ndarray, "angles samples elements"]:
    """Noise-free RF for each of `angles_rad`, on the acquisition's time axis."""
    samples, elements = shape
    rate_hz, speed_m_s = acquisition.sampling_frequency_hz, acquisition.sound_speed_m_s
    stride = math.ceil(_FINE_SAMPLES_PER_PERIOD * physics.pulse_frequency_hz / rate_hz)
    fine_hz = stride * rate_hz
    per_m = fine_hz / speed_m_s
    times_s = acquisition.start_time_s + np.arange(samples) / rate_hz
    pulses = _pulses(physics, np.maximum(times_s, 0) * speed_m_s, fine_hz)

    x, z = (scatterers.x_m * per_m).astype(np.float32), (scatterers.z_m * per_m).astype(np.float32)
    angles = np.array(angles_rad, np.float32)[:, None]
    fresnel = np.sqrt(z * np.float32(fine_hz / physics.pulse_frequency_hz))
    inside = np.float32(elements * acquisition.pitch_m / 2 * per_m) - np.abs(x - z * np.tan(angles))
    lit = (0.5 + 0.5 * np.tanh(2.5 * inside / fresnel)) * scatterers.amplitude.astype(np.float32)
    transmit_path = x * np.sin(angles) + z * np.cos(angles)
    if acquisition.one_way:
        transmit_path[:], lit[:] = 0, scatterers.amplitude
    lead = pulses.shape[1] // 2 - acquisition.start_time_s * fine_hz
    rf = np.empty((len(angles_rad), elements, samples), np.float32)
    _receive(
        x,
        z,
        transmit_path,
        lit,
        (acquisition.element_x_m(elements) * per_m).astype(np.float32),
        (np.zeros(elements) + physics.aberration_s * fine_hz + lead).astype(np.float32),
        _directivity(physics, acquisition, float(times_s.mean() * speed_m_s)),
        pulses,
        stride,
        rf,
    )
    return np.ascontiguousarray(rf.swapaxes(1, 2))


def _pulses(physics: Physics, path_m: np.ndarray, fine_hz: float) -> Float32[np.ndarray, "samples taps"]:
    """The zero-phase pulse that each sample hears."""
    reach = 8 * math.ceil(2 / physics.bandwidth * fine_hz / physics.pulse_frequency_hz / 8)
    frequency_hz = scipy.fft.rfftfreq(8 * reach, 1 / fine_hz)
    steps_m = np.linspace(0, max(path_m[-1], 1e-3), _PULSE_DEPTH_STEPS)
    # Sharing an impulse between two fine samples is a low-pass filter, undone here.
    spectra = physics.spectrum(frequency_hz, steps_m[:, None]) / np.sinc(frequency_hz / fine_hz) ** 2
    steps = np.roll(np.asarray(scipy.fft.irfft(spectra)), reach, axis=1)[:, : 2 * reach]
    return np.stack([np.interp(path_m, steps_m, tap) for tap in steps.T], axis=1).astype(np.float32)


def _directivity(physics: Physics, acquisition: Acquisition, path_m: float) -> Float32[np.ndarray, " steps"]:
    """An element's sensitivity against the sine of the angle, averaged over the band of a mid-record echo."""
    sine = np.linspace(0, 1, _DIRECTIVITY_STEPS + 1)
    frequency_hz = np.linspace(0, 2, 65) * physics.pulse_frequency_hz
    width_wavelengths = physics.fill * acquisition.pitch_m * frequency_hz / acquisition.sound_speed_m_s
    weights = physics.spectrum(frequency_hz, max(path_m, 0))
    strip = np.average(np.sinc(sine[:, None] * width_wavelengths), axis=1, weights=weights)
    return (strip * (1 - sine**2) ** (physics.obliquity / 2)).astype(np.float32)


@numba.njit(nogil=True, fastmath=True, cache=True, error_model="numpy")
def _receive(
    x: np.ndarray,
    z: np.ndarray,
    transmit_path: np.ndarray,
    lit: np.ndarray,
    element_x: np.ndarray,
    element_lead: np.ndarray,
    directivity: np.ndarray,
    pulses: np.ndarray,
    stride: int,
    rf: np.ndarray,
) -> None:
    """Lengths are in fine samples. Only the loop that scatters the impulses does not vectorise."""
    f32, u32 = np.float32, np.uint32
    angles, elements, samples = rf.shape
    taps = pulses.shape[1]
    length = samples * stride + taps
    block = 512
    # Each slot holds the impulses' sum and their first moment; one complex add then serves both neighbours.
    slots = np.empty((angles, length + 2), np.complex64)
    impulses = np.empty(length, f32)
    path, gain = np.empty(len(x), f32), np.empty(len(x), f32)
    index, share = np.empty(block, np.int32), np.empty(block, np.complex64)
    for element in range(elements):
        for s in range(len(x)):
            dx = x[s] - element_x[element]
            distance = np.sqrt(dx * dx + z[s] * z[s])
            path[s] = distance + element_lead[element] + f32(1)
            step = u32(abs(dx) / distance * f32(_DIRECTIVITY_STEPS) + f32(0.5))
            gain[s] = directivity[step] / np.sqrt(distance + f32(_FINE_SAMPLES_PER_PERIOD))
        slots[:] = 0
        for angle in range(angles):
            line = slots[angle]
            for start in range(0, len(x), block):
                part = slice(start, start + block)
                back, out, weight, strength = (
                    path[part],
                    transmit_path[angle, part],
                    gain[part],
                    lit[angle, part],
                )
                for s in range(len(back)):
                    # Echoes from outside the record land in the first and last slot, which are not read.
                    arrival = min(max(back[s] + out[s], f32(0)), f32(length + 1))
                    whole = np.floor(arrival)
                    index[s] = np.int32(whole)
                    value = weight[s] * strength[s]
                    share[s] = complex(value, value * (arrival - whole))
                for s in range(len(back)):
                    line[u32(index[s])] += share[s]
            for n in range(length):
                impulses[n] = line[n + 1].real - line[n + 1].imag + line[n].imag
            for sample in range(samples):
                heard, pulse = impulses[sample * stride : sample * stride + taps], pulses[sample]
                total = f32(0)
                for k in range(taps):
                    total += pulse[k] * heard[k]
                rf[angle, element, sample] = total
