"""The UltraSound ToolBox's .uff."""

import numpy as np
from natsort import natsorted

from ..errors import InputError
from .channel_data import ChannelData, Setting, choose, shots_of, stated
from .containers import Container
from .geometry import check_probe_name, linear_array, unsupported
from .settings import Settings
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
    waves = [sequence] if sequence.get("source") else _objects(sequence, depth=1)
    angles_rad = np.array([_plane_wave_angle(wave) for wave in waves])

    array = data.array() if data.is_numeric else data["real"].array().with_imaginary(data["imag"].array())
    # Leading axes of length one are left out.
    leading = {2: (), 3: ("angles",) if len(waves) > 1 else ("frames",)}.get(
        len(array.shape), ("frames", "angles")
    )
    shots = shots_of(array, (*leading, "elements", "samples"))

    pitch, is_mirrored = stated(probe.get("pitch")), False
    initial_s = group.number_at("initial_time", 0.0)
    start_s = initial_s + np.array([wave.number_at("delay", 0.0) for wave in waves])
    if geometry := probe.get("geometry"):
        positions_m = geometry.numbers()[:3]
        pitch, is_mirrored = linear_array(positions_m, shots.elements, geometry.path)
        # The clock is set by the wave's passing x = 0, which need not be the array's centre.
        start_s -= (
            positions_m[0].mean().round(7) * np.sin(angles_rad) / group.number_at("sound_speed", 1540.0)
        )
    settings = {
        "sampling_frequency_hz": stated(group.get("sampling_frequency")),
        "center_frequency_hz": stated(group.get("pulse/center_frequency")),
        "pitch_m": pitch,
        "sound_speed_m_s": stated(group.get("sound_speed")),
        "start_time_s": Setting.of(start_s, f"{group.path}/initial_time + each wave's delay"),
        "angle_rad": Setting.of(angles_rad, f"{sequence.path}, source/azimuth"),
        "demodulation_frequency_hz": stated(group.get("modulation_frequency")),
    }
    if any(one_way := [wave.number_at("wavefront", _SPHERICAL) == _PHOTOACOUSTIC for wave in waves]):
        if not all(one_way):
            raise unsupported("photoacoustic and pulse-echo waves in one frame", sequence.path)
        settings["one_way"] = Setting.of(True, f"{sequence.path}, wavefront")
    return ChannelData("USTB UFF", shots, settings, is_mirrored, mixing_start_s=initial_s)


def _objects(group: Node, depth: int = 2) -> list[Node]:
    """The UFF objects in `group`, or in plain groups within it, in the order of their numbered names."""
    objects = []
    for child in natsorted(group.children(), key=lambda node: node.name):
        if child.attribute("class").startswith("uff.") and not (
            depth > 1 and child.attribute("array") == "1"
        ):
            objects.append(child)
        elif depth > 1:
            objects += _objects(child, depth - 1)
    return objects


def _plane_wave_angle(wave: Node) -> float:
    wavefront = wave.number_at("wavefront", _SPHERICAL)
    azimuth_rad, distance_m = wave.number_at("source/azimuth", 0.0), wave.number_at("source/distance", 0.0)
    if wavefront == _PHOTOACOUSTIC:
        return 0.0
    if wavefront != _PLANE and np.isfinite(distance_m):
        is_in_front = distance_m * np.cos(azimuth_rad) > 1e-6
        raise unsupported("focused transmits" if is_in_front else "diverging waves", wave.path)
    return azimuth_rad
