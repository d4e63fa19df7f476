"""Runs the agent's turns in a Textual worker, and turns their events into messages. It touches no widget."""

import asyncio
from dataclasses import dataclass

from textual.message import Message
from textual.widget import Widget

from enki_tui.agent.agent import Agent
from enki_tui.core.entries import TurnEnd
from enki_tui.core.events import Event, TextDelta, ThinkingDelta, ToolOutput

_BATCH_SECONDS = 1 / 15


@dataclass
class Heard(Message):
    events: list[Event]


@dataclass
class TurnOver(Message):
    completed: bool


class TurnWorker:
    def __init__(self, agent: Agent, owner: Widget) -> None:
        self._agent = agent
        self._owner = owner
        agent.listener = self._hear
        self._turn: asyncio.Task[TurnEnd] | None = None
        self._batch: list[Event] = []
        self._flush_timer: asyncio.TimerHandle | None = None

    @property
    def busy(self) -> bool:
        return self._turn is not None

    def start(self) -> None:
        if self._turn is None:
            # A task of its own, so that an interrupt cancels the turn and leaves the worker to report its end.
            self._turn = asyncio.create_task(self._agent.run(self._hear))
            self._owner.run_worker(self._watch(self._turn), name="turn", exit_on_error=False)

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
        self._flush()
        completed = not turn.cancelled() and not turn.exception() and turn.result().stop == "done"
        self._owner.post_message(TurnOver(completed))

    def _hear(self, event: Event) -> None:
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
