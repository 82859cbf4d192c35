"""The recording folder: RUN/rf/N.h5 beside RUN/results/N.h5, under a quota."""

import errno
import re
import shutil
import time
from collections import deque
from contextlib import suppress
from pathlib import Path

from ...edge.outputs import remove_leftovers, whole_files

KINDS = ("rf", "results")
NUMBER = "number.txt"
"""Counts a folder's runs, since a board with no battery starts its clock in 1970."""
_RUN = re.compile(r"\d{8}T\d{6}Z-[0-9a-f]{32}")
_SEGMENT = re.compile(r"\d{12}\.h5")
_FREE_RESERVE_BYTES = 256 * 2**20
_RESCAN_S = 60.0


class Archive:
    """Deletes the oldest files to make room, and only files that a daemon named."""

    def __init__(self, folder: Path, run_name: str, quota_bytes: int) -> None:
        self._folder, self._run, self._quota_bytes = folder, folder / run_name, quota_bytes
        self._segments: deque[tuple[Path, str, int]] = deque()
        self._used_bytes = 0
        self._scanned_s = -_RESCAN_S

    def save(self, sequence: int, contents: tuple[memoryview, memoryview]) -> None:
        """Each file appears whole or not at all, whenever the process or the power goes."""
        size_bytes, name = sum(map(len, contents)), f"{sequence:012d}.h5"
        self._make_room(size_bytes)
        with whole_files(self._run) as staged:
            if not _number_of(self._run):
                (staged / NUMBER).write_text(f"{1 + max(map(_number_of, self._runs()))}\n")
            for kind, content in zip(KINDS, contents, strict=True):
                (staged / kind).mkdir()
                (staged / kind / name).write_bytes(content)
        self._segments.append((self._run, name, size_bytes))
        self._used_bytes += size_bytes

    def _make_room(self, size_bytes: int) -> None:
        if size_bytes > self._quota_bytes:
            raise OSError(errno.EDQUOT, "quota_gb is too small for one file")
        # Users take recordings away, and that room should count.
        if time.monotonic() - self._scanned_s >= _RESCAN_S:
            self._scan()
        while self._used_bytes + size_bytes > self._quota_bytes:
            run, name, freed_bytes = self._segments[0]
            for kind in KINDS:
                (run / kind / name).unlink(missing_ok=True)
            self._segments.popleft()
            self._used_bytes -= freed_bytes
            if not self._segments or self._segments[0][0] != run:
                remove_leftovers(run)
                for file in (run / NUMBER, *run.glob("*.partial")):  # as version 0.1 named its leftovers
                    file.unlink(missing_ok=True)
                for folder in (*(run / kind for kind in KINDS), run):
                    with suppress(OSError):  # it holds something of the user's
                        folder.rmdir()
        disk = shutil.disk_usage(self._folder)
        if disk.free - size_bytes < min(_FREE_RESERVE_BYTES, disk.total // 20):
            raise OSError(errno.ENOSPC, "the disk is full")

    def _scan(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._segments.clear()
        for run in sorted(self._runs(), key=lambda run: (run == self._run, _number_of(run), run.name)):
            sizes: dict[str, int] = {}
            for kind in KINDS:
                for path in (run / kind).glob("*.h5"):
                    if _SEGMENT.fullmatch(path.name):
                        sizes[path.name] = sizes.get(path.name, 0) + path.stat().st_size
            self._segments.extend((run, name, sizes[name]) for name in sorted(sizes))
        self._used_bytes = sum(size_bytes for _, _, size_bytes in self._segments)
        self._scanned_s = time.monotonic()

    def _runs(self) -> list[Path]:
        return [run for run in self._folder.iterdir() if _RUN.fullmatch(run.name)]


def _number_of(run: Path) -> int:
    """Runs with none are older than all that have one."""
    try:
        return int((run / NUMBER).read_text())
    except (OSError, ValueError):
        return 0
