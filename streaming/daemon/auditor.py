"""The daemon's side of audits.

The work is another process's (auditing_process.py), which gives way to everything else. A thread that did so
could be kept waiting while it holds the interpreter, and the stream would wait with it.
"""

import logging
import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from ...edge.acquisition import Frame
from ...edge.audits.audit import Audit
from ...edge.audits.ledger import MOST_PROBES, Ledger
from ...edge.audits.standing import Standing, probe_of
from ...edge.bundle import Bundle
from ...edge.result import Result
from .children import start_helper

log = logging.getLogger(__name__)

# Enough to bridge the process's start. More would only make the findings late.
_MOST_WAITING, _MOST_WAITING_BYTES = 8, 128 * 2**20
_SAVE_S = 0.4
_ONE_THREAD = dict.fromkeys(("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


class Auditor:
    """The process starts with the first audit, so a scanner that sends none pays nothing."""

    def __init__(self, bundle: Bundle, folder: Path, on_audit: Callable[[Audit | None], None]) -> None:
        """`on_audit` gets None for each one that is skipped."""
        self._bundle, self._folder, self._on_audit = bundle, folder, on_audit
        self._unaudited = Standing(bundle=bundle.name)
        accounts = Ledger(bundle, folder).accounts
        self._standings = {probe: (each.standing, each.measured_s) for probe, each in accounts.items()}
        self._waiting: deque[tuple[Sequence[Frame], Result]] = deque()
        self._changed, self._closing = threading.Condition(), False
        self._helper: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._thread = threading.Thread(target=self._run, name="auditor", daemon=True)

    def standing(self, frame: Frame) -> Standing:
        if (known := self._standings.get(probe_of(frame))) is None:
            return self._unaudited
        return known[0].after(abs(time.time() - known[1]))

    def offer(self, angles: Sequence[Frame], result: Result) -> None:
        """Never waits: the oldest audit makes room."""
        if result.z_m is None:
            self._on_audit(None)
            return
        room = min(max(_MOST_WAITING_BYTES // (len(angles) * angles[0].samples.nbytes), 1), _MOST_WAITING)
        with self._changed:
            while len(self._waiting) >= room:
                self._waiting.popleft()
                self._on_audit(None)
            self._waiting.append((angles, result))
            self._changed.notify()
        if self._thread.ident is None:
            self._thread.start()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing)
                if self._closing:
                    break
                angles, result = self._waiting.popleft()
            try:
                audit, standing, measured_s = self._audit(angles, result)
            except (EOFError, OSError):
                if not self._closing:
                    log.error("the auditing process has ended. The next audit starts it again.")
                self._stop_helper()
                self._on_audit(None)
                continue
            # Replaced whole, since the worker reads it meanwhile.
            probe = probe_of(angles[0])
            others = [item for item in self._standings.items() if item[0] != probe]
            self._standings = dict([*others, (probe, (standing, measured_s))][-MOST_PROBES:])
            self._on_audit(audit)
        self._stop_helper()

    def _audit(self, angles: Sequence[Frame], result: Result) -> tuple[Audit, Standing, float]:
        if self._helper is None:
            self._helper = start_helper(f"{__package__}.auditing_process", os.environ | _ONE_THREAD)
            self._helper[1].send((self._bundle, self._folder))
        pipe, first = self._helper[1], angles[0].samples
        # The samples go as they lie: pickling them would copy megabytes while the interpreter is held.
        pipe.send(([replace(frame, samples=first[:0]) for frame in angles], result))
        for frame in angles:
            pipe.send_bytes(frame.samples.reshape(-1).view(np.uint8).data)
        return pipe.recv()

    def _stop_helper(self) -> None:
        """The end of its pipe tells the process to save what it has learnt."""
        if self._helper:
            (process, pipe), self._helper = self._helper, None
            pipe.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_SAVE_S)
            process.kill()
            process.wait()

    def close(self) -> None:
        with self._changed:
            self._closing = True
            for _ in self._waiting:
                self._on_audit(None)
            self._changed.notify()
        if self._thread.ident is not None:
            self._thread.join(_SAVE_S)
            if self._thread.is_alive() and (helper := self._helper):
                helper[0].kill()
