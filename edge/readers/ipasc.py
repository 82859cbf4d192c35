"""IPASC, the photoacoustic consortium's format. It is recognised so that it is never taken for echoes."""

from ..errors import InputError
from .channel_data import ChannelData
from .containers import Container
from .settings import Settings


def recognises(container: Container) -> bool:
    return container.root.get("binary_time_series_data") is not None


def read(container: Container, given: Settings) -> ChannelData:
    detectors, samples, *_ = container.root["binary_time_series_data"].array().shape
    raise InputError(
        f"this is an IPASC photoacoustic recording ({detectors} detectors x {samples} samples). Its sound "
        "travels one way, and sonoedge reconstructs only the echoes of plane waves."
    )
