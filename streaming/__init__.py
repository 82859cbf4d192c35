"""The wire format, the daemon and its clients."""

from .clients import FramePublisher, ResultSubscriber
from .codec import ResultMessage
from .curve import CurveKeys
from .status import Status

__all__ = ["CurveKeys", "FramePublisher", "ResultMessage", "ResultSubscriber", "Status"]
