"""Lets one operation at a time at an agent, from whichever threads and loops they come."""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast

from enki_tui.agent.agent import Agent
from enki_tui.api.engine import Engine
from enki_tui.api.operation import Operation
from enki_tui.core.events import Alert, Event

Result = TypeVar("Result")
log = logging.getLogger("enkiball")


class Driver:
    def __init__(self, agent: Agent, engine: Engine) -> None:
        self.agent, self.engine = agent, engine
        self._line: list[Operation[Any]] = []
        self._lock = threading.RLock()
        self._rested = False

    @property
    def pending(self) -> list[Operation[Any]]:
        with self._lock:
            self._line = [operation for operation in self._line if not operation.ended.done()]
            return self._line.copy()

    def admit(self, operation: Operation[Any], *, in_line: bool = False) -> None:
        """Work that is being stopped is waited for. With `in_line`, so is all other."""
        with self._lock:
            pending = self.pending
            if operation in pending or operation.stopping:
                return
            if not in_line and (
                any(not other.stopping or other.waits_for_this_thread for other in pending)
                if pending
                else self.agent.busy
            ):
                raise RuntimeError("This Enkiball is busy with another operation. Wait for that, or interrupt it.")
            operation.earlier = [other.ended for other in pending]
            self._line.append(operation)

    def operation(
        self, work: Callable[[Operation[Any]], Awaitable[Result]], *, interruptible: bool = True
    ) -> Operation[Result]:
        async def heard(operation: Operation[Any]) -> Result:
            await self._wake()
            listener, self.agent.listener = self.agent.listener, operation.hear
            try:
                return await work(operation)
            finally:
                self.agent.listener = listener

        return Operation(self.engine, heard, self.admit, interruptible=interruptible)

    def do(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """A change that runs to its end once it has begun."""
        with self.operation(lambda _: work(), interruptible=False) as operation:
            for event in operation:
                log_alert(event)
        return cast(Result, operation.result())

    def aside(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """For what is safe while a turn runs."""

        async def awake() -> Result:
            was_rested = self._rested
            await self._wake()
            try:
                return await work()
            finally:
                if was_rested and not self.pending:
                    self._let_go()

        return self.engine.run(awake)

    def settled(self) -> Agent:
        """The agent, once a turn that was just left or interrupted is in its log."""
        if not self.engine.is_here:
            concurrent.futures.wait([o.ended for o in self.pending if o.stopping and not o.waits_for_this_thread])
        return self.agent

    def rest(self) -> concurrent.futures.Future[None]:
        async def work() -> None:
            for operation in pending:
                await asyncio.wrap_future(operation.ended)
            await self.agent.rest()
            self._let_go()

        self.engine.refuse_a_fork()
        for operation in (pending := self.pending):
            operation.stop()
        return asyncio.run_coroutine_threadsafe(work(), self.engine.loop)

    def rest_and_wait(self) -> None:
        """From inside a turn of its own, or on the engine's loop, it can only begin."""
        resting = self.rest()
        if not (self.engine.is_here or any(operation.waits_for_this_thread for operation in self.pending)):
            resting.result()

    def _let_go(self) -> None:
        self._rested = self.agent.is_saved
        self.agent.session.close()

    async def _wake(self) -> None:
        """Another process may have gone on with the session while this one held no lock on it."""
        agent = self.agent
        if self._rested and agent.session.started:
            agent.session.close()  # A command of the embedded app may have written to it since.
            await agent.switch_session(agent.sessions.resume(agent.session.id))
        self._rested = False


def log_alert(event: Event | None) -> None:
    if isinstance(event, Alert):
        log.warning("%s", event.text)
