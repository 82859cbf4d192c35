"""A saved Verasonics workspace. Its times and depths are in wavelengths, and its indices start at 1."""

from dataclasses import dataclass

import numpy as np

from ..errors import InputError
from .channel_data import ChannelData, Setting, Shots, choose, stated
from .containers import Container
from .geometry import check_focus, check_probe_name, linear_array, plane_waves, unsupported
from .settings import Settings
from .tree import Node

_INTERLEAVED_IQ = ("BS100BW", "BS50BW")
_PROBE_TYPES = {1: "a curved array", 2: "a matrix array", 3: "an annular array", 4: "a row-column array"}


@dataclass(frozen=True)
class _Shot:
    transmit: Node
    receive: Node

    @property
    def rows(self) -> slice:
        return slice(int(self.receive["startSample"].number()) - 1, int(self.receive["endSample"].number()))


def recognises(container: Container) -> bool:
    root = container.root
    return bool(container.is_matlab and root.get("Trans") and root.get("Receive", "RcvData"))


def read(container: Container, given: Settings) -> ChannelData:
    root = container.root
    probe = root["Trans"]
    _check_probe(probe)
    if (received := root.get("RcvData", "RData")) is None:
        raise InputError("this Verasonics workspace holds no channel data: RcvData was not saved.")
    buffers = received.items()
    buffer = choose(
        [each for each in buffers if each.is_numeric and each.array().size] or buffers, given.variable
    )
    number = buffers.index(buffer) + 1
    shots = _shots_of_one_frame(root, number)
    for shot in shots:
        check_focus(np.array([shot.transmit.number_at("focus", 0)]), shot.transmit.path)
    receive = shots[0].receive
    is_iq = bool(mode := receive.get("sampleMode")) and mode.text() in _INTERLEAVED_IQ

    frequency_hz = 1e6 * probe["frequency"].number()
    speed = stated(root.get("Resource/Parameters/speedOfSound"))
    wavelength_m = (speed.values[0] if speed else 1540.0) / frequency_hz
    unit_m = 1e-3 if (units := probe.get("units")) and units.text() == "mm" else wavelength_m
    connector = probe.get("ConnectorES", "Connector")
    columns = (
        connector.numbers().astype(int) - 1 if connector else np.arange(int(probe["numelements"].number()))
    )
    elements = _receiving(shots, columns)
    pitch, is_mirrored = (
        stated(probe.get("spacingMm"), 1e-3) or stated(probe.get("spacing"), wavelength_m),
        False,
    )
    if geometry := probe.get("ElementPos"):
        measured, is_mirrored = linear_array(
            geometry.numbers()[elements, :3].T * unit_m, len(elements), geometry.path
        )
        pitch = pitch or measured

    if rate := receive.get("decimSampleRate"):
        rate_hz = 1e6 * rate.number() / receive.number_at("quadDecim", 1)
    else:
        rate_hz = frequency_hz * (rate := receive["samplesPerWave"]).number()
    lens_s = probe.number_at("lensCorrection", 0) * unit_m / wavelength_m / frequency_hz
    waveforms = root["TW"].items() if root.get("TW") else []
    start_s = [_start_s(shot, waveforms, elements, frequency_hz) - 2 * lens_s for shot in shots]
    settings = {
        "sampling_frequency_hz": Setting.of(rate_hz / (2 if is_iq else 1), rate.path),
        "center_frequency_hz": Setting.of(frequency_hz, "Trans/frequency"),
        "pitch_m": pitch,
        "sound_speed_m_s": speed,
        "start_time_s": Setting.of(start_s, "Receive/startDepth, TX/Delay, TW/peak and Trans/lensCorrection"),
        "angle_rad": Setting.of([shot.transmit.number_at("Steer", 0) for shot in shots], "TX/Steer"),
        "demodulation_frequency_hz": stated(receive.get("demodFrequency"), 1e6),
    }
    rings = root["Resource/RcvBuffer"].items() if root.get("Resource/RcvBuffer") else []
    newest = int(rings[number - 1].number_at("lastFrame", 0)) if rings else 0
    channel_data = _channel_data(buffer, [shot.rows for shot in shots], columns[elements], newest, is_iq)
    return ChannelData(f"Verasonics workspace, {container.kind}", channel_data, settings, is_mirrored)


