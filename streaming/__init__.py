"""The wire format, the daemon and its clients."""

from .wire.clients import FramePublisher, ResultSubscriber
from .wire.codec import ResultMessage
from .wire.curve import CurveKeys
from .wire.status import Status

__all__ = ["CurveKeys", "FramePublisher", "ResultMessage", "ResultSubscriber", "Status"]
