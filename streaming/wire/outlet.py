"""A bound, publishing socket."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack

import zmq

from ...edge.errors import InputError
from .codec import Part
from .curve import CurveKeys
from .endpoints import checked_endpoint
from .subscription import new_socket

# What one slow subscriber can make us hold. Beyond it, ZeroMQ drops that subscriber's messages only.
QUEUED_MESSAGES = 64
_MAX_SUBSCRIPTION_BYTES = 4096


class Outlet:
    """Publishes to whoever connects; with `keys`, only to those that they list. Any thread may send."""

    def __init__(self, endpoint: str, keys: CurveKeys | None, *, kind: int = zmq.PUB, flush_s: float) -> None:
        self.endpoint = checked_endpoint(endpoint)
        self._lock = threading.Lock()
        with ExitStack() as stack:
            if self.endpoint.startswith("ipc://"):
                _claim(self.endpoint, stack)
            # A context has one authenticator, and ending it is what waits for the flush and frees the port.
            context = stack.enter_context(zmq.Context())
            if keys:
                _authenticate(context, keys, stack)
            self.socket = stack.enter_context(new_socket(context, kind, self.endpoint))
            self.socket.sndhwm = QUEUED_MESSAGES
            self.socket.maxmsgsize = _MAX_SUBSCRIPTION_BYTES
            self.socket.linger = round(flush_s * 1000)
            if keys:
                self.socket.curve_server = True
                self.socket.curve_secretkey = keys.secret
                self.socket.zap_domain = b"sonoedge"
            try:
                self.socket.bind(self.endpoint)
            except zmq.ZMQError as error:
                raise InputError(f"cannot bind {self.endpoint}: {zmq.strerror(error.errno or 0)}.") from None
            self._stack = stack.pop_all()

    def send(self, parts: Sequence[Part]) -> None:
        """The parts are copied, so the caller may reuse its buffers at once."""
        with self._lock:
            if not self.socket.closed:
                self.socket.send_multipart(parts)

    def close(self) -> None:
        with self._lock:
            self._stack.close()


def _claim(endpoint: str, stack: ExitStack) -> None:
    """A second bind to an ipc path would silently take it from the first."""
    import fcntl  # Windows, where scanners run, has neither this nor ipc.

    lock = stack.enter_context(open(endpoint.removeprefix("ipc://") + ".lock", "a"))  # noqa: SIM115
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError(f"cannot bind {endpoint}: Address already in use.") from None


def _authenticate(context: zmq.Context, keys: CurveKeys, stack: ExitStack) -> None:
    """CURVE alone admits anyone who knows our public key, so this must outlive the socket."""
    from zmq.auth.thread import ThreadAuthenticator

    authenticator = ThreadAuthenticator(context)
    authenticator.configure_curve_callback("sonoedge", keys)
    authenticator.start()
    stack.callback(authenticator.stop)
