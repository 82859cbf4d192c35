"""systemd's notify protocol: one datagram for each change of state."""

import os
import socket
from contextlib import suppress


def notify(*assignments: str) -> None:
    """Does nothing outside systemd, and never blocks."""
    if not (address := os.environ.get("NOTIFY_SOCKET")):
        return
    if address.startswith("@"):
        address = "\0" + address[1:]
    # A manager that is busy or re-executing hears the next one.
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager, suppress(OSError):
        manager.sendto("\n".join(assignments).encode(), socket.MSG_DONTWAIT, address)
