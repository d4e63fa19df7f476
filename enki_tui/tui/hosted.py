"""Runs the embedding program's blocking code, and /debug, on threads, so that the app stays alive meanwhile."""

import asyncio
import contextlib
import io
import sys
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from rich.console import Console
from rich.text import Text

from enki_tui.api.engine import DaemonThreads, Engine
from enki_tui.commands.custom import CommandContext
from enki_tui.commands.debug import run_cell
from enki_tui.core.entries import TurnEnd
from enki_tui.core.errors import failure_of
from enki_tui.core.events import Emit
from enki_tui.core.views import Printed, Quit, View
from enki_tui.tui.worker import Run

if TYPE_CHECKING:
    from enki_tui.api.enkiball import Enkiball
    from enki_tui.tui.conductor import Conductor

Result = TypeVar("Result")


class Hosted:
    def __init__(self, conductor: "Conductor") -> None:
        self._conductor, self._host, self._agent = conductor, conductor.host, conductor.agent
        self._session_id = self._agent.session.id
        self._in_order = asyncio.Lock()

    async def take_turn(self, listener: Emit) -> TurnEnd:
        async with contextlib.nullcontext() if self._host.turn_lock is None else _holding(self._host.turn_lock):
            return await (self._host.run_turn or self._agent.run)(listener)

    async def send_transformed(self, typed: str) -> None:
        try:
            async with self._in_order:
                text, context = await _on_a_thread(partial(self._host.transformed, typed, self._agent))
        except Exception:
            self._conductor.prompt.restore([typed])
            raise
        self._conductor.turns.send(typed, text, context)

    async def question_beside(self, question: str) -> Run:
        from enki_tui.agent.beside import ask_beside

        return partial(ask_beside, self._agent, question, context=await _on_a_thread(self._host.context_for_btw))

    async def tell_of_session(self) -> None:
        before, self._session_id = self._session_id, self._agent.session.id
        if before != self._session_id and self._host.on_session_change:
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
        from enki_tui.api.enkiball import Enkiball

        host, agent, output = self._host, self._agent, io.StringIO()
        enkiball = host.enkiball = host.enkiball or Enkiball._around(agent, Engine(asyncio.get_running_loop()))
        width = max(self._conductor.transcript.scrollable_content_region.width, 20)
        console = Console(file=output, force_terminal=True, color_system="truecolor", width=width, highlight=False)
        async with self._in_order:  # There is one stdout.
            before = agent.session, agent.session.last_id
            try:
                with _printing_to(output):
                    goes_on = await _on_a_thread(partial(run, enkiball, console))
            except Exception as error:
                goes_on = True
                console.print(Text(failure_of(error).message, "red"))
        if not agent.busy and before != (agent.session, agent.session.last_id):
            self._conductor.draw_session()
        return Printed(output.getvalue()) if goes_on else Quit()


@contextlib.contextmanager
def _printing_to(output: io.StringIO) -> Iterator[None]:
    streams, sys.stdout, sys.stderr = (sys.stdout, sys.stderr), output, output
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
    loop, held, done = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def hold() -> None:
        with lock:
            loop.call_soon_threadsafe(held.set)
            done.wait()

    holder, waiter = asyncio.ensure_future(_on_a_thread(hold)), asyncio.ensure_future(held.wait())
    try:
        await asyncio.wait([holder, waiter], return_when=asyncio.FIRST_COMPLETED)
        if holder.done():
            holder.result()  # Taking it has failed.
        yield
    finally:
        done.set()
        waiter.cancel()
