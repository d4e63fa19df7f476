"""The page, its files, and the socket that joins a tab to its app."""

import asyncio
import contextlib
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from aiohttp import web
from textual_serve.server import Server, to_int

from enki_tui.core.text import plain
from enki_tui.web.app_process import AppProcess

_HEARTBEAT_SECONDS = 30


class Site(Server):
    """The page, its static files and its WebSocket."""

    def __init__(self, arguments: Sequence[str], tell: Callable[[str], None], stopping: asyncio.Future[int]) -> None:
        super().__init__("")
        self._arguments = arguments
        self._tell = tell
        self._stopping = stopping
        self._tab_numbers = itertools.count(1)
        self._tabs: set[asyncio.Task[None]] = set()
        self._ending = asyncio.Lock()
        ours = Path(__file__).with_name("page")
        theirs = self.statics_path
        self._files = {
            "": ours / "index.html",
            "page.css": ours / "page.css",
            "page.js": ours / "page.js",
            "textual.js": theirs / "js/textual.js",
            "xterm.css": theirs / "css/xterm.css",
            "font.ttf": theirs / "fonts/RobotoMono-VariableFont_wght.ttf",
        }

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/{token}", _add_slash),
            web.get("/{token}/ws", self.handle_websocket),
            web.get("/{token}/{name:.*}", self._file),
        ]

    async def _file(self, request: web.Request) -> web.FileResponse:
        if path := self._files.get(request.match_info["name"]):
            return web.FileResponse(path)
        raise web.HTTPNotFound

    async def handle_websocket(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(heartbeat=_HEARTBEAT_SECONDS, max_msg_size=0)  # A paste is one message.
        await socket.prepare(request)
        width = to_int(request.query.get("width", ""), 80)
        height = to_int(request.query.get("height", ""), 24)
        self._tabs.add(tab := asyncio.create_task(self._serve_tab(socket, width, height)))
        tab.add_done_callback(self._tabs.discard)
        await tab
        return socket

    async def _serve_tab(self, socket: web.WebSocketResponse, width: int, height: int) -> None:
        app = AppProcess([f"--tab={next(self._tab_numbers)}", *self._arguments], socket)
        async with self._ending:  # After a reload, the old app still holds the session that the new one may want.
            await app.start(width, height)
        listening = asyncio.create_task(self._listen(socket, app))
        ends: list[asyncio.Future[Any]] = [listening, app.stderr, self._stopping]
        await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
        ending = asyncio.create_task(app.end())
        async with self._ending:
            words = plain(await ending)
        if words:
            self._tell(words)
        with contextlib.suppress(ConnectionError):
            await socket.send_json(["ended", words])
        await socket.close()
        await listening

    async def _listen(self, socket: web.WebSocketResponse, app: AppProcess) -> None:
        # textual-serve checks no message's form.
        with contextlib.suppress(ConnectionError, ValueError, LookupError, TypeError, AttributeError, AssertionError):
            await self._process_messages(socket, app)

    async def all_tabs_ended(self) -> None:
        while self._tabs:
            await asyncio.wait(self._tabs)


async def _add_slash(request: web.Request) -> web.Response:
    raise web.HTTPFound(f"{request.path}/")
