"""What is slow to build on the device, kept under a hash of all that it was built from."""

import hashlib
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

import platformdirs

_log = logging.getLogger(__name__)
_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return platformdirs.user_cache_path("sonoedge")


def cache_path(suffix: str, *sources: bytes | str) -> Path:
    digests = (hashlib.sha256(each.encode() if isinstance(each, str) else each).digest() for each in sources)
    return cache_folder() / f"{hashlib.sha256(b''.join(digests)).hexdigest()[:32]}{suffix}"


def cached(path: Path, build: Callable[[], bytes], *, rebuild: bool = False) -> bytes:
    """A file starts with the hash of its content, so a damaged one never reaches the driver."""
    if not rebuild and os.access(path, os.R_OK):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
            return content
    content = build()
    partial = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(hashlib.sha256(content).digest() + content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        _log.warning("%s could not be saved, and will be built again at each start: %s", path, error)
    return content
