"""PyMUST stands in for a scanner whose probe slides along a strip of tissue, for benchmarks/audits.py.

python benchmarks/moving_probe.py FOLDER COUNT [SEED]

Half way, phantom-like tissue gives way to layers with wires and more noise. Each position has a phase screen of
its own, and a sound speed up to 1.5% from the 1540 m/s that the scanner steers with. A stopped run goes on.
"""

from pathlib import Path

import click
import numpy as np
import pymust
from scipy.ndimage import gaussian_filter1d

from sonoedge.edge import Acquisition, Frame

ANGLES_RAD = np.radians([-12, -6, 0, 6, 12])
ELEMENTS, PITCH_M, SAMPLES = 48, 0.3e-3, 400
RATE_HZ, CENTER_HZ = 16e6, 4e6
STEP_M, SCATTERERS_PER_STEP = 5e-3, 780
LARGEST_ABERRATION_PERIODS = 0.05


def tissue(seed: int, step: int, is_layered: bool) -> np.ndarray:
    """x, z and strength of the scatterers within reach of the probe, with x from its centre."""
    strips = [np.random.default_rng((seed, step + offset)) for offset in range(5)]
    x_m, z_m, strength = np.hstack(
        [
            [(rng.uniform(0, 1, SCATTERERS_PER_STEP) + offset - 2.5) * STEP_M, *depth_and_strength(rng)]
            for offset, rng in enumerate(strips)
        ]
    )
    for offset, rng in enumerate(strips):
        center_m, depth_m = (offset - 2 + rng.uniform(-0.5, 0.5)) * STEP_M, rng.uniform(5e-3, 15e-3)
        distance_m = np.hypot(x_m - center_m, z_m - depth_m)
        if rng.random() < 0.4:
            strength *= np.where(distance_m < rng.uniform(1.5e-3, 3e-3), rng.choice([0, 0, 0.5, 2]), 1)
        elif is_layered:
            strength[distance_m.argmin()] = rng.uniform(10, 40)
    if is_layered:
        strength *= 10 ** (6 / 20 * np.sin(z_m / 0.7e-3 + np.sin((x_m + step * STEP_M) / 9e-3)))
    return np.array([x_m, z_m, strength])[:, np.abs(x_m) < 8e-3]


def depth_and_strength(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return rng.uniform(1e-3, 20e-3, SCATTERERS_PER_STEP), rng.normal(size=SCATTERERS_PER_STEP)


def record(seed: int, step: int, is_layered: bool) -> np.ndarray:
    rng, probe = np.random.default_rng((seed, step, 1)), pymust.utils.Param()
    probe.fc, probe.fs, probe.bandwidth, probe.c = CENTER_HZ, RATE_HZ, 70, 1540
    probe.Nelements, probe.pitch, probe.width, probe.radius = ELEMENTS, PITCH_M, 0.9 * PITCH_M, np.inf
    delays_s = [pymust.txdelay(probe, angle) for angle in ANGLES_RAD]
    probe.c = 1540 * rng.uniform(0.985, 1.015)
    screen = gaussian_filter1d(rng.standard_normal(ELEMENTS), rng.uniform(2, 10))
    screen_s = (
        (screen - screen.mean()) / screen.std() * rng.uniform(0, LARGEST_ABERRATION_PERIODS) / CENTER_HZ
    )
    # PyMUST takes no negative delay, so the wave leaves late and the echoes are brought forward again.
    late_s = 1 / CENTER_HZ
    scatterers = tissue(seed, step, is_layered)[:, None]
    rf = [pymust.simus(*scatterers, each + screen_s + late_s, probe)[0][: SAMPLES + 16] for each in delays_s]
    turn = np.exp(-2j * np.pi * np.fft.rfftfreq(2 * SAMPLES, 1 / RATE_HZ)[:, None] * (screen_s - late_s))
    rf = np.fft.irfft(np.fft.rfft(rf, 2 * SAMPLES, axis=1) * turn, axis=1)[:, :SAMPLES]
    noise = rng.uniform(0.05, 0.12) if is_layered else rng.uniform(0.02, 0.08)
    return (1000 * (rf / rf.std() + rng.normal(0, noise, rf.shape))).astype(np.int16)


def load(folder: Path) -> list[list[Frame]]:
    """The angles of each position."""
    shared = {"sampling_frequency_hz": RATE_HZ, "center_frequency_hz": CENTER_HZ, "pitch_m": PITCH_M}
    lead_s = np.abs(np.sin(ANGLES_RAD)) * (ELEMENTS - 1) / 2 * PITCH_M / 1540
    settings = [
        Acquisition(**shared, depth_m=(0.003, 0.017), angle_rad=angle, start_time_s=-lead)
        for angle, lead in zip(ANGLES_RAD, lead_s, strict=True)
    ]
    return [
        [Frame(samples, each, source="pymust") for samples, each in zip(np.load(path), settings, strict=True)]
        for path in sorted(folder.glob("*.npy"))
    ]


@click.command()
@click.argument("folder", type=Path)
@click.argument("count", type=int)
@click.argument("seed", default=0)
def main(folder: Path, count: int, seed: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for step in range(count):
        if not (path := folder / f"{step:05d}.npy").exists():
            np.save(path, record(seed, step, is_layered=step >= count // 2))


if __name__ == "__main__":
    main()
