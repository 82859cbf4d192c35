"""The web server behind the live page in static/.

The page asks for the newest result over a WebSocket and gets it in the wire format, so that a slow or hidden
tab has no queue of old pictures.
"""

import asyncio
import json
import logging
import socket
import struct
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from aiohttp import WSMsgType, web

from ...edge.audits.audit import Audit
from ...edge.audits.standing import LAPSE_S
from ...edge.errors import InputError
from ..daemon.intake import one_line
from ..wire.clients import ResultSubscriber
from ..wire.codec import ResultMessage, encode_result
from ..wire.endpoints import LOOPBACK
from .staleness import Staleness

log = logging.getLogger(__name__)

STATIC = Path(__file__).parent / "static"
_LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_POLL_S = 0.5
_COMPLAIN_S = 2.0


@web.middleware
async def _only_our_page(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    """Any site that the operator visits can aim the browser at loopback, by address or by its own name."""
    host = request.headers.get("Host", "")
    # The port is left free, since an SSH tunnel may change it.
    name = host if host.endswith("]") else host.rsplit(":", 1)[0]
    if name.strip("[]").lower() not in _LOCAL_HOSTS:
        raise web.HTTPForbidden(text="Open the viewer as 127.0.0.1 or localhost.")
    if request.headers.get("Origin", f"http://{host}") != f"http://{host}":
        raise web.HTTPForbidden(text="Other sites may not read the viewer.")
    response = await handler(request)
    if not response.prepared:
        response.headers.update(_HEADERS)
    return response


class _Viewer:
    def __init__(self, subscriber: ResultSubscriber) -> None:
        self._subscriber = subscriber
        self._latest: ResultMessage | None = None
        self._audit: tuple[Audit, float] | None = None
        self._arrived = asyncio.Event()
        self._staleness = Staleness()

    async def follow(self, _: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(self._receive())
        yield
        task.cancel()

    async def _receive(self) -> None:
        while True:
            try:
                message = await asyncio.to_thread(self._subscriber.newest, _POLL_S)
                if audit := self._subscriber.receive_audit(0):
                    self._audit = audit, time.monotonic()
            except InputError as error:
                log.warning("cannot show a result: %s", one_line(error))
                message = await asyncio.sleep(_COMPLAIN_S)
            if message:
                self._latest = message
                self._staleness.note(time.monotonic())
                self._arrived.set()
                self._arrived.clear()

    async def stream(self, request: web.Request) -> web.WebSocketResponse:
        page = web.WebSocketResponse(compress=False, max_msg_size=64)
        await page.prepare(request)
        shown = None
        with suppress(ConnectionError):
            async for asked in page:
                if asked.type != WSMsgType.TEXT:
                    break
                if self._latest is shown:
                    with suppress(asyncio.TimeoutError):
                        await asyncio.wait_for(self._arrived.wait(), _POLL_S)
                if self._latest is None or self._latest is shown:
                    await page.send_str(json.dumps({"daemon_connected": self._subscriber.connected}))
                    continue
                shown, now_s = self._latest, time.monotonic()
                _, header, *arrays = encode_result(shown)
                header = json.dumps(json.loads(bytes(header)) | {"audit": self._latest_audit(now_s)}).encode()
                prefix = struct.pack(
                    "<ffI", self._staleness.age_s(now_s), self._staleness.remaining_s(now_s), len(header)
                )
                await page.send_bytes(b"".join([prefix, header, *arrays]))
        return page

    def _latest_audit(self, now_s: float) -> dict[str, float | None] | None:
        if self._audit is None or (age_s := now_s - self._audit[1]) > LAPSE_S:
            return None
        return {"age_s": age_s, "error": self._audit[0].error, "das_error": self._audit[0].das_error}


async def _index(_: web.Request) -> web.FileResponse:
    return web.FileResponse(STATIC / "index.html")


def run_viewer(subscriber: ResultSubscriber, port: int, announce: Callable[[str], None]) -> None:
    """Serves until SIGINT or SIGTERM."""
    viewer = _Viewer(subscriber)
    app = web.Application(middlewares=[_only_our_page])
    app.add_routes([web.get("/", _index), web.get("/stream", viewer.stream), web.static("/static", STATIC)])
    app.cleanup_ctx.append(viewer.follow)
    with socket.create_server((LOOPBACK, port)) as server:
        announce("http://{}:{}/".format(*server.getsockname()))
        web.run_app(app, sock=server, print=None, shutdown_timeout=0.2)
