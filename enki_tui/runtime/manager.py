"""Many sessions in one process, each with a controller, a folder and MCP servers of its own."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from typing import TypeVar

from enki_tui.runtime.controller import Controller
from enki_tui.sessions.repository import new_id

Result = TypeVar("Result")
Build = Callable[[], Controller]  # It reads settings and logs, so it is run on a thread.


class SessionManager:
    """Use it from one event loop, which need not be the controllers' own."""

    def __init__(self, on_release: Callable[[Controller], object] = lambda controller: None) -> None:
        """`on_release` is called as a controller is dropped, before its work is stopped."""
        self.is_closed = False
        self._on_release = on_release
        self._controllers: dict[str, Controller] = {}
        self._changing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    async def add(self, build: Build) -> Controller:
        """Open a new session."""

        async def add() -> Controller:
            controller = await asyncio.to_thread(build)
            self._controllers[controller.session.id] = controller
            return controller

        return await self._change(new_id(), add)

    async def get(self, session_id: str, build: Build) -> Controller:
        """The session's controller. `build` is used only if it is not open yet."""

        async def load() -> Controller:
            if session_id not in self._controllers:
                self._controllers[session_id] = await asyncio.to_thread(build)
            return self._controllers[session_id]

        if session_id in self._controllers and session_id not in self._changing:
            return self._controllers[session_id]
        return await self._change(session_id, load)

    async def release(self, session_id: str) -> None:
        """Stop the session's work, and free its memory, its processes and its lock."""

        async def unload() -> None:
            if controller := self._controllers.pop(session_id, None):
                self._on_release(controller)
                await asyncio.wrap_future(controller.suspend())

        await self._change(session_id, unload)

    async def close(self) -> None:
        self.is_closed = True
        await asyncio.gather(*map(self.release, {*self._controllers, *self._changing}))
        await asyncio.gather(*map(self.release, list(self._controllers)))  # Those that were being built.

    async def _change(self, session_id: str, change: Callable[[], Awaitable[Result]]) -> Result:
        """One at a time, and to its end even if the caller has gone, or the log would stay locked."""

        async def locked() -> Result:
            async with lock:
                return await change()

        lock = self._changing.setdefault(session_id, asyncio.Lock())
        return await asyncio.shield(locked())
