"""A command that the model waits for, and that the user can send to the background."""

import asyncio
from dataclasses import replace

from enki_tui.core.events import Emit, Event, ToolOutput
from enki_tui.core.feature import CallTool
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.features.tasks.task import Task
from enki_tui.sandbox.clock import STARTED_CLOCKS, Clock

_BACKGROUND_SECONDS = 86_400


class ForegroundCommand:
    def __init__(self, context: CallContext, proceed: CallTool) -> None:
        self._listener = context.turn.listener
        self._trace = context.trace
        self._clocks: list[Clock] = []
        self._released = asyncio.get_running_loop().create_future()

        async def run() -> Outcome:
            STARTED_CLOCKS.set(self._clocks)
            turn = replace(context.turn, listener=lambda event: self._listener(event))
            return await proceed(context.with_turn(turn))

        self._running = asyncio.create_task(run())

    def release(self) -> None:
        if self._clocks and not self._released.done():  # Until it has a clock, it has not started.
            self._released.set_result(None)

    async def outcome(self) -> Outcome | None:
        """None if it was released first."""
        try:
            await asyncio.wait([self._running, self._released], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            self._running.cancel()
            await self._running  # Awaiting it passes a second interrupt on to its clean-up.
            raise
        return self._running.result() if self._running.done() else None

    async def go_on_as(self, task: Task, publish: Emit) -> Outcome:
        def on_event(event: Event) -> None:
            if isinstance(event, ToolOutput):
                task.add_output(event.text)
            else:
                publish(event)

        self._listener = on_event
        for clock in self._clocks:
            clock.release(_BACKGROUND_SECONDS)
        task.state = "running"
        self._trace.free_slot()
        return await self._running
