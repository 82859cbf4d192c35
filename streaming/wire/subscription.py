"""A connected, subscribing socket that a thread keeps drained."""

import threading
import time
from collections.abc import Callable, Sequence

import zmq
from zmq.utils.monitor import recv_monitor_message

from ...edge.errors import InputError
from .codec import MAX_ARRAY_BYTES, MAX_PARTS, Part
from .curve import CurveKeys
from .endpoints import checked_endpoint

_POLL_MS = 50
_QUEUED_MESSAGES = 64
_CURVE_OVERHEAD_BYTES = 64
# ZeroMQ announces its retry in the same breath as the disconnection, or never.
_RETRY_EXPECTED_S = 0.1
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED | zmq.EVENT_CONNECT_RETRIED


def new_socket(context: zmq.Context, kind: int, endpoint: str) -> zmq.Socket:
    socket = context.socket(kind)
    socket.linger = 0
    socket.ipv6 = "[" in endpoint
    # Notices a pulled cable within 10 s. Unlike ZeroMQ's heartbeats, it asks nothing of a busy or old peer.
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle, socket.tcp_keepalive_intvl, socket.tcp_keepalive_cnt = 5, 1, 5
    return socket


class Subscription:
    """Calls `on_message` for each message, from its own thread, between `start` and `close`.

    A full ZeroMQ queue drops the newest messages, so the only way to stay fresh is never to let it fill.
    """

    def __init__(
        self,
        endpoint: str,
        keys: CurveKeys | None,
        topics: Sequence[bytes],
        on_message: Callable[[list[Part]], None],
        on_oversized: Callable[[], None] = lambda: None,
    ) -> None:
        self.endpoint = checked_endpoint(endpoint)
        if "//*:" in self.endpoint:
            raise InputError(f"cannot connect to {endpoint}. Give the other machine's address in place of *.")
        if keys and len(keys.peers) != 1:
            raise InputError(f"connecting to {endpoint} takes one peer key, that of the side that binds.")
        self._handshaken = threading.Event()
        self._keys, self._topics = keys, topics
        self._on_message, self._on_oversized = on_message, on_oversized
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="subscription", daemon=True)
        # Finds now what ZeroMQ has against the address, without yet showing the publisher a subscriber.
        with zmq.Context() as context, new_socket(context, zmq.SUB, self.endpoint) as socket:
            try:
                socket.connect(self.endpoint)
            except zmq.ZMQError as error:
                raise InputError(f"cannot connect to {endpoint}: {zmq.strerror(error.errno or 0)}.") from None

    def start(self) -> None:
        self._thread.start()

    @property
    def alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def connected(self) -> bool:
        return self._handshaken.is_set()

    def wait_until_connected(self, timeout_s: float) -> bool:
        return self._handshaken.wait(timeout_s)

    def close(self) -> None:
        self._closing = True
        if self.alive:
            self._thread.join()

    def _run(self) -> None:
        with zmq.Context() as context:
            while not self._closing:
                with new_socket(context, zmq.SUB, self.endpoint) as socket:
                    socket.rcvhwm = _QUEUED_MESSAGES
                    socket.maxmsgsize = MAX_ARRAY_BYTES + _CURVE_OVERHEAD_BYTES
                    if self._keys:
                        socket.curve_secretkey, socket.curve_publickey = self._keys.secret, self._keys.public
                        (socket.curve_serverkey,) = self._keys.peers
                    for topic in self._topics:
                        socket.subscribe(topic)
                    with socket.get_monitor_socket(_EVENTS) as monitor:
                        socket.connect(self.endpoint)
                        try:
                            self._drain(socket, monitor)
                        finally:
                            socket.disable_monitor()

    def _drain(self, socket: zmq.Socket, monitor: zmq.Socket) -> None:
        """Returns when ZeroMQ has given the peer up for good, as it does after an oversized part."""
        watched = [(socket, zmq.POLLIN), (monitor, zmq.POLLIN)]
        lost_at, was_connected = None, False
        while not self._closing:
            ready = dict(zmq.zmq_poll(watched, _POLL_MS))
            if socket in ready:
                self._on_message(_receive(socket))
            if monitor in ready:
                event = recv_monitor_message(monitor)["event"]
                lost_at = time.monotonic() if event == zmq.EVENT_DISCONNECTED else None
                was_connected = self.connected
                if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                    self._handshaken.set()
                else:
                    self._handshaken.clear()
            if not ready and lost_at is not None and time.monotonic() - lost_at > _RETRY_EXPECTED_S:
                if was_connected:
                    self._on_oversized()
                return


def _receive(socket: zmq.Socket) -> list[Part]:
    """One message, uncopied. Parts beyond the limit are read and let go."""
    parts: list[Part] = []
    while True:
        part = socket.recv(copy=False)
        if len(parts) < MAX_PARTS:
            parts.append(part.buffer)
        if not part.more:
            return parts
