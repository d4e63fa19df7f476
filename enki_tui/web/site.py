"""The page, its files, and the socket that joins a tab to its app."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import textual_serve
from aiohttp import web

from enki_tui.attach import finding
from enki_tui.config.options import Options
from enki_tui.core.errors import EnkiballError
from enki_tui.core.text import plain
from enki_tui.web.tab import Tab, size_of

_HEARTBEAT_SECONDS = 30


class Site:
    """The page, its static files and its WebSocket."""

    def __init__(self, options: Options, prompt: str, arguments: Sequence[str], tell: Callable[[str], None]) -> None:
        self._options = options
        self._prompt = prompt
        self._arguments = arguments
        self._tell = tell
        self._has_sent_the_prompt = False
        self._is_stopping = False
        self._tabs: dict[str, Tab] = {}  # By the key that a tab keeps over a reload.
        self._running: set[asyncio.Task[None]] = set()
        self._ended_unseen: dict[str, str] = {}  # The session of each tab that was away when that ended.
        ours = Path(__file__).with_name("page")
        theirs = Path(textual_serve.__file__).with_name("static")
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
        try:
            size = size_of(request.query.get("height", 24), request.query.get("width", 80))
        except ValueError:
            size = size_of(24, 80)
        socket = web.WebSocketResponse(heartbeat=_HEARTBEAT_SECONDS, max_msg_size=0)  # A paste is one message.
        await socket.prepare(request)
        key = request.query.get("tab") or secrets.token_hex(8)
        try:
            tab = self._tab_for(key, socket, size)
        except (EnkiballError, OSError) as error:
            await _end(socket, f"enkiball: {error}")
        else:
            await tab.listen(socket)
            await socket.close()
        return socket

    def _tab_for(self, key: str, socket: web.WebSocketResponse, size: tuple[int, int]) -> Tab:
        if self._is_stopping:
            raise EnkiballError("config", "The server is ending.")
        if key not in self._tabs and key not in self._ended_unseen:  # A new tab takes over from one that has gone.
            left = [other for other, tab in self._tabs.items() if tab.socket is None]
            if left:
                self._tabs[key] = self._tabs.pop(left[-1])
        if tab := self._tabs.get(key):
            if (old := tab.socket) is not None:  # A duplicate of a tab has its key.
                self._start(_end(old, "The session is now shown in another tab."))
            tab.connect(socket, size)
            return tab
        tab = Tab(size)
        tab.socket = socket
        self._open_session(tab, self._ended_unseen.pop(key, None))
        self._tabs[key] = tab
        self._start(self._run(tab))
        return tab

    def _open_session(self, tab: Tab, session_id: str | None) -> None:
        changes: dict[str, Any] = {"web": False}
        options = self._options
        if self._has_sent_the_prompt:
            changes |= {"prompt": "", "images": [], "until": None, "goal": None}
            options = replace(options, images=(), until=None, goal=None)
        if session_id:
            changes |= {"resume": session_id, "continue_newest": False, "browse": False, "worktree": None}
            options = replace(options, resume=session_id, continue_newest=False)
        running = finding.to_resume(options)
        if not (running and finding.attach(tab.viewer, running, options, changes.get("prompt", self._prompt))):
            tab.viewer.start(self._arguments, changes)
        self._has_sent_the_prompt = True

    async def _run(self, tab: Tab) -> None:
        ending = await tab.run()
        key = next(key for key, each in self._tabs.items() if each is tab)
        del self._tabs[key]
        words = plain(ending.words) or (
            f"The app ended with status {ending.status}." if 0 < ending.status < 128 else ""
        )
        if words:
            self._tell(words)
        if tab.socket is not None:
            await _end(tab.socket, words)
        elif ending.session_id:
            self._ended_unseen[key] = ending.session_id

    def _start(self, work: Coroutine[None, None, None]) -> None:
        self._running.add(task := asyncio.create_task(work))
        task.add_done_callback(self._running.discard)

    async def end_all_tabs(self, signal_number: int) -> None:
        self._is_stopping = True
        for tab in self._tabs.values():
            tab.stop(signal_number)
        while self._running:
            await asyncio.wait(self._running)


async def _end(socket: web.WebSocketResponse, words: str) -> None:
    with contextlib.suppress(ConnectionError):
        await socket.send_json(["ended", words])
    await socket.close()


async def _add_slash(request: web.Request) -> web.Response:
    raise web.HTTPFound(f"{request.path}/")
