"""The processing loop."""

import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import TYPE_CHECKING

from ...edge.audits.audit import Audit
from ...edge.audits.standing import Standing
from ...edge.result import Result
from .config import Config
from .mailbox import Arrival, Mailbox
from .notify import notify

if TYPE_CHECKING:
    from ...edge.reconstructor import Reconstructor
    from .auditor import Auditor

_BEAT_S = 0.1

Publish = Callable[[Arrival, Result, Standing, float], None]
"""Takes a frame, its result, the standing that it was judged under, and the time at which work on it began."""


def open_reconstructor(config: Config) -> "Reconstructor":
    # Imported here, on the worker's thread, so that the daemon heeds signals meanwhile.
    from ...edge.reconstructor import Reconstructor

    return Reconstructor(
        config.bundle,
        backend=config.backend,
        precision=config.precision,
        threads=config.threads,
        masks=config.masks,
    )


class Worker(threading.Thread):
    """One reconstructor's whole life on one thread, since a CUDA context belongs to its thread.

    It loads at once, and takes frames only after `take_over`; so the next bundle loads while this one serves.
    """

    def __init__(
        self,
        config: Config,
        mailbox: Mailbox,
        publish: Publish,
        on_audit: Callable[[Audit | None], None],
        wake: Callable[[], None],
    ) -> None:
        super().__init__(name="worker", daemon=True)
        self.config = config
        self._mailbox, self._publish, self._wake = mailbox, publish, wake
        self._on_audit = on_audit
        self._released = threading.Event()
        self._retiring = False
        self._predecessor: Worker | None = None
        self.loaded = False
        self.backend = self.bundle = ""
        self.error: Exception | None = None
        self.last_beat_s = time.monotonic()
        self.start()

    def take_over(self, predecessor: "Worker | None") -> None:
        self._predecessor = predecessor
        self.last_beat_s = time.monotonic()
        if predecessor:
            predecessor.retire()
        self._released.set()

    def retire(self) -> None:
        """End after the frame in hand."""
        self._retiring = True
        self._released.set()

    def run(self) -> None:
        try:
            from .auditor import Auditor

            with open_reconstructor(self.config) as reconstructor:
                self.backend, self.bundle = reconstructor.backend.name, reconstructor.bundle.name
                self.loaded = True
                self._wake()
                self._released.wait()
                if self._predecessor:
                    self._predecessor.join()
                    if self._predecessor.error:
                        raise self._predecessor.error
                    self._predecessor = None
                self._serve(
                    reconstructor, Auditor(reconstructor.bundle, self.config.audits_folder, self._on_audit)
                )
        except Exception as error:
            self.error = error
            self._wake()

    def _serve(self, reconstructor: "Reconstructor", auditor: "Auditor") -> None:
        with closing(auditor):
            while not self._retiring:
                if (now := time.monotonic()) - self.last_beat_s >= _BEAT_S:
                    self.last_beat_s = now
                    notify("WATCHDOG=1")
                if arrival := self._mailbox.take(_BEAT_S):
                    started_s, standing = time.perf_counter(), auditor.standing(arrival.frame)
                    result = reconstructor.reconstruct(arrival.frame, arrival.previous, standing)
                    self._publish(arrival, result, standing, started_s)
                    if arrival.angles:
                        auditor.offer(arrival.angles, result)
