"""The daemon's side of recording.

The writing is another process's (writing_process.py), so that neither HDF5's hold on the interpreter nor a slow or
full disk can reach the stream.
"""

import queue
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe

from ...edge.acquisition import RecordedFrame
from ...edge.errors import InputError
from ...edge.result import ARRAYS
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


class Recorder:
    def __init__(self, config: RecordingConfig, run_name: str) -> None:
        self.config = config
        try:
            config.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=config.folder).close()
        except OSError as error:
            raise InputError(f"cannot record in {config.folder}: {error.strerror}.") from None
        self._reported = RecorderStatus(folder=str(config.folder / run_name))
        self._backlog: queue.SimpleQueue[tuple[Arrival, ResultMessage, int] | None] = queue.SimpleQueue()
        # Each of these has one writing thread.
        self._queued_bytes = self._sent_bytes = self._lost = self._lost_when_asked = 0
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"{__package__}.writing_process", str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                cwd="/",  # `-m` imports from the working folder
                umask=0o077,
            )
        self._pipe.send((config, run_name))
        self._feeder = threading.Thread(target=self._feed, name="recorder", daemon=True)
        self._feeder.start()

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def add(self, arrival: Arrival, message: ResultMessage) -> None:
        """Never waits: a frame that finds the backlog full is counted as lost."""
        arrays = [arrival.frame.samples, *(getattr(message.result, name) for name in ARRAYS)]
        size_bytes = 1024 + sum(array.nbytes for array in arrays if array is not None)
        if (
            self._queued_bytes - self._sent_bytes + size_bytes > MAX_BACKLOG_BYTES
            or not self._feeder.is_alive()
        ):
            self._lost += 1
            return
        self._queued_bytes += size_bytes
        self._backlog.put((arrival, message, size_bytes))

    def _feed(self) -> None:
        from ...edge.checks.faults import is_repeat

        with suppress(OSError):  # `status` tells of a process that has gone
            while item := self._backlog.get():
                arrival, message, size_bytes = item
                recorded = RecordedFrame(arrival.frame, repeats=is_repeat(arrival.frame, arrival.previous))
                self._pipe.send(Entry(recorded, message, size_bytes))
                self._sent_bytes += size_bytes
            self._pipe.send(None)

    def status(self) -> RecorderStatus:
        with suppress(EOFError, OSError):
            while self._pipe.poll():
                self._reported = self._pipe.recv()
        error, lost = self._reported.error, self._lost
        if not self.alive:
            error = "recording stopped: its process ended. Reload the service to start it again."
        elif lost > self._lost_when_asked:
            error = "recording loses frames: the disk does not keep up."
        self._lost_when_asked = lost
        return self._reported.model_copy(update={"lost": self._reported.lost + lost, "error": error})

    def close(self) -> None:
        """The process saves what it was given, also after the daemon has gone."""
        self._backlog.put(None)
        self._feeder.join(_HAND_OVER_S)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SAVE_S)
