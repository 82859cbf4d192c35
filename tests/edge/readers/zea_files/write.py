"""Writes the files beside it with zea's own code. Run it once with zea 0.1.8 and once with zea 0.0.9."""

import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent))
import point  # noqa: E402

INITIAL_S, PEAK_S = np.array([1e-6, 2e-6, 3e-6]), 0.8e-6
START_S = INITIAL_S - point.lead()
SCAN = {
    "sampling_frequency": point.FS,
    "center_frequency": point.F0,
    "sound_speed": point.C,
    "initial_times": INITIAL_S,
    "t0_delays": point.delays(),
    "tx_apodizations": np.ones((3, 64)),
    "focus_distances": np.full(3, np.inf),
    "polar_angles": point.ANGLES,
}
GEOMETRY = point.positions().T.astype(np.float32)


def single(values):
    return {name: np.float32(value) for name, value in values.items()}


def write_current():
    import zea

    scan = {**SCAN, "demodulation_frequency": point.F0, "transmit_origins": np.zeros((3, 3))}
    lag = np.arange(400) / 250e6 - PEAK_S
    pulse = np.exp(-((lag * point.F0) ** 2)) * np.cos(2 * np.pi * point.F0 * lag)
    frames = np.array([point.shots(START_S - PEAK_S, z=z) for z in (point.Z_M, point.Z_M + 1e-3)])
    mixed = point.shots(START_S, kind=point.iq)
    files = {
        "rf.hdf5": (frames[..., None], {**scan, "waveforms_two_way": np.tile(pulse, (3, 1))}),
        "iq.hdf5": (
            np.stack([mixed.real, mixed.imag], -1)[None],
            {**scan, "sampling_frequency": point.FS / 2},
        ),
    }
    for name, (data, settings) in files.items():
        zea.File.create(
            HERE / name,
            data={"raw_data": data.round().astype(np.int16)},
            scan=single(settings),
            probe={"name": "point", "type": "linear", "probe_geometry": GEOMETRY},
            overwrite=True,
        )


def write_old():
    from zea.data.data_format import generate_zea_dataset

    data = point.shots(START_S, samples=400)[None, ..., None].round().astype(np.int16)
    generate_zea_dataset(
        HERE / "old.hdf5",
        raw_data=data,
        probe_geometry=GEOMETRY,
        probe_name="generic",
        cast_to_float=False,
        overwrite=True,
        **single(SCAN),
    )


write_old() if version("zea").startswith("0.0.") else write_current()
