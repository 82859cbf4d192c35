"""zea's HDF5, with tracks (since 0.1.0) or without."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from .channel_data import ChannelData, Setting, choose, shots_of, stated
from .containers import Container
from .geometry import check_focus, check_probe_name, linear_array, plane_waves, unsupported
from .settings import Settings
from .tree import Node

_WAVEFORM_RATE_HZ = 250e6


def recognises(container: Container) -> bool:
    root = container.root
    return bool(
        root.attribute("zea_version") or (root.get("data") and root.get("scan/t0_delays", "scan/n_ax"))
    )


def read(container: Container, given: Settings) -> ChannelData:
    root = container.root
    tracks = root["tracks"].children() if root.get("tracks") else [root]
    if not (tracks := [track for track in tracks if track.get("data/raw_data")]):
        raise InputError("this zea file holds no channel data (raw_data).")
    track = choose(tracks, given.variable)
    scan, array = track["scan"], track["data/raw_data"].array()
    shots = shots_of(array, ("frames", "angles", "samples", "elements", "iq"))

    for name in (root.get("probe/type"), root.get("probe/name", "probe")):
        if name and not name.names():
            check_probe_name(name.text(), name.path)
    geometry = root.get("probe/probe_geometry") or scan["probe_geometry"]
    positions_m = geometry.numbers().T
    receiving = _receiving(scan, positions_m.shape[1])
    pitch, is_mirrored = linear_array(positions_m[:, receiving], shots.elements, geometry.path)
    if focus := scan.get("focus_distances"):
        check_focus(focus.numbers(), focus.path)

    delays, apodizations = scan["t0_delays"], scan.get("tx_apodizations")
    is_active = np.atleast_2d(apodizations.numbers() != 0)[:, receiving] if apodizations else None
    _, centre_s = plane_waves(np.atleast_2d(delays.numbers())[:, receiving], delays.path, is_active)
    initial = scan.get("initial_times")
    start = Setting.of(
        (initial.numbers() if initial else 0) - centre_s, "initial_times - t0_delays at the centre"
    )
    if waveforms := scan.get("waveforms_two_way"):
        start = Setting.of(start.values - _pulse_peak_s(waveforms), f"{start.origin} - the pulse's peak")
    settings = {
        "sampling_frequency_hz": stated(scan.get("sampling_frequency")),
        "center_frequency_hz": stated(scan.get("center_frequency")),
        "pitch_m": pitch,
        "sound_speed_m_s": stated(scan.get("sound_speed")),
        "start_time_s": replace(start, origin=f"{scan.path}/{start.origin}"),
        "angle_rad": stated(scan.get("polar_angles")),
        "demodulation_frequency_hz": stated(scan.get("demodulation_frequency", "center_frequency")),
    }
    return ChannelData("zea", shots, settings, is_mirrored)


def _receiving(scan: Node, elements: int) -> np.ndarray:
    """The element behind each channel."""
    if (aperture := scan.get("rx_aperture_indices")) is None:
        return np.arange(elements)
    indices = np.atleast_2d(aperture.numbers()).astype(int)
    if (indices != indices[0]).any():
        raise unsupported("a receive aperture that moves between transmits", aperture.path)
    return indices[0]


def _pulse_peak_s(waveforms: Node) -> np.ndarray:
    from scipy.signal import hilbert

    # Older files keep a group of waveforms, of which nearly all sequences use only the first.
    samples = next(waveforms.leaves()).numbers()
    return np.atleast_1d(np.abs(np.asarray(hilbert(samples))).argmax(axis=-1)) / _WAVEFORM_RATE_HZ
