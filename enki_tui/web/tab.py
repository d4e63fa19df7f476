"""One browser tab's hold on its session. It outlasts the tab's connection."""

import asyncio
import base64
import contextlib
import os
import signal
from collections.abc import Sequence

from aiohttp import WSCloseCode, WSMsgType, web

from enki_tui.attach.channel import Message
from enki_tui.attach.viewer import Ending, Viewer

# How long an idle session waits for its tab. A reload closes the connection in good order, and a sleeping laptop not.
_AFTER_CLOSING_SECONDS = 60
_AFTER_LOSING_SECONDS = 24 * 3600
_SECONDS_TO_QUIT = 15
_LARGEST_SIDE = 2_000
_EMULATOR = {"TERM": "xterm-256color", "COLORTERM": "truecolor", "TERM_PROGRAM": "textual"}


def size_of(rows: object, columns: object) -> tuple[int, int]:
    """Raises ValueError."""
    return min(max(int(str(rows)), 1), _LARGEST_SIDE), min(max(int(str(columns)), 1), _LARGEST_SIDE)


class Tab:
    """Copies between a viewer and whichever connection the tab has at present."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.viewer = Viewer(size, in_browser=True, **_EMULATOR)
        self.viewer.on_message = self._on_message
        self.socket: web.WebSocketResponse | None = None
        self._urls: list[str] = []
        self._woken = asyncio.Event()
        self._giving_up: asyncio.TimerHandle | None = None

    def connect(self, socket: web.WebSocketResponse, size: tuple[int, int]) -> None:
        """For a tab that has come back. The server may not have noticed yet that its old connection is dead."""
        if self._giving_up:
            self._giving_up.cancel()
        self.socket = socket
        self.viewer.resize(size)
        self.viewer.show()
        self._woken.set()

    async def run(self) -> Ending:
        """Until its session has ended."""
        viewer = self.viewer
        try:
            while not viewer.ending:
                await self._wait()
                output = viewer.pump()
                with contextlib.suppress(ConnectionError):
                    if output and self.socket is not None:
                        await self.socket.send_bytes(output)
                    while self._urls and self.socket is not None:
                        await self.socket.send_json(["open_url", {"url": self._urls.pop(0), "new_tab": True}])
            return viewer.ending
        finally:
            if self._giving_up:
                self._giving_up.cancel()
            viewer.close()

    async def listen(self, socket: web.WebSocketResponse) -> None:
        """Until that connection ends."""
        with contextlib.suppress(ConnectionError, ValueError, LookupError, TypeError, AttributeError):
            async for message in socket:
                if message.type == WSMsgType.TEXT and socket is self.socket:
                    await self._take(socket, message.json())
        if socket is self.socket and not self.viewer.ending:
            self.socket = None
            self.viewer.park()
            self._woken.set()
            was_closed = socket.close_code in (WSCloseCode.OK, WSCloseCode.GOING_AWAY)
            seconds = _AFTER_CLOSING_SECONDS if was_closed else _AFTER_LOSING_SECONDS
            self._giving_up = asyncio.get_running_loop().call_later(seconds, self.viewer.tell_all, "lost")

    def stop(self, number: int) -> None:
        """For the server's end. If that has lost its terminal, the sessions go on as they would in one."""
        if number == signal.SIGHUP:
            self.viewer.tell_all("lost")
            self._give_up(
                Ending(0, "The server has ended. If the session is still at work, enkiball --attach shows it.")
            )
        else:
            self.viewer.tell_all("signal", number=number)
            ending = Ending(1, "The app has not quit in time.")
            asyncio.get_running_loop().call_later(_SECONDS_TO_QUIT, self._give_up, ending)

    def _give_up(self, ending: Ending) -> None:
        self.viewer.ending = self.viewer.ending or ending
        self._woken.set()

    async def _take(self, socket: web.WebSocketResponse, envelope: Sequence[object]) -> None:
        match envelope:
            case ["stdin", str(keys)]:
                self.viewer.typed += keys.encode(errors="replace")
                self._woken.set()
            case ["resize", {"width": columns, "height": rows}]:
                self.viewer.resize(size_of(rows, columns))
            case ["image", {"name": str(name), "content": str(content)}]:
                base64.b64decode(content, validate=True)
                self.viewer.tell("image", name=name, content=content)
            case ["ping", data]:
                await socket.send_json(["pong", data])

    def _on_message(self, message: Message) -> None:
        if message["type"] == "open_url":
            self._urls.append(message["url"])

    async def _wait(self) -> None:
        """The loop watches copies of the descriptors, since the viewer may close its own meanwhile."""
        loop = asyncio.get_running_loop()
        viewer = self.viewer
        with contextlib.ExitStack() as stack:
            for source in viewer.sources:
                stack.callback(os.close, copy := os.dup(source))
                loop.add_reader(copy, self._woken.set)
                stack.callback(loop.remove_reader, copy)
                if source == viewer.screen and viewer.typed:
                    loop.add_writer(copy, self._woken.set)
                    stack.callback(loop.remove_writer, copy)
            await self._woken.wait()
        self._woken.clear()
