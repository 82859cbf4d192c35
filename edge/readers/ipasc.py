"""IPASC, the photoacoustic consortium's format. Each wavelength of each measurement is a frame."""

import numpy as np
from natsort import natsorted

from ..errors import InputError
from .channel_data import ChannelData, Setting, Shots, stated
from .containers import Container
from .geometry import linear_array
from .settings import Settings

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

    settings = {
        "sampling_frequency_hz": single("meta_data/ad_sampling_rate"),
        "pitch_m": pitch,
        "sound_speed_m_s": single("meta_data/speed_of_sound"),
        "one_way": Setting.of(True, "the format"),
    }
    return ChannelData("IPASC", shots, settings, is_mirrored)
