"""Our own child processes: the daemon's helpers, and the commands that the demo and the benchmark run."""

import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from multiprocessing import Pipe
from multiprocessing.connection import Connection

from ...edge.errors import CheckFailed
from ...edge.signals import ENDINGS, unwind_on_signals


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


def start_helper(
    module: str, environment: Mapping[str, str] | None = None
) -> tuple["subprocess.Popen[bytes]", Connection]:
    """Runs `module` with the number of its end of the pipe. It should end when the pipe does."""
    ours, theirs = Pipe()
    # Signals reach the whole process group. The process inherits this mask, and so outlasts them.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ENDINGS)
    try:
        process = subprocess.Popen(
            [sys.executable, "-m", module, str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdin=subprocess.DEVNULL,
            cwd="/",  # `-m` imports from the working folder
            env=environment,
            umask=0o077,
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        theirs.close()
    return process, ours
