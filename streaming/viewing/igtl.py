"""Results as OpenIGTLink messages, on loopback.

pyigtl packs them. Its own server queues a hundred old messages for a slow client, so the socket is ours.
"""

import select
import socket
import struct
import time
from collections.abc import Callable
from typing import NoReturn

import numpy as np
from pyigtl import ImageMessage, StringMessage

from ...edge.result import Result
from ..wire.clients import ResultSubscriber
from ..wire.endpoints import LOOPBACK
from .staleness import Staleness

_IMAGES = ("image", "das", "mask", "uncertainty")
_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_POLL_S = 0.05
_SEND_TIMEOUT_S = 2.0
_SEND_BUFFER_BYTES = 128 * 2**10


def _voxels_to_mm(result: Result, shape: tuple[int, ...]) -> np.ndarray:
    """Slicer's axial view then has element 0 on the left and depth downwards.

    It is in RAS, because Slicer takes every matrix as that, whatever the message says.
    """
    assert result.x_m and result.z_m
    (left, right), (near, far) = 1e3 * np.array([result.x_m, result.z_m])
    matrix = np.diag([(right - left) / (shape[1] - 1), (far - near) / (shape[0] - 1), 1.0, 1.0])
    matrix[:2, 3] = left, near
    return _LPS_TO_RAS @ matrix


def _verdict(result: Result) -> str:
    mwur = "" if result.mwur is None else f", MWUR {result.mwur:.4f}"
    return " ".join([f"{result.verdict} (frame {result.frame_id}{mwur})", *(r.text for r in result.reasons)])


class _TextMessage(StringMessage):
    """pyigtl means to fall back from ASCII to UTF-8, but catches the wrong exception."""

    def _pack_content(self) -> bytes:
        text = self.string.encode()
        encoding = self.IANA_CHARACTER_SET_ASCII if text.isascii() else self.IANA_CHARACTER_SET_UTF8
        return struct.pack(">HH", encoding, len(text)) + text


class _Packer:
    """Slicer shows a volume until it is replaced, so one that a result lacks is sent blank."""

    def __init__(self) -> None:
        self._shown: dict[str, ImageMessage] = {}

    def pack(self, result: Result | None) -> bytes:
        """None stands for a stream that has stopped."""
        now_s = time.time()
        for name in _IMAGES:
            if result and (array := getattr(result, name)) is not None:
                matrix = _voxels_to_mm(result, array.shape)
                self._shown[name] = ImageMessage(array[None], matrix, "ras", device_name=f"sonoedge_{name}")
            elif name in self._shown:
                self._shown[name].image = np.zeros_like(self._shown[name].image)
        text = _verdict(result) if result else "stale: the stream has stopped"
        messages = [*self._shown.values(), _TextMessage(text, device_name="sonoedge_verdict")]
        for message in messages:
            message.timestamp = now_s
        return b"".join(message.pack() for message in messages)


def run_igtl(subscriber: ResultSubscriber, port: int, announce: Callable[[str], None]) -> NoReturn:
    clients: list[socket.socket] = []
    packer, staleness, live = _Packer(), Staleness(), False
    with socket.create_server((LOOPBACK, port)) as server:
        announce("{}:{}".format(*server.getsockname()))
        while True:
            if select.select([server], [], [], 0)[0]:
                client = server.accept()[0]
                client.settimeout(_SEND_TIMEOUT_S)
                client.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
                clients.append(client)
            if message := subscriber.newest(_POLL_S):
                staleness.note(time.monotonic())
            elif not live or staleness.remaining_s(time.monotonic()) > 0:
                continue
            live = message is not None
            packed = packer.pack(message and message.result) if clients else b""
            for client in list(clients):
                try:
                    client.sendall(packed)
                except OSError:  # gone, or stalled; Slicer connects again by itself
                    clients.remove(client)
                    client.close()
