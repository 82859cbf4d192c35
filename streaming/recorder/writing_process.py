"""The recording process, which feeder.py starts and feeds.

An HDF5 file that is open when its process is killed can be lost whole. So frames gather for half a second,
become a file in memory, and reach the disk in one piece.
"""

import io
import queue
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from multiprocessing.connection import Connection

from ...edge.recording import RecordingWriter
from ...edge.result_file import ResultWriter
from ..daemon.config import RecordingConfig
from .feeder import Account, Entry
from .folder import Archive

SEGMENT_S = 0.5
MAX_SEGMENT_BYTES = 64 * 2**20
MAX_RING_BYTES = 512 * 2**20


class Ring:
    """Lets through each frame that was not trusted, with `frames` frames on either side."""

    def __init__(self, frames: int) -> None:
        self._frames = frames
        self._held: deque[Entry] = deque()
        self._held_bytes = self._still_wanted = 0

    def admit(self, entry: Entry) -> list[Entry]:
        if entry.message.result.verdict != "trusted":
            released = [*self._held, entry]
            self._held.clear()
            self._held_bytes, self._still_wanted = 0, self._frames
            return released
        if self._still_wanted:
            self._still_wanted -= 1
            return [entry]
        self._held.append(entry)
        self._held_bytes += entry.size_bytes
        while len(self._held) > self._frames or self._held_bytes > MAX_RING_BYTES:
            self._held_bytes -= self._held.popleft().size_bytes
        return []


class Archiver:
    def __init__(self, pipe: Connection, config: RecordingConfig, run_name: str) -> None:
        quota_bytes = round(config.quota_gb * 1e9)
        self._pipe, self._run_name = pipe, run_name
        self._archive = Archive(config.folder, run_name, quota_bytes)
        self._ring = Ring(config.ring_frames) if config.keep == "untrusted" else None
        self._segment_bytes = min(MAX_SEGMENT_BYTES, quota_bytes // 8)
        self._gathered: list[Entry] = []
        self._gathered_bytes, self._due_s = 0, 0.0
        self._inbox: queue.SimpleQueue[Entry | None] = queue.SimpleQueue()
        self._taken = self._taken_bytes = self._wanted = self._recorded = self._lost = 0
        self._error: str | None = None
        self._is_ending = False

    def run(self) -> None:
        threading.Thread(target=self._receive, daemon=True).start()
        while True:
            with suppress(queue.Empty):
                wait_s = max(self._due_s - time.monotonic(), 0) if self._gathered else None
                if (entry := self._inbox.get(timeout=wait_s)) is None:
                    break
                self._taken += 1
                self._taken_bytes += entry.size_bytes
                wanted = self._ring.admit(entry) if self._ring else [entry]
                self._wanted += len(wanted)
                for each in wanted:
                    self._gather(each)
            if time.monotonic() >= self._due_s:
                self._save()
            self._report()
        self._save()

    def _receive(self) -> None:
        """The backlog waits here and not in the daemon, so that the daemon can end while the disk stalls."""
        with suppress(EOFError, OSError):  # the daemon was killed
            while entry := self._pipe.recv():
                self._inbox.put(entry)
        self._is_ending = True
        self._inbox.put(None)

    def _report(self) -> None:
        unwanted = self._taken - self._wanted
        with suppress(OSError):
            self._pipe.send(Account(self._recorded, self._lost, unwanted, self._taken_bytes, self._error))

    def _gather(self, entry: Entry) -> None:
        if self._gathered and self._gathered[0].message.result.bundle != entry.message.result.bundle:
            self._save()  # a file's pictures share one shape
        if not self._gathered:
            self._due_s = time.monotonic() + SEGMENT_S
        self._gathered.append(entry)
        self._gathered_bytes += entry.size_bytes
        if self._gathered_bytes >= self._segment_bytes:
            self._save()

    def _save(self) -> None:
        entries, self._gathered, self._gathered_bytes = self._gathered, [], 0
        if not entries:
            return
        rf, results = io.BytesIO(), io.BytesIO()
        with RecordingWriter(rf, run=self._run_name) as rf_writer, ResultWriter(results) as result_writer:
            for entry in entries:
                rf_writer.write(entry.recorded)
                result_writer.write(entry.message.result, latency_ms=entry.message.latency_ms)
        try:
            self._archive.save(entries[0].message.sequence, (rf.getbuffer(), results.getbuffer()))
            self._recorded, self._error = self._recorded + len(entries), None
        except OSError as error:
            self._lost, self._error = self._lost + len(entries), f"cannot record: {error.strerror}."
            if self._is_ending:  # No status will tell of it.
                print(f"ERROR {self._error} {len(entries)} frames are lost.", file=sys.stderr)
        self._report()


def main() -> None:
    pipe = Connection(int(sys.argv[1]))
    Archiver(pipe, *pipe.recv()).run()


if __name__ == "__main__":
    main()
