"""Our own commands as child processes, for the demo and the benchmark."""

import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from ...edge.errors import CheckFailed
from ...edge.signals import unwind_on_signals


def free_endpoints() -> list[str]:
    """Not the default ports, where a real scanner or daemon may be."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        return [f"tcp://127.0.0.1:{each.getsockname()[1]}" for each in (first, second)]


@contextmanager
def sonoedge_process(*arguments: str, quiet: bool = False) -> Iterator["subprocess.Popen[bytes]"]:
    unwind_on_signals()
    output = subprocess.DEVNULL if quiet else None
    with subprocess.Popen(
        [sys.executable, "-m", "sonoedge.cli", *arguments], stdout=output, stderr=output
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def require_running(process: "subprocess.Popen[bytes]", unless_done: bool = False) -> None:
    if (code := process.poll()) is not None and not (unless_done and code == 0):
        assert isinstance(process.args, list)
        raise CheckFailed(f"`sonoedge {process.args[3]}` ended with code {code}.")
