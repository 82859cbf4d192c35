"""The files of PICMUS, the 2016 plane-wave imaging challenge."""

import math

from ..errors import InputError
from .channel_data import ChannelData, Setting, shots_of, stated
from .containers import Container
from .geometry import centre_crossing_s, linear_array, unsupported
from .settings import Settings

_GROUP = "US/US_DATASET0000"
_PLANE_WAVES = "1"
# RF files give no centre frequency. The challenge sampled at four times this one.
_CENTER_FREQUENCY_HZ = 5.208e6


def recognises(container: Container) -> bool:
    return container.root.get(_GROUP) is not None


def read(container: Container, given: Settings) -> ChannelData:
    group = container.root[_GROUP]
    if not (group.get("data/real") and group.get("probe_geometry")):
        raise InputError("this PICMUS file is a scan, a phantom or an image, and holds no channel data.")
    if group.attribute("subtype") not in ("", _PLANE_WAVES):
        raise unsupported("transmits that are not plane waves", f"{group.path}, subtype")
    array = group["data/real"].array()
    if is_iq := group.attribute("signal_format") == "1" or group.number_at("modulation_frequency", 0) > 0:
        array = array.with_imaginary(group["data/imag"].array())
    shots = shots_of(array, ("frames", "angles", "elements", "samples")[-len(array.shape) :])
    geometry = group["probe_geometry"]
    pitch, is_mirrored = linear_array(geometry.numbers(), shots.elements, geometry.path)
    rate = group["sampling_frequency"]
    start, angles = stated(group.get("initial_time")), stated(group.get("angles"))
    if start and angles:
        speed_m_s = group.number_at("sound_speed", 0) or 1540.0
        crossing_s = centre_crossing_s(geometry.numbers(), angles.values, speed_m_s)
        if crossing_s.any():
            start = Setting.of(start.values - crossing_s, f"{start.origin}, at the centre of probe_geometry")
    settings = {
        "sampling_frequency_hz": stated(rate),
        "pitch_m": pitch,
        "sound_speed_m_s": stated(group.get("sound_speed")),
        "start_time_s": start,
        "angle_rad": angles,
        "demodulation_frequency_hz": stated(group.get("modulation_frequency")),
    }
    if not is_iq and math.isclose(rate.number(), 4 * _CENTER_FREQUENCY_HZ, rel_tol=1e-3):
        settings["center_frequency_hz"] = Setting.of(
            _CENTER_FREQUENCY_HZ, "the challenge's probe", assumed=True
        )
    return ChannelData(
        "PICMUS", shots, settings, is_mirrored, mixing_start_s=group.number_at("initial_time", 0)
    )
