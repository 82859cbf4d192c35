"""The UltraSound ToolBox's .uff."""

import numpy as np
from natsort import natsorted

from ..errors import InputError
from .channel_data import ChannelData, Setting, choose, shots_of, stated
from .containers import Container
from .geometry import centre_crossing_s, check_probe_name, linear_array, unsupported
from .settings import Settings
from .spectrum import echo_frequency
from .transmits import check_in_plane, firing_notes
from .tree import Node

_PLANE, _SPHERICAL, _PHOTOACOUSTIC = 0, 1, 2


def recognises(container: Container) -> bool:
    return container.kind == "HDF5" and bool(_objects(container.root))


def read(container: Container, given: Settings) -> ChannelData:
    objects = _objects(container.root)
    channel_data = [node for node in objects if node.attribute("class") == "uff.channel_data"]
    if not channel_data:
        classes = ", ".join(sorted({node.attribute("class") for node in objects}))
        raise InputError(f"this UFF file holds {classes}, but no channel data.")
    group = choose(channel_data, given.variable)
    probe, sequence, data = group["probe"], group["sequence"], group["data"]
    check_probe_name(probe.attribute("class"), probe.path)
    waves = [sequence] if sequence.get("source") else _objects(sequence)
    angles_rad = np.array([_plane_wave_angle(wave) for wave in waves])

    one_way = [wave.number_at("wavefront", _SPHERICAL) == _PHOTOACOUSTIC for wave in waves]
    if any(one_way) and not all(one_way):
        raise unsupported("photoacoustic and pulse-echo waves in one frame", sequence.path)

    array = data.array() if data.is_numeric else data["real"].array().with_imaginary(data["imag"].array())
    # Leading axes of length one are left out.
    leading = {2: (), 3: ("angles",) if len(waves) > 1 else ("frames",)}.get(
        len(array.shape), ("frames", "angles")
    )
    shots = shots_of(array, (*leading, "elements", "samples"))

    pitch, is_mirrored = stated(probe.get("pitch")), False
    speed_m_s = group.number_at("sound_speed", 0) or 1540.0
    initial_s = group.number_at("initial_time", 0.0)
    start_s = initial_s + np.array([wave.number_at("delay", 0.0) for wave in waves])
    if geometry := probe.get("geometry"):
        positions_m = geometry.numbers()[:3]
        pitch, is_mirrored = linear_array(positions_m, shots.elements, geometry.path)
        if not any(one_way):
            start_s -= centre_crossing_s(positions_m, angles_rad, speed_m_s)
    mixing = stated(group.get("modulation_frequency"))
    centre = stated(group.get("pulse/center_frequency"))
    settings = {
        "sampling_frequency_hz": stated(group.get("sampling_frequency")),
        "center_frequency_hz": echo_frequency(centre, mixing) if shots.is_complex else centre,
        "pitch_m": pitch,
        "sound_speed_m_s": stated(group.get("sound_speed")),
        "start_time_s": Setting.of(start_s, f"{group.path}/initial_time + each wave's delay"),
        "angle_rad": Setting.of(angles_rad, f"{sequence.path}, source/azimuth"),
        "demodulation_frequency_hz": mixing,
    }
    notes = []
    if any(one_way):
        settings["one_way"] = Setting.of(True, f"{sequence.path}, wavefront")
    else:
        notes += _wave_notes(waves, sequence.path, speed_m_s)
    if mixing and mixing.values[0] and not shots.is_complex:
        notes.append(f"{mixing.origin} is {mixing} Hz, but the samples are real, so they are read as RF.")
    return ChannelData("USTB UFF", shots, settings, is_mirrored, mixing_start_s=initial_s, notes=notes)


def _objects(group: Node, depth: int = 3) -> list[Node]:
    """The UFF objects in `group`, or in arrays and plain groups within it, in the order of their names."""
    objects = []
    for child in natsorted(group.children(), key=lambda node: node.name):
        is_array = child.attribute("array").lower() in ("1", "true")  # It has the class of its members.
        if child.attribute("class").startswith("uff.") and not is_array:
            objects.append(child)
        elif depth > 1:
            objects += _objects(child, depth - 1)
    return objects


def _wave_notes(waves: list[Node], origin: str, speed_m_s: float) -> list[str]:
    notes = []
    if weights := [node.numbers() for wave in waves if (node := wave.get("apodization/apodization_vector"))]:
        notes += firing_notes(np.array(weights), f"{origin}, apodization_vector")
    speeds_m_s = np.array([wave.number_at("sound_speed", speed_m_s) for wave in waves])
    # 1540 is what a wave holds when nobody has set it.
    if (other := speeds_m_s[(np.abs(speeds_m_s - speed_m_s) > 1) & (speeds_m_s != 1540)]).size:
        notes.append(
            f"{origin} has a sound_speed of {other[0]:g} m/s, which USTB takes for the way out. "
            "The channel data's own is used for both ways."
        )
    events = [wave.number_at("event", number) for number, wave in enumerate(waves, 1)]
    if (np.diff(events) != 1).any():
        notes.append(
            f"{origin} numbers each wave's event out of order. The data is read in the waves' order."
        )
    return notes


def _plane_wave_angle(wave: Node) -> float:
    wavefront = wave.number_at("wavefront", _SPHERICAL)
    azimuth_rad, distance_m = wave.number_at("source/azimuth", 0.0), wave.number_at("source/distance", 0.0)
    if wavefront == _PHOTOACOUSTIC:
        return 0.0
    if wavefront != _PLANE and np.isfinite(distance_m):
        is_in_front = distance_m * np.cos(azimuth_rad) > 1e-6
        raise unsupported("focused transmits" if is_in_front else "diverging waves", wave.path)
    check_in_plane(np.array(wave.number_at("source/elevation", 0.0)), f"{wave.path}/source/elevation")
    return azimuth_rad
