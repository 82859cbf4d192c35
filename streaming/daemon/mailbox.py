"""The drop policy: one frame waits, and a newer one takes its place. No I/O."""

import threading
from collections import deque
from dataclasses import dataclass

from ...edge.acquisition import Frame
from ...edge.checks.repeats import REMEMBERED_FRAMES
from ..wire.status import Counts


@dataclass(frozen=True, eq=False)
class Arrival:
    frame: Frame
    previous: tuple[Frame, ...]
    """The frames received before this one, oldest first, whether or not they were dropped."""
    received_s: float
    angles: tuple[Frame, ...] = ()
    """All of them, if the frame is an audit."""


class Mailbox:
    """Hands frames from the receiving thread to the processing one, and accounts for each."""

    def __init__(self) -> None:
        self._changed = threading.Condition(threading.Lock())
        self._waiting: Arrival | None = None
        self._previous: deque[Frame] = deque(maxlen=REMEMBERED_FRAMES)
        self._arrived = self._results = self._dropped = self._malformed = self._missed = self._in_hand = 0
        self.dropped_audits = 0

    def put(self, frame: Frame, received_s: float, angles: tuple[Frame, ...] = ()) -> None:
        with self._changed:
            self._arrived += 1
            if self._waiting is not None:
                self._dropped += 1
                self.dropped_audits += bool(self._waiting.angles)
            if self._previous:
                # An id that goes back is a scanner that restarted, not a gap.
                self._missed += max(frame.frame_id - self._previous[-1].frame_id - 1, 0)
            self._waiting = Arrival(frame, tuple(self._previous), received_s, angles)
            self._previous.append(frame)
            self._changed.notify()

    def count_malformed(self) -> None:
        with self._changed:
            self._arrived += 1
            self._malformed += 1

    def take(self, timeout_s: float) -> Arrival | None:
        """The newest frame. Call `finish` when its result is ready."""
        with self._changed:
            arrival = self._changed.wait_for(lambda: self._waiting, timeout_s)
            self._waiting = None
            self._in_hand += arrival is not None
            return arrival

    def finish(self) -> tuple[int, int]:
        """Count a result; gives its sequence number, and the frames dropped so far."""
        with self._changed:
            self._in_hand -= 1
            self._results += 1
            return self._results - 1, self._dropped

    def counts(self) -> Counts:
        with self._changed:
            pending = self._in_hand + (self._waiting is not None)
            return Counts(
                received=self._arrived - pending,
                results=self._results,
                dropped=self._dropped,
                malformed=self._malformed,
                missed=self._missed,
                pending=pending,
            )
