"""PyBF: one HDF5 dataset for every shot of every frame."""

import re

import numpy as np
from natsort import natsorted

from ..errors import InputError
from .channel_data import ChannelData, Setting, Shots, stated
from .containers import Container
from .geometry import first_element_lead_s, unsupported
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
    if (count := root.get("trans_params/x_num_of_elements")) and count.number() != elements:
        raise InputError(f"{count.path} is {count.number():g}, but the data has {elements} channels.")
    pitch, start = stated(root.get("trans_params/x_pitch")), _start_time(root)
    angles, notes = _angles(modes[0], len(shots)) if modes else (None, [])
    if given.angle_rad:
        angles, notes = given.overrides()["angle_rad"], []
    if start and pitch and angles and any(angles.values) and not root.get("sim_params"):
        # PyBF starts a scanner's clock when the first element fires, and a simulation's at the centre.
        half_m = (given.pitch_m or pitch.values[0]) * (elements - 1) / 2
        lead_s = first_element_lead_s(angles.values, half_m, given.sound_speed_m_s or 1540.0)
        start = Setting.of(start.values - lead_s, f"{start.origin}, from the first firing", start.assumed)
    settings = {
        "sampling_frequency_hz": stated(root.get("data/f_sampling", "hardware_params/f_sampling_hz")),
        "center_frequency_hz": stated(root.get("trans_params/f_central")),
        "pitch_m": pitch,
        "start_time_s": start,
        "angle_rad": angles,
    }
    channel_data = Shots(len(frames), len(shots), samples, elements, first.is_complex, read_frame)
    return ChannelData("PyBF", channel_data, settings, notes=notes)


def _angles(mode: Node, shots: int) -> tuple[Setting, list[str]]:
    """PyBF itself goes by the name, such as PW_3_12 for three angles up to 12 degrees."""
    listed = Setting.of(mode.numbers(), mode.path)
    if not (name := re.fullmatch(rf"PW_{shots}_(\d+)", mode.name, re.IGNORECASE)):
        return listed, []
    named = Setting.of(np.linspace(-1, 1, shots) * np.radians(int(name[1])), f"the name of {mode.path}")
    if len(listed.values) != shots:
        return named, []
    if np.allclose(listed.values, named.values, atol=np.radians(1)):
        return listed, []
    return listed, [f"{mode.path} lists {listed} rad, which is used, but PyBF takes {named} from its name."]


def _start_time(root: Node) -> Setting | None:
    # Simulations are padded back to time 0, so only the pulse's delay is left to correct.
    if root.get("sim_params") and (shift := root.get("data/correction_time_shift")):
        return Setting.of(-shift.number(), f"-{shift.path}")
    start = root.get("hardware_params/start_time", "sim_params/start_time")
    correction = root.get("hardware_params/correction_time", "sim_params/correction_time")
    if start and correction:
        return Setting.of(start.number() - correction.number(), f"{start.path} - {correction.name}")
    if start is None:
        return None
    return Setting.of(
        start.number(), f"{start.path}, with no correction for the pulse's length", assumed=True
    )
