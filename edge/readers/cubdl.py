"""The files of CUBDL, the 2020 beamforming challenge. Each contributing site has conventions of its own."""

import re

import numpy as np

from ..errors import InputError
from .channel_data import ChannelData, Setting, shots_of, stated
from .containers import Container, check_fits_in_memory
from .geometry import check_focus, first_element_lead_s, linear_array, unsupported
from .settings import Settings
from .transmits import check_in_plane
from .tree import Node, stored

_PITCH_M = {"TSH": 0.3e-3, "MYO": 0.3e-3, "UFL": 0.245e-3}
_TSH_ELEMENTS = 128
_EUT_OFFSET_PERIODS = 10
_INS_LARGEST_ANGLE_RAD = np.radians(16)


def recognises(container: Container) -> bool:
    root = container.root
    has_layout = container.kind == "HDF5" and root.get("channel_data") and root.get("modulation_frequency")
    return bool(has_layout and (_site(container) or not root.get("pitch")))


def read(container: Container, given: Settings) -> ChannelData:
    root, site = container.root, _site(container)
    if site is None and not (given.start_time_s and (given.angle_rad or root.get("angles"))):
        raise InputError(
            "CUBDL's sites count time differently, and only a file's name tells them apart. Restore its "
            "prefix (TSH, MYO, EUT, INS or OSL), or pass --start-time-s and --angle-rad."
        )
    if focus := root.get("transmit_focus"):
        check_focus(focus.numbers().ravel(), focus.path)
    array = root["channel_data"].array()
    angles = _angles(root, site, array.shape[0] if len(array.shape) == 3 else 1)
    if angles and len(angles.values) > 1 and len(set(angles.values)) == 1:
        raise unsupported("focused transmits, line by line", angles.origin)
    if site == "TSH" and angles:
        check_fits_in_memory("channel_data", array.size * array.dtype.itemsize)
        by_element = array.whole().reshape(_TSH_ELEMENTS, len(angles.values), -1)
        shots = shots_of(stored(by_element), ("elements", "angles", "samples"))
    else:
        shots = shots_of(array, ("angles", "elements", "samples")[-len(array.shape) :])

    pitch, is_mirrored = None, False
    if site in _PITCH_M:
        pitch = Setting.of(_PITCH_M[site], f"the probe of site {site}")
    elif geometry := root.get("element_positions"):
        pitch, is_mirrored = linear_array(geometry.numbers(), shots.elements, geometry.path)
    settings = {
        "sampling_frequency_hz": stated(root.get("channel_data_sampling_frequency", "sampling_frequency")),
        "center_frequency_hz": stated(root["modulation_frequency"]),
        "pitch_m": pitch,
        "sound_speed_m_s": stated(root.get("sound_speed")),
        "angle_rad": angles,
    }
    if site and angles and pitch:
        half_m = (given.pitch_m or pitch.values[0]) * (shots.elements - 1) / 2
        speed_m_s = given.sound_speed_m_s or root.number_at("sound_speed", 0) or 1540.0
        lead_s = first_element_lead_s(angles.values, half_m, speed_m_s)
        settings["start_time_s"] = Setting.of(_start_s(root, site, lead_s), f"the convention of site {site}")
    return ChannelData(f"CUBDL ({site or 'unknown site'})", shots, settings, is_mirrored)


def _site(container: Container) -> str | None:
    if prefix := re.match("TSH|MYO|UFL|EUT|INS|OSL|JHU", container.path.name.upper()):
        return prefix[0]
    return (
        "UFL" if container.root.get("channel_data_t0") else "JHU" if container.root.get("time_zero") else None
    )


def _angles(root: Node, site: str | None, count: int) -> Setting | None:
    if site == "INS":
        angles_rad = np.linspace(-1, 1, count) * _INS_LARGEST_ANGLE_RAD if count > 1 else 0
        return Setting.of(angles_rad, "the convention of site INS")
    if site in ("EUT", "OSL"):
        directions = root["transmit_direction"].numbers()
        in_rows = directions.reshape(count, -1).T if site == "EUT" else directions.reshape(-1, count)
        if site == "OSL":
            check_in_plane(in_rows[1:2], "transmit_direction")
        return Setting.of(in_rows[0], "transmit_direction")
    return stated(root.get("angles"), np.pi / 180 if site == "UFL" else 1)


def _start_s(root: Node, site: str, lead_s: np.ndarray) -> np.ndarray:
    """`lead_s` is how long before the array's centre the first element fires."""
    if site in ("UFL", "JHU"):
        return root["channel_data_t0" if site == "UFL" else "time_zero"].numbers()
    if site in ("INS", "OSL"):
        start_s = np.atleast_2d(root["start_time"].numbers())[0]
        return start_s - lead_s if site == "INS" else start_s
    return -lead_s - (_EUT_OFFSET_PERIODS / root["modulation_frequency"].number() if site == "EUT" else 0)
