"""Outputs are checked before the work, and take the place of their predecessors only when they are whole."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from .errors import InputError
from .signals import held_signals

_SCRATCH = ".sonoedge-partial-"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def check_outputs(outputs: Iterable[Path | None], *, overwrite: bool, inputs: Iterable[Path | None]) -> None:
    """Refuse an output that cannot be written or would harm an input. Either may be a file or a folder."""
    read = [path for path in inputs if path and path.exists()]
    folders = {_identity(path): path for path in read if path.is_dir()}
    read += [file for folder in folders.values() for file in folder.iterdir() if file.is_file()]
    taken = set(map(_identity, read))
    holders = {parent: path for path in read for place in _places(path) for parent in place.parents}
    for path in filter(None, outputs):
        if _identity(path) in taken:
            raise InputError(f"{path} is also an input or another output. Choose another name.")
        if held := holders.get(_real(path)):
            raise InputError(f"{path} holds the input {held}. Choose another folder.")
        # Folders inside an input folder are never read, so only a file can be mistaken for an input.
        if path.is_file() or (path.suffix and not path.is_dir()):
            for place in _places(path):
                if folder := folders.get(_identity(place.parent)):
                    raise InputError(f"{path} would lie among the inputs in {folder}. Choose another folder.")
        is_empty_folder = path.is_dir() and not any(path.iterdir())
        if path.exists() and not is_empty_folder and not overwrite:
            raise InputError(f"{path} exists. Choose another name, or pass --overwrite.")
        _check_writable(path)
        taken.add(_identity(path))


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links before Python 3.13


def _places(path: Path) -> set[Path]:
    """Where the name is, and where it leads."""
    return {_real(path.parent) / path.name if path.is_symlink() else _real(path), _real(path)}


def _identity(path: Path) -> object:
    """The same for all the names of a file, hard links included."""
    if not path.exists():
        return _real(path)
    status = path.stat()
    return status.st_dev, status.st_ino


def _check_writable(path: Path) -> None:
    _check_ordinary(path)
    folder = _real(path) if path.is_dir() else _real(path).parent
    if not folder.is_dir():
        raise InputError(f"{path} cannot be written: there is no folder {folder}.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"{path} cannot be written: it is read-only.")
    try:
        with suppress(FileNotFoundError):
            path.stat()  # fails on a name that is too long, and on a loop of links
        with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
            probe.write(b"\0")
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror}.") from None


def _check_ordinary(path: Path) -> None:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise InputError(f"{path} is a device or a pipe. Name a file.")


@contextmanager
def whole(path: Path) -> Iterator[Path]:
    """Where to make a file or a folder, which becomes `path` only if the block ends well."""
    _check_ordinary(path)
    with _scratch(_real(path).parent, path) as scratch:
        yield scratch / (path.name or "new")
        put_in_place(scratch / (path.name or "new"), path)


def write_whole(path: Path, content: bytes | memoryview) -> None:
    with whole(path) as partial:
        partial.write_bytes(content)


def write_new(path: Path, content: bytes) -> None:
    if path.exists():
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path))
    write_whole(path, content)


@contextmanager
def whole_files(folder: Path, replacing: str | None = None) -> Iterator[Path]:
    """Where to make files, which move into `folder` only if the block ends well.

    Earlier files that match the pattern `replacing` are then deleted, and all others stay.
    """
    with _scratch(folder, folder) as scratch:
        yield scratch
        moves = {folder / file.relative_to(scratch): file for file in _synced_files(scratch)}
        with held_signals():
            for path, file in moves.items():
                path.parent.mkdir(exist_ok=True)
                _rename(file, path)
            for earlier in set(folder.glob(replacing)) - moves.keys() if replacing else ():
                earlier.unlink()


def put_in_place(finished: Path, path: Path) -> None:
    """Rename a file or a folder to `path`, or to where that link leads."""
    path = _real(path)
    _synced_files(finished)
    if not (finished.is_dir() and path.is_dir()):
        _rename(finished, path)
        return
    # No portable call swaps two folders. A kill between the two renames leaves the old one in plain sight.
    with held_signals():
        shutil.copymode(path, finished)
        old = path.rename(free_name(path, "replaced"))
        try:
            finished.rename(path)
        except OSError:
            old.rename(path)
            raise
        shutil.rmtree(old)


def free_name(path: Path, word: str) -> Path:
    """A name beside `path` that nothing has yet: r.WORD.h5, then r.WORD-2.h5."""
    path = _real(path) if path.is_symlink() else path
    words = (word if number == 1 else f"{word}-{number}" for number in count(1))
    names = (path.with_name(f"{path.stem}.{each}{path.suffix}") for each in words)
    return next(name for name in names if not os.path.lexists(name))


def claim(descriptor: int, refusal: str) -> None:
    """Have an open file or folder to ourselves, until it is closed or the process is killed."""
    try:
        _lock(descriptor)
    except BlockingIOError:
        raise InputError(refusal) from None
    except OSError:
        pass  # some network disks have no locks


def _lock(descriptor: int) -> None:
    import fcntl  # here, because a scanner's computer may run Windows, and it only reads and sends

    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def remove_leftovers(folder: Path) -> None:
    """Delete what killed writers left in `folder`. A living one locks its scratch before it fills it."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        with suppress(OSError), _opened(scratch) as descriptor:
            if any(scratch.iterdir()):
                _lock(descriptor)
                shutil.rmtree(scratch)


@contextmanager
def _scratch(folder: Path, output: Path) -> Iterator[Path]:
    """A hidden folder on the output's own disk, since only there is a rename one step."""
    folder.mkdir(parents=True, exist_ok=True)
    remove_leftovers(folder)
    try:
        with (
            tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as name,
            _opened(Path(name)) as descriptor,
        ):
            claim(descriptor, f"{name} is in use by another program.")
            yield Path(name)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        raise OSError(error.errno, os.strerror(error.errno), str(output)) from None


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _synced_files(path: Path) -> list[Path]:
    """Without this, a power cut after the rename could leave neither the old file nor the new."""
    files = [each for each in (path, *sorted(path.rglob("*"))) if each.is_file()]
    for file in files:
        with _opened(file) as descriptor:
            os.fsync(descriptor)
    return files


def _rename(file: Path, path: Path) -> None:
    with suppress(OSError):  # there may be no predecessor, or no modes on this disk
        shutil.copymode(path, file)
    file.replace(path)
