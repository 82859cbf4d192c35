"""Multi-angle recordings from PyMUST's simulator, which stands in for a lab's scanner.

    python examples/pymust_lab.py FOLDER COUNT [SEED]

It writes one .npy file for each scene into FOLDER, and their settings to FOLDER.toml.
"""

import sys
from pathlib import Path

import numpy as np
import pymust

ANGLES_RAD = np.radians([-12, -6, 0, 6, 12])
ELEMENTS, PITCH_M, SAMPLES, SCATTERERS = 48, 0.3e-3, 400, 2500
SETTINGS = f"""\
source = "lab-probe"
axes = "angles,samples,elements"
sampling_frequency_hz = 16e6
center_frequency_hz = 4e6
pitch_m = {PITCH_M}
depth_m = [0.003, 0.017]
angle_rad = {ANGLES_RAD.tolist()}
start_time_s = {(-np.abs(np.sin(ANGLES_RAD)) * (ELEMENTS - 1) / 2 * PITCH_M / 1540).tolist()}
"""


def record(rng: np.random.Generator) -> np.ndarray:
    """Tissue with one round inclusion, from echo-free to bright."""
    probe = pymust.utils.Param()
    probe.fc, probe.fs, probe.bandwidth, probe.c = 4e6, 16e6, 70, 1540
    probe.Nelements, probe.pitch, probe.width, probe.radius = ELEMENTS, PITCH_M, 0.9 * PITCH_M, np.inf
    x_m, z_m = rng.uniform(-8e-3, 8e-3, (1, SCATTERERS)), rng.uniform(1e-3, 20e-3, (1, SCATTERERS))
    inside = np.hypot(x_m - rng.uniform(-4e-3, 4e-3), z_m - rng.uniform(7e-3, 13e-3)) < rng.uniform(
        2e-3, 3.5e-3
    )
    strength = rng.normal(size=x_m.shape) * np.where(inside, rng.choice([0, 0, 0.5, 2]), 1)
    rf = np.array(
        [pymust.simus(x_m, z_m, strength, pymust.txdelay(probe, a), probe)[0][:SAMPLES] for a in ANGLES_RAD]
    )
    noisy = rf / rf.std() + rng.normal(0, rng.uniform(0.02, 0.08), rf.shape)
    return (1000 * noisy).astype(np.int16)


if __name__ == "__main__":
    folder, count, seed = Path(sys.argv[1]), int(sys.argv[2]), int([*sys.argv, 0][3])
    folder.mkdir(parents=True)
    folder.with_suffix(".toml").write_text(SETTINGS)
    for index in range(count):
        np.save(folder / f"scene{index}.npy", record(np.random.default_rng((seed, index))))
