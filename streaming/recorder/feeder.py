"""The daemon's side of recording.

The writing is another process's (writing_process.py), so that neither HDF5's hold on the interpreter nor a slow or
full disk can reach the stream.
"""

import os
import queue
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...edge.acquisition import RecordedFrame
from ...edge.audits.standing import Standing
from ...edge.checks.repeats import FROZEN
from ...edge.errors import InputError
from ...edge.outputs import claim
from ...edge.result import ARRAYS
from ..daemon.children import start_helper
from ..daemon.config import RecordingConfig
from ..daemon.mailbox import Arrival
from ..wire.codec import ResultMessage
from ..wire.status import RecorderStatus

MAX_BACKLOG_BYTES = 256 * 2**20
_HAND_OVER_S, _SAVE_S = 0.6, 0.2


@dataclass(frozen=True, eq=False)
class Entry:
    recorded: RecordedFrame
    message: ResultMessage
    size_bytes: int


@dataclass(frozen=True)
class Account:
    """What the writing process has done with the entries so far."""

    recorded: int = 0
    lost: int = 0
    unwanted: int = 0
    """Trusted frames that the ring has let go, or still holds."""
    taken_bytes: int = 0
    error: str | None = None

    @property
    def settled(self) -> int:
        return self.recorded + self.lost + self.unwanted


class Recorder:
    def __init__(self, config: RecordingConfig, run_name: str, predecessor: "Recorder | None" = None) -> None:
        """`predecessor` is the same daemon's recorder before a reload, which may hold the same folder."""
        self.config = config
        self._run = config.folder / run_name
        self._claim = _claim_folder(config.folder, predecessor._claim if predecessor else None)
        self._backlog: queue.SimpleQueue[tuple[Arrival, ResultMessage, Standing | None, int] | None] = (
            queue.SimpleQueue()
        )
        # Each of these has one writing thread.
        self._account = Account()
        self._queued = self._queued_bytes = self._sent = self._refused = self._refused_when_asked = 0
        try:
            self._process, self._pipe = start_helper(f"{__package__}.writing_process")
        except OSError:
            self._release()
            raise
        self._pipe.send((config, run_name))
        self._feeder = threading.Thread(target=self._feed, name="recorder", daemon=True)
        self._listener = threading.Thread(target=self._listen, name="recorder's account", daemon=True)
        self._feeder.start()
        self._listener.start()

    @property
    def alive(self) -> bool:
        return self._listener.is_alive()

    def add(self, arrival: Arrival, message: ResultMessage, standing: Standing | None = None) -> None:
        """Never waits: a frame that finds the backlog full is counted as lost."""
        arrays = [each.samples for each in arrival.angles or [arrival.frame]]
        arrays += [getattr(message.result, name) for name in ARRAYS]
        size_bytes = 1024 + sum(array.nbytes for array in arrays if array is not None)
        if self._queued_bytes - self._account.taken_bytes + size_bytes > MAX_BACKLOG_BYTES or not self.alive:
            self._refused += 1
            return
        self._queued += 1
        self._queued_bytes += size_bytes
        self._backlog.put((arrival, message, standing, size_bytes))

    def _feed(self) -> None:
        with suppress(OSError):  # `status` tells of a process that has gone
            while item := self._backlog.get():
                arrival, message, standing, size_bytes = item
                repeats = FROZEN in message.result.reasons
                recorded = RecordedFrame(
                    arrival.frame, angles=arrival.angles, repeats=repeats, standing=standing
                )
                self._pipe.send(Entry(recorded, message, size_bytes))
                self._sent += 1
            self._pipe.send(None)

    def _listen(self) -> None:
        with suppress(EOFError, OSError):
            while True:
                self._account = self._pipe.recv()
        self._process.wait()

    def status(self) -> RecorderStatus:
        alive, account, refused = self.alive, self._account, self._refused
        error, lost = account.error, account.lost + refused
        if not alive:
            error = "recording stopped: its process ended. Reload the service to start it again."
            lost += self._queued - account.settled
        elif refused > self._refused_when_asked:
            error = "recording loses frames: the disk does not keep up."
        self._refused_when_asked = refused
        return RecorderStatus(folder=str(self._run), recorded=account.recorded, lost=lost, error=error)

    def close(self) -> None:
        """The process saves what it was given, also after the daemon has gone."""
        self._backlog.put(None)
        self._feeder.join(_HAND_OVER_S)
        self._listener.join(_SAVE_S)
        self._release()

    def unfinished(self) -> tuple[int, int]:
        """After `close`: the frames that the process has yet to save, and those that never reached it."""
        if not self.alive:
            return 0, 0
        sent = self._sent
        return max(sent - self._account.settled, 0), self._queued - sent

    def _release(self) -> None:
        if self._claim is not None:
            os.close(self._claim)
        self._claim = None


def _claim_folder(folder: Path, held: int | None) -> int | None:
    """Two daemons in one folder would delete each other's files to meet their quotas."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        if held is not None and os.path.samestat(os.fstat(held), folder.stat()):
            return os.dup(held)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise InputError(f"cannot record in {folder}: {error.strerror}.") from None
    try:
        claim(descriptor, f"another daemon records in {folder}. Give each its own recording.folder.")
    except InputError:
        os.close(descriptor)
        raise
    return descriptor
