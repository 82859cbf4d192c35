"""The two ends of the stream, for a scanner's or a display's Python code."""

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence

import zmq

from ...edge.acquisition import Frame
from ...edge.audits.audit import Audit
from ...edge.choices import DEFAULT_FRAMES, DEFAULT_RESULTS
from ...edge.errors import CheckFailed
from . import codec
from .codec import Part, ResultMessage
from .curve import CurveKeys
from .outlet import Outlet
from .status import Status
from .subscription import Subscription

FLUSH_S = 10.0


class FramePublisher:
    """The scanner's end. Closing it waits, up to FLUSH_S, for the frames that are still on their way.

    `send` never blocks a scanner: a frame that finds the link backed up is lost, and the daemon counts it
    as missed. With `lossless`, it waits for room instead.
    """

    def __init__(
        self, endpoint: str = DEFAULT_FRAMES, *, keys: CurveKeys | None = None, lossless: bool = False
    ) -> None:
        self._outlet = Outlet(endpoint, keys, kind=zmq.XPUB, flush_s=FLUSH_S)
        self._outlet.socket.setsockopt(zmq.XPUB_NODROP, lossless)
        self._outlet.socket.sndtimeo = round(FLUSH_S * 1000)
        self._topics: set[bytes] = set()

    def wait_for_subscriber(self, timeout_s: float | None = None) -> bool:
        """Whether a daemon listens. Frames sent before one does are lost. None waits for ever."""
        socket, start = self._outlet.socket, time.monotonic()
        while True:
            while socket.poll(0):
                change = socket.recv()
                if change[:1] == b"\x01" and codec.RF.startswith(change[1:]):
                    self._topics.add(change[1:])
                elif change[:1] == b"\x00":
                    self._topics.discard(change[1:])
            if self._topics or (timeout_s is not None and time.monotonic() - start >= timeout_s):
                return bool(self._topics)
            socket.poll(20)

    def send(self, frame: Frame | Sequence[Frame]) -> None:
        """One plane wave; or all the angles of one frame, which the daemon then audits."""
        try:
            self._outlet.send(codec.encode_frame(frame))
        except zmq.Again:
            raise CheckFailed(f"the subscriber has taken no frame for {FLUSH_S:g} s.") from None

    def close(self) -> None:
        self._outlet.close()

    def __enter__(self) -> "FramePublisher":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class ResultSubscriber:
    """The display's end. A thread holds the latest `backlog` results, however slowly they are read.

    Each method waits up to `timeout_s`, or for ever, and gives None if nothing came. A `backlog` of 0
    subscribes to the status alone.
    """

    def __init__(
        self, endpoint: str = DEFAULT_RESULTS, *, keys: CurveKeys | None = None, backlog: int = 256
    ) -> None:
        self._results: deque[list[Part]] = deque(maxlen=backlog)
        self._audits: deque[list[Part]] = deque(maxlen=backlog)
        self._status: list[Part] | None = None
        self._arrival = threading.Condition()
        topics = [codec.RESULT, codec.AUDIT, codec.STATUS] if backlog else [codec.STATUS]
        self._subscription = Subscription(endpoint, keys, topics, self._keep)
        self._subscription.start()
        self.endpoint = self._subscription.endpoint

    def _keep(self, parts: list[Part]) -> None:
        with self._arrival:
            if parts[0] == codec.STATUS:
                self._status = parts
            elif parts[0] == codec.RESULT:
                self._results.append(parts)
            elif parts[0] == codec.AUDIT:
                self._audits.append(parts)
            self._arrival.notify_all()

    @property
    def connected(self) -> bool:
        return self._subscription.connected

    def receive(self, timeout_s: float | None = None) -> ResultMessage | None:
        """The oldest result not yet read. A gap in `sequence` shows results that were let go."""
        return self._take(timeout_s, skip=False)

    def newest(self, timeout_s: float | None = None) -> ResultMessage | None:
        """The newest result not yet read; older ones are let go."""
        return self._take(timeout_s, skip=True)

    def _take(self, timeout_s: float | None, *, skip: bool) -> ResultMessage | None:
        with self._arrival:
            if not self._arrival.wait_for(lambda: self._results, timeout_s):
                return None
            while skip and len(self._results) > 1:
                self._results.popleft()
            parts = self._results.popleft()
        return codec.decode_result(parts)

    def receive_audit(self, timeout_s: float | None = None) -> Audit | None:
        """The oldest audit not yet read. It comes some time after the result with the same `frame_id`."""
        with self._arrival:
            if not self._arrival.wait_for(lambda: self._audits, timeout_s):
                return None
            parts = self._audits.popleft()
        return codec.decode_audit(parts)

    def next_status(self, timeout_s: float | None = None) -> Status | None:
        """The next status to arrive. The first shows that the daemon is ready and that we are subscribed."""
        with self._arrival:
            self._status = None
            parts = self._arrival.wait_for(lambda: self._status, timeout_s)
        return codec.decode_status(parts) if parts else None

    def __iter__(self) -> Iterator[ResultMessage]:
        return iter(self.receive, None)

    def close(self) -> None:
        self._subscription.close()

    def __enter__(self) -> "ResultSubscriber":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
