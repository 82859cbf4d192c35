"""A saved Verasonics workspace. Its times and depths are in wavelengths, and its indices start at 1."""

from dataclasses import replace

import numpy as np

from ..errors import InputError
from .channel_data import ChannelData, Setting, choose, stated
from .containers import Container
from .geometry import check_probe_name, linear_array, plane_waves, unsupported
from .settings import Settings
from .spectrum import is_same_band
from .transmits import firing_notes, steering
from .tree import Node
from .verasonics_buffer import IQ_MODES, PAIRED_MODE, buffer_shots, interleaved_pairs, sample_mode
from .verasonics_sequence import Wave, waves_of_one_frame

_PROBE_TYPES = {1: "a curved array", 2: "a matrix array", 3: "an annular array", 4: "a row-column array"}
_START = "Receive/startDepth, TX/Delay, TW/peak and Trans/lensCorrection"


def recognises(container: Container) -> bool:
    root = container.root
    return bool(container.is_matlab and root.get("Trans") and root.get("Receive", "RcvData"))


def read(container: Container, given: Settings) -> ChannelData:
    root = container.root
    probe = root["Trans"]
    _check_probe(probe)
    buffer, number = _buffer(root, given.variable)
    connector = probe.get("ConnectorES", "Connector")
    columns = (
        connector.numbers().astype(int) - 1 if connector else np.arange(int(probe["numelements"].number()))
    )
    waves, notes = waves_of_one_frame(root, number, len(columns))
    receive, elements = waves[0].receive, _receiving(waves[0], columns)
    mode = sample_mode(receive)

    frequency_hz = 1e6 * probe["frequency"].number()
    nominal_m_s = root.number_at("Resource/Parameters/speedOfSound", 0) or 1540.0
    wavelength_m = nominal_m_s / frequency_hz
    unit_m = 1e-3 if (units := probe.get("units")) and units.text() == "mm" else wavelength_m
    pitch = stated(probe.get("spacingMm"), 1e-3) or stated(probe.get("spacing"), wavelength_m)
    is_mirrored = False
    if geometry := probe.get("ElementPos"):
        positions_m = geometry.numbers()[elements, :3].T * unit_m
        measured, is_mirrored = linear_array(positions_m, len(elements), geometry.path)
        pitch = pitch or measured
    if rate := receive.get("decimSampleRate"):
        rate_hz = 1e6 * rate.number() / receive.number_at("quadDecim", 1)
    else:
        rate_hz = frequency_hz * (rate := receive["samplesPerWave"]).number()

    pulses = [_pulse(root, wave) for wave in waves]
    delays_s = np.array([wave.transmit.delays_periods[elements] for wave in waves]) / frequency_hz
    step_s, centre_s = plane_waves(delays_s, "TX/Delay and Apod")
    lens_periods = probe.number_at("lensCorrection", 0) * unit_m / wavelength_m
    depths_periods = np.array([wave.receive["startDepth"].number() for wave in waves])
    peaks_periods = np.array([pulse.number_at("peak", 0) if pulse else 0 for pulse in pulses])
    start_s = (2 * depths_periods - peaks_periods - 2 * lens_periods) / frequency_hz - centre_s
    notes += _pulse_notes(waves, pulses, elements, given) + _gain_notes(waves[0], elements)

    groups = np.arange(len(waves))[:, np.newaxis]
    if mode == PAIRED_MODE:
        groups = interleaved_pairs(step_s, start_s, rate_hz)
        notes.append(f"Receive/sampleMode is {mode}, so the acquisitions are interleaved in pairs.")
    firsts = groups[:, 0]
    angles = Setting.of([waves[index].transmit.node.number_at("Steer", 0) for index in firsts], "TX/Steer")
    if pitch:
        step_m = -pitch.values[0] if is_mirrored else pitch.values[0]
        angles, disagreement = steering(
            angles, step_s[firsts], "TX/Delay", step_m=step_m, elements=len(elements), speed_m_s=nominal_m_s
        )
        notes += [] if given.angle_rad else disagreement
    speed = stated(root.get("Resource/Parameters/speedOfSound"))
    if (factor := root.number_at("Resource/Parameters/speedCorrectionFactor", 0) or 1) != 1:
        # The slider leaves wavelengths and delays as they are, so the same delays steer by another angle.
        speed = Setting.of(nominal_m_s * factor, "Resource/Parameters/speedOfSound x speedCorrectionFactor")
        refracted_rad = np.arcsin((factor * np.sin(angles.values)).clip(-1, 1))
        angles = Setting.of(refracted_rad, f"{angles.origin}, at the corrected speed")

    settings = {
        "sampling_frequency_hz": Setting.of(rate_hz / (2 if mode in IQ_MODES else 1), rate.path),
        "center_frequency_hz": _echo_frequency(probe, pulses[0], receive, mode),
        "pitch_m": pitch,
        "sound_speed_m_s": speed,
        "start_time_s": Setting.of(start_s[firsts], _START),
        "angle_rad": angles,
        "demodulation_frequency_hz": stated(receive.get("demodFrequency"), 1e6),
    }
    rings = root["Resource/RcvBuffer"].items() if root.get("Resource/RcvBuffer") else []
    shots = buffer_shots(
        buffer,
        [[waves[index] for index in group] for group in groups],
        elements=elements,
        columns=columns[elements],
        newest=int(rings[number - 1].number_at("lastFrame", 0)) if rings else 0,
        is_iq=mode in IQ_MODES,
    )
    return ChannelData(f"Verasonics workspace, {container.kind}", shots, settings, is_mirrored, notes=notes)


