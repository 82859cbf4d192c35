"""PyBF: one HDF5 dataset for every shot of every frame."""

import numpy as np
from natsort import natsorted

from ..errors import InputError
from .channel_data import ChannelData, Setting, Shots, stated
from .containers import Container
from .geometry import unsupported
from .settings import Settings
from .tree import Node


def recognises(container: Container) -> bool:
    return bool(container.root.get("data/rf_data") and container.root.get("trans_params"))


def read(container: Container, given: Settings) -> ChannelData:
    root = container.root
    if (rows := root.get("trans_params/y_num_of_elements")) and rows.number() > 1:
        raise unsupported("a matrix array", rows.path)
    modes = root["data/tx_mode"].children() if root.get("data/tx_mode") else []
    if modes and not modes[0].name.upper().startswith("PW"):
        raise unsupported("transmits that are not plane waves", modes[0].path)

    group = root["data/rf_data"]
    frames = natsorted(group.names())
    if not frames:
        raise InputError("there is no channel data in the file.")
    shots = natsorted(group[frames[0]].names())
    first = group[frames[0]][shots[0]].array()

    def read_frame(frame: int, angles: slice) -> np.ndarray:
        arrays = [group[frames[frame]][shot].array() for shot in shots[angles]]
        if any(array.shape != first.shape for array in arrays):
            raise InputError(f"the shots of {frames[frame]} are not all {first.shape}, as the first one is.")
        return np.stack([array.whole().T for array in arrays])

    elements, samples = first.shape
    settings = {
        "sampling_frequency_hz": stated(root.get("data/f_sampling", "hardware_params/f_sampling_hz")),
        "center_frequency_hz": stated(root.get("trans_params/f_central")),
        "pitch_m": stated(root.get("trans_params/x_pitch")),
        "start_time_s": _start_time(root),
        "angle_rad": stated(modes[0]) if modes else None,
    }
    return ChannelData(
        "PyBF", Shots(len(frames), len(shots), samples, elements, first.is_complex, read_frame), settings
    )


def _start_time(root: Node) -> Setting | None:
    # Simulations are padded back to time 0, so only the pulse's delay is left to correct.
    if root.get("sim_params") and (shift := root.get("data/correction_time_shift")):
        return Setting.of(-shift.number(), f"-{shift.path}")
    start = root.get("hardware_params/start_time", "sim_params/start_time")
    correction = root.get("hardware_params/correction_time", "sim_params/correction_time")
    if start and correction:
        return Setting.of(start.number() - correction.number(), f"{start.path} - {correction.name}")
    return stated(start)