def _check_probe(probe: Node) -> None:
    if name := probe.get("name"):
        check_probe_name(name.text(), name.path)
    if kind := _PROBE_TYPES.get(int(probe.number_at("type", 0))):
        raise unsupported(kind, "Trans/type")


def _shots_of_one_frame(root: Node, buffer: int) -> list[_Shot]:
    transmits, receives = root["TX"].items(), root["Receive"].items()
    # Mode 1 adds to rows that an earlier shot has filled.
    wanted = [
        number
        for number, receive in enumerate(receives, 1)
        if receive.number_at("framenum", 1) == 1
        and receive.number_at("bufnum", 1) == buffer
        and receive.number_at("mode", 0) == 0
    ]
    if events := root.get("Event"):
        pairs = ((int(event.number_at("rcv", 0)), int(event.number_at("tx", 0))) for event in events.items())
        transmit_of = {rcv: tx for rcv, tx in pairs if tx}
    elif len(transmits) == 1:
        transmit_of = dict.fromkeys(wanted, 1)
    else:
        raise InputError("Event is missing, and only it says which TX goes with which Receive. Save it too.")
    shots = [_Shot(transmits[transmit_of[n] - 1], receives[n - 1]) for n in wanted if n in transmit_of]
    if not shots:
        raise InputError(f"no Event both transmits and receives into the first frame of buffer {buffer}.")
    return shots


def _receiving(shots: list[_Shot], columns: np.ndarray) -> np.ndarray:
    """The elements that are heard: all of them, unless a multiplexer shares the channels between them."""
    if len(set(columns)) == len(columns):
        return np.arange(len(columns))

    def aperture(receive: Node) -> tuple[int, ...]:
        weights = receive["Apod"].numbers()
        if len(weights) == len(columns):
            return tuple(np.flatnonzero(weights).tolist())
        first = int(receive["aperture"].number()) - 1
        return tuple(range(first, first + len(weights)))

    if len(apertures := {aperture(shot.receive) for shot in shots}) > 1:
        raise unsupported("a multiplexed aperture that moves between transmits", "Receive")
    return np.array(apertures.pop())


def _start_s(shot: _Shot, waveforms: list[Node], elements: np.ndarray, frequency_hz: float) -> float:
    delays, weights = shot.transmit["Delay"], shot.transmit.get("Apod")
    heard = elements if len(delays.numbers()) > len(elements) else slice(None)
    is_active = weights.numbers()[heard] != 0 if weights else None
    _, (centre_s,) = plane_waves(delays.numbers()[heard] / frequency_hz, delays.path, is_active)
    peak = waveforms[int(shot.transmit.number_at("waveform", 1)) - 1].number_at("peak", 0) if waveforms else 0
    return (2 * shot.receive["startDepth"].number() - peak) / frequency_hz - centre_s


def _channel_data(buffer: Node, rows: list[slice], columns: np.ndarray, newest: int, is_iq: bool) -> Shots:
    array = buffer.array()
    total_rows, channels, frames = (*array.shape, 1)[:3]
    if len({span.stop - span.start for span in rows}) > 1:
        raise InputError("the acquisitions of a frame differ in length, so they are not one set of angles.")
    if max(span.stop for span in rows) > total_rows or not 0 <= columns.min() <= columns.max() < channels:
        raise InputError(f"{buffer.path} is {array.shape}, smaller than Receive and Trans/Connector say.")
    samples = (rows[0].stop - rows[0].start) // (2 if is_iq else 1)

    def read_frame(frame: int, angles: slice) -> np.ndarray:
        place = ((newest + frame) % frames,)[: len(array.shape) - 2]  # The frames are a ring.
        shots = np.stack([array.read((span, slice(None), *place))[:, columns] for span in rows[angles]])
        return shots[:, 0 : 2 * samples : 2] - 1j * shots[:, 1::2] if is_iq else shots

    return Shots(frames, len(rows), samples, len(columns), is_iq, read_frame)
