"""Runs the embedding program's blocking code, and /debug, on threads, so that the app stays alive meanwhile."""

import asyncio
import contextlib
import io
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console
from rich.text import Text

from enki_tui.api.custom_commands import CommandContext
from enki_tui.api.engine import DaemonThreads, Engine
from enki_tui.api.host import Host
from enki_tui.commands.debug import run_cell
from enki_tui.core.errors import failure_of
from enki_tui.core.views import Printed, Quit, View
from enki_tui.runtime.controller import Controller
from enki_tui.tui.screens.chat import ChatScreen

if TYPE_CHECKING:
    from enki_tui.api.enkiball import Enkiball

Result = TypeVar("Result")


class Hosted:
    """Calls the callbacks of a `Host` for the app."""

    def __init__(self, controller: Controller, host: Host, chat: ChatScreen, redraw: Callable[[], None]) -> None:
        self._controller = controller
        self._host = host
        self._chat = chat
        self._redraw = redraw
        self._session_id = controller.session.id
        self._in_order = asyncio.Lock()

    def turn_lock(self) -> AbstractAsyncContextManager[None]:
        return contextlib.nullcontext() if self._host.turn_lock is None else _holding(self._host.turn_lock)

    async def transformed(self, typed: str) -> tuple[str, str]:
        async with self._in_order:
            return await _on_a_thread(partial(self._host.transformed, typed, self._controller))

    async def context_for_btw(self) -> str:
        return await _on_a_thread(self._host.context_for_btw)

    async def report_session_change(self) -> None:
        if self._session_id == self._controller.session.id:
            return
        self._session_id = self._controller.session.id
        if self._host.on_session_change:
            await _on_a_thread(partial(self._host.on_session_change, self._session_id))

    async def custom_command(self, line: str) -> View:
        def run(enkiball: "Enkiball", console: Console) -> bool:
            return self._host.commands.run(line, CommandContext(enkiball, console, enkiball.session_store, None))

        return await self._with_its_output(run)

    async def debug(self, source: str) -> View:
        def run(enkiball: "Enkiball", console: Console) -> bool:
            self._host.debug_scope.setdefault("agent", enkiball)
            print(run_cell(source, self._host.debug_scope), file=console.file)
            return True

        return await self._with_its_output(run)

    async def _with_its_output(self, run: Callable[["Enkiball", Console], bool]) -> View:
        """`run` returns False to quit."""
        from enki_tui.api.enkiball import enkiball_around

        if self._host.enkiball is None:
            self._host.enkiball = enkiball_around(self._controller, Engine(asyncio.get_running_loop()))
        session = self._controller.session
        output = io.StringIO()
        width = max(self._chat.transcript.scrollable_content_region.width, 20)
        console = Console(file=output, force_terminal=True, color_system="truecolor", width=width, highlight=False)
        async with self._in_order:  # There is one stdout.
            before = (session.log, session.log.last_id)
            try:
                with _printing_to(output):
                    goes_on = await _on_a_thread(partial(run, self._host.enkiball, console))
            except Exception as error:
                goes_on = True
                console.print(Text(failure_of(error).message, "red"))
        if before != (session.log, session.log.last_id) and not self._controller.status().busy:
            self._redraw()
        return Printed(output.getvalue()) if goes_on else Quit()


@contextlib.contextmanager
def _printing_to(output: io.StringIO) -> Iterator[None]:
    streams = (sys.stdout, sys.stderr)
    sys.stdout = sys.stderr = output
    try:
        yield
    finally:
        if sys.stdout is output:  # Otherwise the app has ended meanwhile, and has put the real ones back.
            sys.stdout, sys.stderr = streams


async def _on_a_thread(job: Callable[[], Result]) -> Result:
    """One that cannot keep the process from ending."""
    return await asyncio.wrap_future(DaemonThreads().submit(job))


@contextlib.asynccontextmanager
async def _holding(lock: AbstractContextManager[Any]) -> AsyncIterator[None]:
    """One thread takes the lock and gives it back, as an RLock demands."""
    loop = asyncio.get_running_loop()
    held = asyncio.Event()
    done = threading.Event()

    def hold() -> None:
        with lock:
            loop.call_soon_threadsafe(held.set)
            done.wait()

    holder = asyncio.ensure_future(_on_a_thread(hold))
    waiter = asyncio.ensure_future(held.wait())
    try:
        await asyncio.wait([holder, waiter], return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()  # Taking it has failed.
        yield
    finally:
        done.set()
        waiter.cancel()
