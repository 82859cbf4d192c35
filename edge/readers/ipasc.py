"""IPASC, the photoacoustic consortium's format. Each wavelength of each measurement is a frame."""

import numpy as np
from natsort import natsorted

from ..errors import InputError
from .channel_data import ChannelData, Setting, Shots, stated
from .containers import Container
from .geometry import linear_array
from .settings import Settings
from .tree import MAX_METADATA_VALUES, Node

_SERIES = "binary_time_series_data"


def recognises(container: Container) -> bool:
    return container.root.get(_SERIES) is not None


def read(container: Container, given: Settings) -> ChannelData:
    root = container.root
    if (kind := root.get("meta_data/dimensionality")) and "space" in kind.text():
        raise InputError(
            f"this IPASC file is a reconstruction in {kind.text()!r}, and holds no channel data."
        )
    array = root[_SERIES].array()
    elements, samples, wavelengths, measurements = (*array.shape, 1, 1)[:4]

    def read_frame(frame: int, angles: slice) -> np.ndarray:
        place = (frame % wavelengths, frame // wavelengths)[: len(array.shape) - 2]
        return array.read((slice(None), slice(None), *place)).T[np.newaxis]

    shots = Shots(wavelengths * measurements, 1, samples, elements, array.is_complex, read_frame)
    group = root["meta_data_device/detectors"]
    positions_m = np.array(
        [group[name]["detector_position"].numbers() for name in natsorted(group.names())]
    ).T
    # The array may lie along any of the device's axes.
    along = positions_m[np.argsort(-np.ptp(positions_m, axis=1))]
    pitch, is_mirrored = linear_array(along[[0, 2, 1]], elements, f"IPASC's {group.path}")

    def single(path: str) -> Setting | None:
        """A missing value is the text "None", and a speed of sound may be a whole map."""
        node = root.get(path)
        return stated(node) if node and node.is_numeric and node.array().size == 1 else None

    speed = single("meta_data/speed_of_sound")
    if not speed and (speeds := _numbers(root, "meta_data/speed_of_sound")).size:
        speed = Setting.of(speeds.mean(), "the mean of the map in meta_data/speed_of_sound", assumed=True)
    settings = {
        "sampling_frequency_hz": single("meta_data/ad_sampling_rate"),
        "pitch_m": pitch,
        "sound_speed_m_s": speed,
        "one_way": Setting.of(True, "the format"),
    }
    return ChannelData("IPASC", shots, settings, is_mirrored, notes=_notes(root, group))


def _numbers(parent: Node, path: str) -> np.ndarray:
    """Empty where the value is missing."""
    node = parent.get(path)
    is_readable = node and node.is_numeric and node.array().size <= MAX_METADATA_VALUES
    return node.numbers() if node and is_readable else np.empty(0)


def _notes(root: Node, detectors: Node) -> list[str]:
    notes = [
        f"meta_data/{name} is uneven, and is not undone."
        for name in ("time_gain_compensation", "element_dependent_gain")
        if len(np.unique(_numbers(root, f"meta_data/{name}"))) > 1
    ]
    if (_numbers(root, "meta_data/measurements_per_image") > 1).any():
        notes.append("meta_data/measurements_per_image is above 1, but each measurement is read as a frame.")
    facing = [each for node in detectors.children() if (each := _numbers(node, "detector_orientation")).size]
    if facing and np.ptp(facing, axis=0).max() > 0.01:
        notes.append("detector_orientation differs between elements, but all are taken to face one way.")
    return notes
