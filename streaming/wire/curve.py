"""CURVE keys: encryption, and the list of who may connect."""

import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import zmq

from ...edge.errors import InputError
from ...edge.outputs import whole_files


@dataclass(frozen=True)
class CurveKeys:
    """Our own secret key and our peers' public keys: the allowed clients, or the one server."""

    secret: bytes = field(repr=False)
    peers: frozenset[bytes]

    @classmethod
    def load(cls, secret_key: Path | str, peer_keys: Iterable[Path | str]) -> "CurveKeys":
        """Read the files that `sonoedge keys` makes."""
        secret = _read(Path(secret_key))[1]
        if secret is None:
            raise InputError(f"{secret_key} holds no secret key. Give the file that ends in .key_secret.")
        peers = frozenset(_read(Path(path))[0] for path in peer_keys)
        if not peers:
            raise InputError("CURVE needs the other side's public key too: a file that ends in .key.")
        return cls(secret, peers)

    @property
    def public(self) -> bytes:
        return zmq.curve_public(self.secret)

    def own(self) -> "CurveKeys":
        """With which a server's own machine connects to it, so that `status --config` needs no other key."""
        return CurveKeys(self.secret, frozenset([self.public]))

    def callback(self, domain: str, key: bytes) -> bool:
        """Whether a client may connect; pyzmq's authenticator asks by this name."""
        return key in self.peers or key == self.public


def create_keys(folder: Path, name: str) -> tuple[Path, Path]:
    """Write NAME.key and NAME.key_secret; the secret one is never readable by others."""
    from zmq.auth import create_certificates

    public, secret = folder / f"{name}.key", folder / f"{name}.key_secret"
    for path in (public, secret):
        if os.path.lexists(path):
            raise InputError(f"{path} exists. Choose another name, or delete it first.")
    with whole_files(folder) as staged:
        (staged / secret.name).touch(0o600)
        create_certificates(staged, name)
    return public, secret


def _read(path: Path) -> tuple[bytes, bytes | None]:
    # zmq.auth brings in asyncio, which a daemon without keys need not wait for.
    from zmq.auth import load_certificate
    from zmq.utils import z85

    try:
        keys = load_certificate(path)
        if all(len(z85.decode(key)) == 32 for key in keys if key is not None):
            return keys
    except (ValueError, KeyError, IndexError, struct.error):
        pass
    raise InputError(f"{path} is not a CURVE key file. Make one with: sonoedge keys NAME")
