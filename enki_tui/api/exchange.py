"""One turn as a caller has it: what is asked, the operation that runs it, and what has come back."""

import asyncio
import inspect
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, cast

from pydantic import TypeAdapter

from enki_tui.api.arguments import check_text, check_text_or_none
from enki_tui.api.log import log_alert
from enki_tui.api.operation import Operation
from enki_tui.api.progress import Progress, StreamEvent
from enki_tui.api.results import ChatResult, RetryEvent
from enki_tui.core.entries import Reply
from enki_tui.core.errors import EnkiballError, ErrorKind
from enki_tui.core.events import Event
from enki_tui.core.feature import CallModel, CallTool, Feature
from enki_tui.core.ports import Request
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.extensions import structured_output
from enki_tui.runtime.prompt import Prompt

PathLike = str | os.PathLike[str]
Images = Iterable[PathLike] | None
Received = tuple[Event, StreamEvent | None]  # An event, and its short form if callbacks get one.


class TurnOptions(TypedDict, total=False):
    """The keyword arguments that every way to run a turn takes."""

    on_token: Callable[[str], object] | None
    on_tool_event: Callable[[str], object] | None
    on_thinking: Callable[[str], object] | None
    on_retry: Callable[[RetryEvent], object] | None
    system_context: str | None
    should_stop: Callable[[], bool] | None
    output: type[Any] | None
    until: str | None
    goal: str | None


@dataclass
class Lockstep(Feature):
    """Holds the turn until its caller has read what came before, so that one who stops has missed nothing."""

    operation: Operation[Any]

    async def _caught_up(self) -> None:
        await self.operation.on_callers_thread(lambda: None)

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        await self._caught_up()
        try:
            reply = await proceed(request)
            await self._caught_up()
        except asyncio.CancelledError:
            turn.shorten_partial_reply(self.operation.unread_deltas)
            raise
        return reply

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        await self._caught_up()
        return await proceed(context)


class TurnInput:
    """The user's side of a turn. Bad input is refused here, on the caller's thread."""

    def __init__(
        self,
        message: str,
        images: Images,
        context: str | None,
        output: type[Any] | None = None,
        until: str | None = None,
        goal: str | None = None,
    ) -> None:
        check_text(message=message)
        check_text_or_none(system_context=context, until=until, goal=goal)
        paths = [images] if isinstance(images, str | os.PathLike) else images or ()
        self._prompt = Prompt(message, context or "", map(Path, paths), until=until, goal=goal)
        self._structured_output = None
        if output is not None:
            adapter = TypeAdapter(output)
            self._structured_output = structured_output(adapter.json_schema(), adapter.validate_json)

    @property
    def structured(self) -> Any:
        return self._structured_output.value if self._structured_output else None

    async def run(self, controller: Controller, operation: Operation[Any]) -> None:
        await controller.run_prompt(self._prompt, self._features(operation))

    async def run_as_side_question(self, controller: Controller, operation: Operation[Any]) -> None:
        await controller.run_side_question(self._prompt, operation.on_event, self._features(operation))

    def _features(self, operation: Operation[Any]) -> list[Feature]:
        features: list[Feature] = [Lockstep(operation)]
        if self._structured_output:
            features.append(self._structured_output)
        return features


class Exchange:
    """Follows one turn or compaction for its caller: runs the callbacks, and collects the result."""

    def __init__(self, operation: Operation[Any], options: TurnOptions, given: TurnInput | None = None) -> None:
        self.operation = operation
        self.progress = Progress()
        self.on_every_tool: Callable[[str], object] | None = None
        self.logs_alerts = True
        self._options = options
        self._given = given

    def follow(self) -> Generator[Received | None, None, None]:
        with self.operation:
            for event in self.operation:
                received, answers = self._take(event)
                for coroutine in filter(inspect.iscoroutine, answers):
                    coroutine.close()
                    raise TypeError("An async callback needs an async call, such as achat.")
                yield received
                self.stop_if_asked()

    async def afollow(self, shape: Callable[[Received], Any], last: Callable[[ChatResult], Any]) -> AsyncGenerator[Any]:
        """What `shape` makes of each event and `last` of the result, unless that is None.

        One generator does it all: at a loop's end, nested ones would be closed in no order.
        """
        async with self.operation:
            async for event in self.operation:
                if (received := await self.atake(event)) and (item := shape(received)) is not None:
                    yield item
                self.stop_if_asked()
        if (item := last(self.result())) is not None:
            yield item

    def finish(self) -> ChatResult:
        for _ in self.follow():
            pass
        return self.result()

    async def afinish(self) -> ChatResult:
        async for _ in self.afollow(lambda received: None, lambda result: None):
            pass
        return self.result()

    def result(self) -> ChatResult:
        self.operation.job.result()
        if self.progress.end and (error := self.progress.end.error):
            raise EnkiballError(cast(ErrorKind, error.kind), error.message)
        result = self.progress.result()
        result.structured = self._given.structured if self._given else None
        return result

    async def atake(self, event: Event | None) -> Received | None:
        received, answers = self._take(event)
        for answer in answers:
            await answer
        return received

    def _take(self, event: Event | None) -> tuple[Received | None, list[Awaitable[object]]]:
        """Also gives what async callbacks returned."""
        if event is None:
            return None, []
        if self.logs_alerts:
            log_alert(event)
        if not (short := self.progress.take(event)):
            return (event, None), []
        name = "on_tool_event" if short["type"] == "tool" else f"on_{short['type']}"
        callbacks: list[Any] = [self.on_every_tool if short["type"] == "tool" else None, self._options.get(name)]
        answers = [callback(short["data"]) for callback in callbacks if callback]
        return (event, short), [answer for answer in answers if inspect.isawaitable(answer)]

    def stop_if_asked(self) -> None:
        should_stop = self._options.get("should_stop")
        if should_stop and not self.operation.job.is_stopping and should_stop():
            self.operation.job.stop()


def stopped_when_dropped(stream: AsyncGenerator[Any], stop: Callable[[], object]) -> AsyncGenerator[Any]:
    """After a `break`, asyncio closes a generator only later: too late for a call that follows at once."""
    weakref.finalize(stream, stop)
    return stream
