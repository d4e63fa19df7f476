"""One turn as a caller has it: what is asked, the operation that runs it, and what has come back."""

import asyncio
import inspect
import os
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, cast

from enki_tui.agent.agent import Agent
from enki_tui.agent.attachments import Attachments
from enki_tui.agent.beside import ask_beside
from enki_tui.api.arguments import check_text, check_text_or_none
from enki_tui.api.driver import log_alert
from enki_tui.api.operation import Operation
from enki_tui.api.progress import Progress, StreamEvent
from enki_tui.api.results import ChatResult, RetryEvent
from enki_tui.core.entries import Reply
from enki_tui.core.errors import EnkiballError, ErrorKind
from enki_tui.core.events import Event
from enki_tui.core.feature import CallModel, CallTool, Feature
from enki_tui.core.inbox import check_prompt
from enki_tui.core.ports import Request
from enki_tui.core.text import well_formed
from enki_tui.core.tool import CallContext, Outcome
from enki_tui.core.turn import Turn

PathLike = str | os.PathLike[str]
Images = Iterable[PathLike] | None
Heard = tuple[Event, StreamEvent | None]


class TurnOptions(TypedDict, total=False):
    on_token: Callable[[str], object] | None
    on_tool_event: Callable[[str], object] | None
    on_thinking: Callable[[str], object] | None
    on_retry: Callable[[RetryEvent], object] | None
    system_context: str | None
    should_stop: Callable[[], bool] | None
    output: type[Any] | None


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


class Ask:
    """The user's side of a turn. Bad input is refused here, on the caller's thread."""

    def __init__(self, message: str, images: Images, context: str | None, output: type[Any] | None = None) -> None:
        check_text(message=message)
        check_text_or_none(system_context=context)
        check_prompt(message, context or "")
        self._text, self._context = well_formed(message), context or ""
        self.attachments = Attachments()
        for path in [images] if isinstance(images, str | os.PathLike) else images or ():
            self.attachments.add_file(Path(path))
        self._structured = [] if output is None else [_structured_output(output)]

    @property
    def structured(self) -> Any:
        return self._structured[0].value if self._structured else None

    async def in_conversation(self, agent: Agent, operation: Operation[Any]) -> None:
        agent.attachments += self.attachments
        agent.send(self._text, self._context)
        try:
            await agent.run(operation.hear, [Lockstep(operation), *self._structured])
        finally:
            agent.inbox.clear()  # A turn that ended before its first step must leave nothing to the next.

    async def beside(self, agent: Agent, operation: Operation[Any]) -> None:
        images, outer = self.attachments.take(agent.session.blobs), [Lockstep(operation), *self._structured]
        await ask_beside(agent, self._text, operation.hear, context=self._context, images=images, outer=outer)


def _structured_output(kind: type[Any]) -> Any:
    from pydantic import TypeAdapter

    from enki_tui.features.structured_output import StructuredOutput  # Its validator is slow to import.

    adapter = TypeAdapter(kind)
    return StructuredOutput(adapter.json_schema(), adapter.validate_json)


class Exchange:
    def __init__(self, operation: Operation[Any], options: TurnOptions, ask: Ask | None = None) -> None:
        self.operation, self.progress = operation, Progress()
        self.on_every_tool: Callable[[str], object] | None = None
        self.logs_alerts = True
        self._options, self._ask = options, ask

    def follow(self) -> Generator[Heard | None, None, None]:
        with self.operation:
            for event in self.operation:
                heard, answers = self._take(event)
                for coroutine in filter(inspect.iscoroutine, answers):
                    coroutine.close()
                    raise TypeError("An async callback needs an async call, such as achat.")
                yield heard
                self.stop_if_asked()

    async def afollow(self, shape: Callable[[Heard], Any], last: Callable[[ChatResult], Any]) -> AsyncGenerator[Any]:
        """What `shape` makes of each event and `last` of the result, unless that is None.

        One generator does it all: at a loop's end, nested ones would be closed in no order.
        """
        async with self.operation:
            async for event in self.operation:
                if (heard := await self.atake(event)) and (item := shape(heard)) is not None:
                    yield item
                self.stop_if_asked()
        if (item := last(self.result())) is not None:
            yield item

    def finish(self) -> ChatResult:
        for _ in self.follow():
            pass
        return self.result()

    async def afinish(self) -> ChatResult:
        async for _ in self.afollow(lambda heard: None, lambda result: None):
            pass
        return self.result()

    def result(self) -> ChatResult:
        self.operation.result()
        if self.progress.end and (error := self.progress.end.error):
            raise EnkiballError(cast(ErrorKind, error.kind), error.message)
        result = self.progress.result()
        result.structured = self._ask.structured if self._ask else None
        return result

    async def atake(self, event: Event | None) -> Heard | None:
        heard, answers = self._take(event)
        for answer in answers:
            await answer
        return heard

    def _take(self, event: Event | None) -> tuple[Heard | None, list[Awaitable[object]]]:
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
        if should_stop and not self.operation.stopping and should_stop():
            self.operation.stop()


def stopped_when_dropped(stream: AsyncGenerator[Any], stop: Callable[[], object]) -> AsyncGenerator[Any]:
    """After a `break`, asyncio closes a generator only later: too late for a call that follows at once."""
    weakref.finalize(stream, stop)
    return stream
