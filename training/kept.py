"""Work that is done once and kept on disk, so that a killed run goes on where it stopped."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from ..edge.errors import InputError
from ..edge.outputs import whole

VERSION = 1
LOCK = ".lock"


@contextmanager
def alone_in(folder: Path) -> Iterator[None]:
    """Two runs in one folder would write over each other's files. A killed run leaves it free."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(folder / LOCK).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is at work in {folder}. Wait for it, or choose another --out."
        ) from None
    with held:
        yield


def kept(path: Path, make: Callable[[], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The arrays in the .npz file `path`, which are made first if it does not exist."""
    if not path.exists():
        arrays = {"version": VERSION, **make()}
        with whole(path) as partial, partial.open("wb") as file:
            np.savez(file, **arrays)
    with np.load(path) as stored:
        if stored["version"] != VERSION:
            raise InputError(f"{path} is of version {stored['version']}. Upgrade sonoedge, or delete it.")
        return {name: stored[name] for name in stored if name != "version"}
