"""Runs the agent's turns in a Textual worker, and turns their events into messages. It touches no widget."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from dataclasses import dataclass

from textual.message import Message
from textual.widget import Widget

from enki_tui.core.entries import TurnEnd
from enki_tui.core.errors import failure_of
from enki_tui.core.events import Emit, Event, TextDelta, ThinkingDelta, ToolOutput

Run = Callable[[Emit], Awaitable[TurnEnd]]
_BATCH_SECONDS = 1 / 12
# How to interrupt the turn that the running code belongs to.
INTERRUPT: ContextVar[Callable[[], None]] = ContextVar("interrupt")


@dataclass
class Heard(Message):
    events: list[Event]


@dataclass
class TurnOver(Message):
    completed: bool
    interrupted: bool


class TurnWorker:
    def __init__(self, run: Run, owner: Widget) -> None:
        self._run = run
        self._owner = owner
        self._turn: asyncio.Task[TurnEnd] | None = None
        self._batch: list[Event] = []
        self._flush_timer: asyncio.TimerHandle | None = None

    @property
    def busy(self) -> bool:
        return self._turn is not None

    def start(self) -> None:
        if self._turn is None:
            # A task of its own, so that an interrupt cancels the turn and leaves the worker to report its end.
            self._turn = asyncio.create_task(self._take_turn())
            self._owner.run_worker(self._watch(self._turn), name="turn", exit_on_error=False)

    async def _take_turn(self) -> TurnEnd:
        INTERRUPT.set(self.interrupt)
        return await self._run(self.hear)

    def interrupt(self) -> None:
        if self._turn:
            self._turn.cancel()

    async def stop(self) -> None:
        if turn := self._turn:
            turn.cancel()
            await asyncio.wait([turn])

    async def _watch(self, turn: asyncio.Task[TurnEnd]) -> None:
        await asyncio.wait([turn])
        self._turn = None
        if isinstance(error := None if turn.cancelled() else turn.exception(), Exception):
            self._batch.append(TurnEnd("error", failure_of(error)))
        self._flush()
        completed = not turn.cancelled() and not error and turn.result().stop == "done"
        self._owner.post_message(TurnOver(completed, turn.cancelled()))

    def hear(self, event: Event) -> None:
        self._batch.append(event)
        if not isinstance(event, TextDelta | ThinkingDelta | ToolOutput):
            self._flush()
        elif self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(_BATCH_SECONDS, self._flush)

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        batch, self._batch, self._flush_timer = self._batch, [], None
        if batch:
            self._owner.post_message(Heard(batch))
