"""Which ZeroMQ addresses we take, and which of them stay on this machine."""

import ipaddress
import re

from ...edge.errors import InputError

LOOPBACK = "127.0.0.1"

_TCP = re.compile(r"tcp://(?P<host>\*|[\w.-]+|\[[0-9a-fA-F:.]+\]):(?P<port>[0-9]{1,5})", re.ASCII)


def checked_endpoint(endpoint: str) -> str:
    """The endpoint as ZeroMQ needs it: it wraps a port above 65535, and cannot bind `localhost`."""
    if endpoint.startswith("ipc://") and endpoint != "ipc://":
        return endpoint
    match = _TCP.fullmatch(endpoint)
    if not match or not 0 < int(match["port"]) < 2**16:
        raise InputError(f"{endpoint!r} is not an endpoint. Write tcp://HOST:PORT or ipc://PATH.")
    return endpoint.replace("//localhost:", f"//{LOOPBACK}:")


def is_local(endpoint: str) -> bool:
    """Whether only this machine can reach a checked endpoint."""
    if not (match := _TCP.fullmatch(endpoint)):
        return endpoint.startswith("ipc://")
    try:
        return ipaddress.ip_address(match["host"].strip("[]")).is_loopback
    except ValueError:
        return False


def reached_locally(endpoint: str) -> str:
    """Where a client on this machine connects to a socket that is bound to `endpoint`."""
    return re.sub(r"//(\*|0\.0\.0\.0|\[::\]):", f"//{LOOPBACK}:", endpoint)
