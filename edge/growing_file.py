"""A file for h5py to append to, which goes from one whole state to the next.

HDF5 rewrites its indexes in place and in any order, and cannot close a file after a failed write. So here it
never touches what is committed, and never hears of a failure. New bytes go past the end, where nothing points
yet. Changes to old bytes wait in memory, and `commit` copies them to a journal before it makes them.

A writer that dies during a commit leaves the journal, from which the next `GrowingFile` finishes it. A file that
keeps to `commit`'s rules needs no such help: it is valid HDF5 after each single write.
"""

import io
import os
import struct
import zlib
from collections.abc import Buffer, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .outputs import claim

# A kill can cut a write short between pages. With these settings of h5py, no header or tree node spans two.
PAGE_ALIGNED: dict[str, Any] = {"libver": "earliest", "alignment_threshold": 256, "alignment_interval": 4096}

_CHANGE = struct.Struct("<QQ")  # offset and length; the bytes follow
_JOURNAL_END = struct.Struct("<QI16s")  # length, CRC and mark
_MARK = b"sonoedge-journal"


class GrowingFile(io.RawIOBase):
    """Opens an HDF5 file that exists. Closing it drops whatever was not committed.

    Use h5py on it under `held_signals`, since HDF5 takes an exception from a signal for a failed write.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._changes: list[tuple[int, bytes]] = []
        self._failure: OSError | None = None
        self._descriptor: int | None = None
        self._descriptor = os.open(path, os.O_RDWR)
        try:
            claim(self._descriptor, f"{path} is in use by another program. Wait for it to end.")
            self._finish_journal()
        except BaseException:
            os.close(self._descriptor)
            self._descriptor = None
            raise
        self._committed = self._reserved = self._size = os.fstat(self.fileno()).st_size
        self._position = 0

    def reserve(self, size_bytes: int) -> None:
        """Raises `OSError`, with no harm done, unless the file can grow by so much."""
        end = self._size + size_bytes
        if end > self._reserved and hasattr(os, "posix_fallocate"):  # macOS has none
            os.posix_fallocate(self.fileno(), self._reserved, end - self._reserved)
            self._reserved = end

    def check(self) -> None:
        """Raises the failure of an earlier write. Nothing can be committed after one."""
        if self._failure:
            raise OSError(self._failure.errno, self._failure.strerror, str(self.path))

    def commit(self, headers: Sequence[int] = ()) -> None:
        """Call it when h5py has flushed or closed.

        The rules: the file is `PAGE_ALIGNED`; h5py opened it after the last commit, so that text went to new
        heaps; and it only added rows to chunked datasets, whose addresses are `headers`. They grow in that order.
        """
        self.check()
        changes = [(offset, self._read(offset, len(content))) for offset, content in self._changes]
        changes.sort(key=lambda change: _turn(*change, headers))
        journal = b"".join(_CHANGE.pack(offset, len(content)) + content for offset, content in changes)
        end = max(self._size, self._committed)
        try:
            os.ftruncate(self.fileno(), end)
            self._write(end, journal + _JOURNAL_END.pack(len(journal), zlib.crc32(journal), _MARK))
            self._committed = self._reserved = os.fstat(self.fileno()).st_size  # `close` spares the journal
            self._finish_journal()
            os.ftruncate(self.fileno(), self._size)
        except OSError as error:
            self._failure = error
        self.check()
        self._changes = []
        self._committed = self._reserved = self._size

    def _finish_journal(self) -> None:
        end = os.fstat(self.fileno()).st_size - _JOURNAL_END.size
        if end < 0:
            return
        length, crc, mark = _JOURNAL_END.unpack(os.pread(self.fileno(), _JOURNAL_END.size, end))
        if mark != _MARK or length > end:
            return
        journal = io.BytesIO(os.pread(self.fileno(), length, end - length))
        if zlib.crc32(journal.getvalue()) == crc:
            while head := journal.read(_CHANGE.size):
                offset, size = _CHANGE.unpack(head)
                self._write(offset, journal.read(size))
            os.ftruncate(self.fileno(), end - length)

    def _write(self, offset: int, content: Buffer) -> None:
        rest = memoryview(content)
        while rest:
            written = os.pwrite(self.fileno(), rest, offset)
            offset, rest = offset + written, rest[written:]

    def _read(self, start: int, size: int) -> bytes:
        content, end = bytearray(os.pread(self.fileno(), size, start).ljust(size, b"\0")), start + size
        for offset, change in self._changes:
            if offset < end and start < offset + len(change):
                first, last = max(offset, start), min(offset + len(change), end)
                content[first - start : last - start] = change[first - offset : last - offset]
        return bytes(content)

    # The rest is what h5py asks of a file.

    def write(self, buffer: Buffer, /) -> int:
        content = memoryview(buffer).cast("B")
        held = max(self._committed - self._position, 0)
        if not self._failure:
            try:
                self._write(self._position + held, content[held:])
            except OSError as error:
                self._failure = error
        if waiting := content if self._failure else content[:held]:
            self._changes.append((self._position, bytes(waiting)))
        self._position += len(content)
        self._size = max(self._size, self._position)
        return len(content)

    def readinto(self, buffer: Buffer, /) -> int:
        target = memoryview(buffer).cast("B")
        target[:] = self._read(self._position, len(target))
        self._position += len(target)
        return len(target)

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def truncate(self, size: int | None = None, /) -> int:
        self._size = self._position if size is None else size
        return self._size

    def fileno(self) -> int:
        if self._descriptor is None:
            raise ValueError(f"{self.path} is closed.")
        return self._descriptor

    def close(self) -> None:
        if self._descriptor is not None:
            with suppress(OSError):
                os.ftruncate(self._descriptor, self._committed)
            os.close(self._descriptor)
            self._descriptor = None
        super().close()


def _turn(offset: int, content: bytes, headers: Sequence[int]) -> tuple[int, int]:
    """Nothing may point at what is not there yet, and nothing may be dropped before it is found elsewhere."""
    if offset == 0:
        return 0, 0  # The superblock admits the new addresses.
    if offset in headers:
        return 3, headers.index(offset)  # A dataset's new length makes its rows visible.
    if content.startswith(b"TREE") and len(content) > 5:
        return 2, -content[5]  # By level, from the root: a split node's parent must know its new sibling.
    return 1, 0  # Rows beyond a dataset's length.