def _check_probe(probe: Node) -> None:
    if name := probe.get("name"):
        check_probe_name(name.text(), name.path)
    if kind := _PROBE_TYPES.get(int(probe.number_at("type", 0))):
        raise unsupported(kind, "Trans/type")


def _buffer(root: Node, name: str | None) -> tuple[Node, int]:
    if (received := root.get("RcvData", "RData")) is None:
        raise InputError("this Verasonics workspace holds no channel data: RcvData was not saved.")
    buffers = received.items()
    buffer = choose([each for each in buffers if each.is_numeric and each.array().size] or buffers, name)
    return buffer, buffers.index(buffer) + 1


def _receiving(wave: Wave, columns: np.ndarray) -> np.ndarray:
    """The elements of the picture: all of them, unless they share channels and only a span is heard."""
    if len(set(columns)) == len(columns):
        return np.arange(len(columns))
    heard = np.flatnonzero(wave.is_heard)
    return np.arange(heard[0], heard[-1] + 1)


def _pulse(root: Node, wave: Wave) -> Node | None:
    return pulses.items()[wave.transmit.waveform - 1] if (pulses := root.get("TW")) else None


def _parameters(pulse: Node | None) -> np.ndarray | None:
    """A parametric pulse's frequency in MHz, duty cycle, number of half cycles and polarity."""
    if pulse is None or not (parameters := pulse.get("Parameters")):
        return None
    values = np.atleast_2d(parameters.numbers())[0]
    return values if len(values) == 4 else None


def _echo_frequency(probe: Node, pulse: Node | None, receive: Node, mode: str) -> Setting:
    """The probe's own frequency, unless the scanner listens or sends in another band."""
    nominal = Setting.of(1e6 * probe["frequency"].number(), "Trans/frequency")
    nominal_hz = nominal.values[0]
    sent_hz = nominal_hz if (parameters := _parameters(pulse)) is None else 1e6 * parameters[0]
    mixing = stated(receive.get("demodFrequency"), 1e6)
    if mixing and not is_same_band(mixing_hz := mixing.values[0], nominal_hz):
        # In RF it may only be a quarter of a generous sampling rate, far above anything the probe hears.
        band = probe.get("Bandwidth")
        highest_hz = 1e6 * band.numbers().max() if band else 2.5 * sent_hz
        if mode in IQ_MODES or (mode != "custom" and 0 < mixing_hz <= highest_hz):
            return replace(mixing, assumed=mode not in IQ_MODES and not is_same_band(mixing_hz, sent_hz))
    # A pulse at half the probe's frequency is sent for its harmonic.
    if mode in IQ_MODES or is_same_band(sent_hz, nominal_hz) or 1.75 < nominal_hz / sent_hz < 2.5:
        return nominal
    return Setting.of(sent_hz, "TW/Parameters", assumed=True)


def _pulse_notes(
    waves: list[Wave], pulses: list[Node | None], elements: np.ndarray, given: Settings
) -> list[str]:
    parameters = [_parameters(pulse) for pulse in pulses]
    polarities = np.array([[-1 if each is not None and each[3] < 0 else 1] for each in parameters])
    weights = np.array([wave.transmit.weights[elements] for wave in waves])
    notes = firing_notes(
        weights * polarities, "TX/Apod" if polarities.min() > 0 else "TW/Parameters or TX/Apod"
    )
    if len({each[0] for each in parameters if each is not None}) > 1:
        notes.append("TW/Parameters gives the transmits different frequencies. All are read as the first.")
    kinds = {kind.text() for pulse in pulses if pulse and (kind := pulse.get("type"))}
    for kind in sorted(kinds - {"parametric"}):
        notes.append(f"TW/type is {kind!r}. If that is a chirp or a code, it is not compressed.")
    if not given.start_time_s and not all(pulse and pulse.get("peak") for pulse in pulses):
        notes.append(
            "TW/peak is missing, so the picture lies too deep by the time that the pulse takes to peak."
        )
    return notes


def _gain_notes(wave: Wave, elements: np.ndarray) -> list[str]:
    gains = wave.gains[np.abs(wave.gains).argmax(axis=0)[elements], elements]
    if silent := np.count_nonzero(gains == 0):
        return [f"Receive/Apod leaves {silent} of {len(gains)} elements silent."]
    return ["Receive/Apod weights the elements unevenly, which is not undone."] if np.ptp(gains) else []
