"""Lets a program's threads and event loops use a controller, which lives on the engine's loop."""

import concurrent.futures
import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

from enki_tui.api.arguments import check_keywords
from enki_tui.api.engine import Engine
from enki_tui.api.exchange import Exchange, Images, TurnInput, TurnOptions
from enki_tui.api.log import log_alert
from enki_tui.api.operation import Operation, call_back
from enki_tui.api.progress import Progress, describe_call
from enki_tui.core.errors import Halt, failure_of
from enki_tui.core.events import Event
from enki_tui.core.feature import CallTool, Feature, RunTurn
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.jobs import CURRENT_JOB, Job
from enki_tui.runtime.session_actions import SessionActions

Result = TypeVar("Result")


@dataclass(frozen=True)
class LatestTurn:
    """What `Enkiball.capture` and `Enkiball.interrupted` report on."""

    job: Job[Any]
    progress: Progress


class Client:
    """Shared by an `Enkiball` and the front ends around it. Any thread may use it."""

    def __init__(self, controller: Controller, engine: Engine) -> None:
        self.controller = controller
        self.engine = engine
        self.on_tool_event: Callable[[str], object] | None = None
        self.latest: LatestTurn | None = None
        self.background = _one_thread()

    def operation(
        self, work: Callable[[Operation[Any]], Awaitable[Result]], *, interruptible: bool = True
    ) -> Operation[Result]:
        """It starts when it is entered."""
        return Operation(self.engine, self.controller, work, interruptible=interruptible)

    def turn(self, message: str, images: Images, options: TurnOptions, *, side_question: bool = False) -> Exchange:
        """It starts when it is followed. Bad input is refused at once."""
        check_keywords(options, TurnOptions)
        if inspect.iscoroutinefunction(options.get("should_stop")):
            raise TypeError("should_stop must be a plain function.")
        until = options.get("until")
        goal = options.get("goal")
        if side_question and (until or goal):
            raise TypeError("A question on the side can have no until or goal.")
        given = TurnInput(message, images, options.get("system_context"), options.get("output"), until, goal)
        run = given.run_as_side_question if side_question else given.run
        return self.exchange(partial(run, self.controller), options, given)

    def exchange(
        self, work: Callable[[Operation[Any]], Awaitable[object]], options: TurnOptions, given: TurnInput | None = None
    ) -> Exchange:
        async def as_the_latest(operation: Operation[Any]) -> object:
            self.latest = LatestTurn(operation.job, exchange.progress)
            return await work(operation)

        exchange = Exchange(self.operation(as_the_latest), options, given)
        exchange.on_every_tool = self.on_tool_event
        return exchange

    def change(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Run a change to the conversation, which cannot be interrupted once it has begun."""
        with self.operation(lambda _: work(), interruptible=False) as operation:
            for event in operation:
                log_alert(event)
        return cast(Result, operation.job.result())

    def run_without_queueing(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """For work that is safe while a turn runs."""
        session = self.controller.session

        async def reopened() -> Result:
            was_released = session.is_released
            await session.reopen()
            try:
                return await work()
            finally:
                if was_released and not self.controller.queue.pending:
                    session.release()

        return self.engine.run(reopened)

    def settled_session(self) -> SessionActions:
        """The session, once a turn that was just interrupted is in its log."""
        if not self.engine.is_here:
            stopping = (job for job in self.controller.queue.pending if job.is_stopping)
            concurrent.futures.wait([job.ended for job in stopping if not job.waits_for_this_thread])
        return self.controller.session

    def cancel_background(self) -> None:
        """Cancel the futures of the background turns that have not begun."""
        self.background.shutdown(wait=False, cancel_futures=True)
        self.background = _one_thread()

    def suspend(self) -> None:
        """Waits for the end, except inside one of the session's own turns or on the engine's loop."""
        self.engine.refuse_a_fork()
        suspending = self.controller.suspend()
        if not (self.engine.is_here or any(job.waits_for_this_thread for job in self.controller.queue.pending)):
            suspending.result()


def _one_thread() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(1, "enkiball-background")


class ReportToProgram(Feature):
    """Wraps the turns of an embedded app, so that the program's `capture` and `on_tool_event` cover them too."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._progress = Progress()

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        self._progress = Progress()
        if job := CURRENT_JOB.get():
            self._client.latest = LatestTurn(job, self._progress)
        await proceed()

    def observe(self, event: Event) -> None:
        self._progress.take(event)

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        if on_tool_event := self._client.on_tool_event:
            try:
                await call_back(partial(on_tool_event, describe_call(context.call)))
            except Exception as error:  # It ends the turn, as it would under `chat`.
                return Outcome("Interrupted before it began.", "interrupted", halt=Halt("error", failure_of(error)))
        return await proceed(context)
