"""From the scanner's messages to the mailbox."""

import logging
import time

from ...edge.acquisition import least_steered
from ...edge.errors import InputError
from ..wire.codec import MAX_ARRAY_BYTES, RF, Part, decode_angles
from ..wire.curve import CurveKeys
from ..wire.subscription import Subscription
from .mailbox import Mailbox

log = logging.getLogger(__name__)

LOG_BURST = 5
LOG_PERIOD_S = 10.0
_MAX_TEXT = 400


def one_line(text: object) -> str:
    """Text that may quote a peer, made safe for a log or a terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text)[:_MAX_TEXT])


class Intake:
    """Decodes each message as it arrives. A malformed one is counted and logged, and that is all."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox
        self.last_malformed: str | None = None
        self._period_start_s, self._in_period = -LOG_PERIOD_S, 0

    def subscribe(self, endpoint: str, keys: CurveKeys | None) -> Subscription:
        return Subscription(endpoint, keys, [RF], self._accept, self._oversized)

    def _accept(self, parts: list[Part]) -> None:
        received_s = time.perf_counter()
        try:
            angles = decode_angles(parts)
            self._mailbox.put(least_steered(angles), received_s, angles if len(angles) > 1 else ())
        except InputError as error:
            self._refuse(one_line(error))

    def _oversized(self) -> None:
        self._refuse(f"a part was larger than {MAX_ARRAY_BYTES} bytes, so the connection was made anew.")

    def _refuse(self, why: str) -> None:
        self.last_malformed = why
        self._mailbox.count_malformed()
        if (now := time.monotonic()) - self._period_start_s >= LOG_PERIOD_S:
            self._period_start_s, self._in_period = now, 0
        self._in_period += 1
        if self._in_period <= LOG_BURST:
            log.warning("malformed message (%d so far): %s", self._mailbox.counts().malformed, why)
