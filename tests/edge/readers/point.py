"""One point off the axis, with its echoes in closed form: a wrong sign, order or clock moves it."""

import numpy as np

X_M, Z_M = 2.4e-3, 12e-3
FS, F0, PITCH, C = 20e6, 5e6, 0.3e-3, 1500.0
ANGLES = np.array([-0.2, 0.02, 0.15])
SETTINGS = {"sampling_frequency_hz": FS, "center_frequency_hz": F0, "pitch_m": PITCH, "sound_speed_m_s": C}


def element_x(elements=64):
    return (np.arange(elements) - (elements - 1) / 2) * PITCH


def positions(elements=64):
    """[xyz, elements]"""
    return np.array([element_x(elements), np.zeros(elements), np.zeros(elements)])


def analytic(angle=0.0, t0=0.0, fs=FS, samples=480, elements=64, z=Z_M, one_way=False):
    """[samples, elements], with t0 counted from when the wave crosses the array's centre."""
    outward = 0 if one_way else X_M * np.sin(angle) + z * np.cos(angle)
    arrival = (outward + np.hypot(X_M - element_x(elements), z)) / C
    lag = t0 + np.arange(samples)[:, None] / fs - arrival
    return 1000 * np.exp(-((lag * F0 / 1.2) ** 2) + 2j * np.pi * F0 * lag)


def rf(*args, **kwargs):
    return analytic(*args, **kwargs).real


def iq(angle=0.0, t0=0.0, clock=0.0, fs=FS / 2, samples=240):
    """Mixed down by a clock that reads `clock` at the first sample."""
    times = clock + np.arange(samples)[:, None] / fs
    return analytic(angle, t0, fs, samples) * np.exp(-2j * np.pi * F0 * times)


def delays(angles=ANGLES, elements=64):
    """[angles, elements], from when the first element fires."""
    firing = np.sin(np.atleast_1d(angles))[:, None] * element_x(elements) / C
    return firing - firing.min(axis=1, keepdims=True)


def lead(angles=ANGLES, elements=64):
    """How long before the array's centre the first element fires."""
    return element_x(elements)[-1] * np.abs(np.sin(angles)) / C


def shots(t0=0.0, angles=ANGLES, kind=rf, **kwargs):
    """[angles, samples, elements]"""
    return np.array(
        [kind(a, t, **kwargs) for a, t in zip(angles, np.broadcast_to(t0, len(angles)), strict=True)]
    )
