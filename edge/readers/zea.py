"""zea's HDF5, with tracks (since 0.1.0) or without."""

import numpy as np
from natsort import natsorted

from ..errors import InputError
from .channel_data import ChannelData, Setting, choose, shots_of, stated
from .containers import Container
from .geometry import check_focus, check_probe_name, linear_array, plane_waves, unsupported
from .settings import Settings
from .spectrum import echo_frequency
from .transmits import check_in_plane, firing_notes, steering
from .tree import Node

_WAVEFORM_RATE_HZ = 250e6
# What zea's Verasonics converter takes for a lens.
_LENS_SPEED_M_S = 1000.0
_LONGEST_PLAIN_PULSE_PERIODS = 10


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

    if azimuths := scan.get("azimuth_angles"):
        check_in_plane(azimuths.numbers(), azimuths.path)

    delays, apodizations = scan["t0_delays"], scan.get("tx_apodizations")
    delays_s = np.atleast_2d(delays.numbers())[:, receiving]
    weights = np.atleast_2d(apodizations.numbers())[:, receiving] if apodizations else np.ones_like(delays_s)
    step_s, centre_s = plane_waves(delays_s, delays.path, weights != 0)
    notes = firing_notes(weights, f"{scan.path}/tx_apodizations")
    angles = stated(scan.get("polar_angles"))
    if angles and any(angles.values) and not delays_s.any():
        notes.append(f"{delays.path} is all 0, though polar_angles steers. The angles are used.")
    elif not given.angle_rad:
        angles, disagreement = steering(
            angles,
            step_s,
            delays.path,
            step_m=-pitch.values[0] if is_mirrored else pitch.values[0],
            elements=shots.elements,
            speed_m_s=scan.number_at("sound_speed", 0) or 1540.0,
        )
        notes += disagreement

    sent = stated(scan.get("center_frequency"))
    mixing = stated(scan.get("demodulation_frequency", "center_frequency"))
    initial = scan.get("initial_times")
    start_s = (initial.numbers() if initial else 0) - centre_s
    origin = f"{scan.path}/initial_times - t0_delays at the centre"
    if envelopes := _pulse_envelopes(scan):
        start_s = start_s - np.array([envelope.argmax() for envelope in envelopes]) / _WAVEFORM_RATE_HZ
        origin += " - the pulse's peak"
        length_s = max((envelope > envelope.max() / 2).sum() for envelope in envelopes) / _WAVEFORM_RATE_HZ
        if sent and length_s * sent.values[0] > _LONGEST_PLAIN_PULSE_PERIODS:
            notes.append(
                f"{scan.path}/waveforms_two_way lasts {1e6 * length_s:.2g} us. "
                "If that is a chirp or a code, it is not compressed."
            )
    if lens := _lens_delay(root, scan):
        start_s = start_s - 2 * lens.values[0]
        origin += f" - twice {lens.origin}"
    settings = {
        "sampling_frequency_hz": stated(scan.get("sampling_frequency")),
        "center_frequency_hz": echo_frequency(sent, mixing),
        "pitch_m": pitch,
        "sound_speed_m_s": stated(scan.get("sound_speed")),
        "start_time_s": Setting.of(start_s, origin, assumed=bool(lens and lens.assumed)),
        "angle_rad": angles,
        "demodulation_frequency_hz": mixing,
    }
    return ChannelData("zea", shots, settings, is_mirrored, notes=notes)


def _receiving(scan: Node, elements: int) -> np.ndarray:
    """The element behind each channel."""
    if (aperture := scan.get("rx_aperture_indices")) is None:
        return np.arange(elements)
    indices = np.atleast_2d(aperture.numbers()).astype(int)
    if (indices != indices[0]).any():
        raise unsupported("a receive aperture that moves between transmits", aperture.path)
    return indices[0]


def _pulse_envelopes(scan: Node) -> list[np.ndarray]:
    """One for each transmit, or one for all."""
    if (waveforms := scan.get("waveforms_two_way")) is None:
        return []
    from scipy.signal import hilbert

    if waveforms.is_numeric:
        pulses = list(np.atleast_2d(waveforms.numbers()))
    else:  # Older files keep a group of waveforms, and an index into it for each transmit.
        stored = natsorted(waveforms.leaves(), key=lambda node: node.name)
        indices = scan.get("tx_waveform_indices")
        pulses = [stored[int(index)].numbers() for index in (indices.numbers() if indices else [0]) if stored]
    return [np.abs(np.asarray(hilbert(pulse))) for pulse in pulses]


def _lens_delay(root: Node, scan: Node) -> Setting | None:
    """In seconds, one way. Depths then count from the lens's face, as a Verasonics' do."""
    thickness = root.get("probe/lens_thickness") or scan.get("lens_thickness")
    if thickness and thickness.number() > 0:
        speed = root.get("probe/lens_sound_speed") or scan.get("lens_sound_speed")
        if speed and speed.number() > 0:
            return Setting.of(thickness.number() / speed.number(), "lens_thickness / lens_sound_speed")
        origin = f"lens_thickness at {_LENS_SPEED_M_S:g} m/s, for want of a lens_sound_speed"
        return Setting.of(thickness.number() / _LENS_SPEED_M_S, origin, assumed=True)
    if (periods := scan.get("lens_correction")) and periods.number() > 0:
        return Setting.of(periods.number() / scan["center_frequency"].number(), "lens_correction")
    return None
