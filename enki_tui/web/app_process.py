"""One tab's process of the app."""

import asyncio
import contextlib
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Sequence

from aiohttp.web import WebSocketResponse
from textual_serve.app_service import AppService
from textual_serve.download_manager import DownloadManager

_SECONDS_TO_QUIT = 15


class AppProcess(AppService):
    """The app of one browser tab, in a process of its own."""

    def __init__(self, arguments: Sequence[str], socket: WebSocketResponse) -> None:
        super().__init__(
            "", write_bytes=self._send, write_str=self._send, close=self._keep_open, download_manager=DownloadManager()
        )
        self._arguments = arguments
        self._socket = socket

    async def _open_app_process(self, width: int = 80, height: int = 24) -> Process:
        """Unlike textual-serve's, with no shell, and with stderr kept for the visitor."""
        process = self._process = await asyncio.create_subprocess_exec(
            # Without -P, modules would be imported from the current folder, where the sandbox can write.
            *(sys.executable, "-P", "-m", "enki_tui", *self._arguments),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            env=self._build_environment(width, height),
            start_new_session=True,  # Ctrl+C is for the server, which ends the app in good order.
        )
        assert process.stderr
        self.stderr = asyncio.create_task(process.stderr.read())
        self._stdin = process.stdin
        process.stderr = asyncio.StreamReader()
        return process

    async def _send(self, data: bytes | str) -> None:
        with contextlib.suppress(ConnectionError):  # The app would block on its output if nobody read on.
            await (self._socket.send_str(data) if isinstance(data, str) else self._socket.send_bytes(data))

    async def _keep_open(self) -> None:
        """The app's last words come after it has left the screen."""

    async def end(self) -> str:
        """Returns its last words: how to resume the session, or why it failed."""
        assert self._process
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_SECONDS_TO_QUIT):
                await self.send_meta({"type": "quit"})
                await self._process.wait()
        if (status := self._process.returncode) is None:
            self._process.kill()
            return "The app did not quit, so it was killed."
        words = (await self.stderr).decode(errors="replace").strip()
        return words or (f"The app ended with status {status}." if status else "")
