"""Many sessions in one process, each with a controller, a folder and MCP servers of its own."""

import asyncio
import weakref
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from enki_tui.runtime.controller import Controller
from enki_tui.sessions.repository import new_id

Result = TypeVar("Result")
Held = TypeVar("Held")  # What a front end keeps for a session: its controller, or an object around that.


class SessionManager(Generic[Held]):
    """Opens each session once, however many ask for it. Use it from one event loop, which need not be the sessions'.

    A `build` function reads settings and logs, so it is run on a thread.
    """

    def __init__(
        self,
        controller_of: Callable[[Held], Controller],
        on_release: Callable[[Held], object] = lambda held: None,
        *,
        closes: bool = False,
    ) -> None:
        """`on_release` is called before a session's work is stopped. With `closes`, nobody can use it afterwards."""
        self._closes = closes
        self.is_closed = False
        self._controller_of = controller_of
        self._on_release = on_release
        self._sessions: dict[str, Held] = {}
        self._changing: weakref.WeakValueDictionary[str, asyncio.Lock] = weakref.WeakValueDictionary()

    def find(self, session_id: str) -> Held | None:
        """If it is open."""
        return self._sessions.get(session_id)

    async def add(self, build: Callable[[], Held]) -> str:
        """Open a new session, and return its id."""

        async def add() -> str:
            held = await asyncio.to_thread(build)
            session_id = self._controller_of(held).session.id
            self._sessions[session_id] = held
            return session_id

        return await self._change(new_id(), add)

    async def get(self, session_id: str, build: Callable[[], Held]) -> Held:
        """`build` is used only if the session is not open yet."""

        async def load() -> Held:
            if session_id not in self._sessions:
                self._sessions[session_id] = await asyncio.to_thread(build)
            return self._sessions[session_id]

        if session_id in self._sessions and session_id not in self._changing:
            return self._sessions[session_id]
        return await self._change(session_id, load)

    async def release(self, session_id: str) -> None:
        """Stop the session's work, and free its memory, its processes and its lock."""

        async def unload() -> None:
            if session_id in self._sessions:
                held = self._sessions.pop(session_id)
                self._on_release(held)
                controller = self._controller_of(held)
                await (controller.close() if self._closes else asyncio.wrap_future(controller.suspend()))

        await self._change(session_id, unload)

    async def close(self) -> None:
        self.is_closed = True
        await asyncio.gather(*map(self.release, {*self._sessions, *self._changing}))
        await asyncio.gather(*map(self.release, list(self._sessions)))  # Those that were being built.

    async def _change(self, session_id: str, change: Callable[[], Awaitable[Result]]) -> Result:
        """One at a time, and to its end even if the caller has gone, or the log would stay locked."""

        async def locked() -> Result:
            async with lock:
                return await change()

        lock = self._changing.setdefault(session_id, asyncio.Lock())
        return await asyncio.shield(locked())
