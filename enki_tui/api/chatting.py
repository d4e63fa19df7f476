"""The ways to run a turn: blocking, streaming, async, and in the background."""

import concurrent.futures
import contextlib
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from functools import partial
from typing import Any, Unpack

from enki_tui.agent.agent import Agent
from enki_tui.api.arguments import check_keywords, check_text_or_none
from enki_tui.api.driver import Driver
from enki_tui.api.exchange import Ask, Exchange, Heard, Images, Lockstep, TurnOptions, stopped_when_dropped
from enki_tui.api.operation import Operation
from enki_tui.api.progress import StreamEvent
from enki_tui.api.results import ChatResult, LiveSnapshot, RetryEvent
from enki_tui.core.events import Event, TextDelta
from enki_tui.features.compaction import Compaction
from enki_tui.features.compaction.summary import summary_prompt

DEFAULT_COMPACT_PROMPT = summary_prompt()


class Chatting:
    def __init__(self, driver: Driver, on_tool_event: Callable[[str], object] | None) -> None:
        self.on_tool_event = on_tool_event
        self._driver = driver
        self._latest: Exchange | None = None
        self._background = _one_thread()
        self._futures: set[concurrent.futures.Future[ChatResult]] = set()

    def chat(
        self,
        message: str,
        images: Images = None,
        on_token: Callable[[str], object] | None = None,
        on_tool_event: Callable[[str], object] | None = None,
        on_thinking: Callable[[str], object] | None = None,
        on_retry: Callable[[RetryEvent], object] | None = None,
        system_context: str | None = None,
        should_stop: Callable[[], bool] | None = None,
        *,
        output: type[Any] | None = None,
    ) -> ChatResult:
        """Run one turn. With `output`, such as a pydantic model, the result's `structured` is an instance of it."""
        options = TurnOptions(
            on_token=on_token,
            on_tool_event=on_tool_event,
            on_thinking=on_thinking,
            on_retry=on_retry,
            system_context=system_context,
            should_stop=should_stop,
            output=output,
        )
        return self._turn(message, images, options).finish()

    async def achat(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> ChatResult:
        return await self._turn(message, images, options).afinish()

    def btw(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> ChatResult:
        """Like `chat`, but the history keeps neither the question nor the answer."""
        return self._turn(message, images, options, beside=True).finish()

    async def abtw(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> ChatResult:
        return await self._turn(message, images, options, beside=True).afinish()

    def stream(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> Generator[str, None, ChatResult]:
        """Yield the text as it comes, and return the result. Leaving early interrupts the turn."""
        return _stream(self._turn(message, images, options), _token)

    def events(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> Generator[Event, None, ChatResult]:
        """Like `stream`, with every event of the turn as a typed object."""
        return _stream(self._turn(message, images, options), lambda heard: heard[0])

    def astream(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> AsyncGenerator[str]:
        return _astream(self._turn(message, images, options), _token, lambda result: None)

    def astream_events(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> AsyncGenerator[StreamEvent]:
        exchange = self._turn(message, images, options)
        return _astream(exchange, lambda heard: heard[1], lambda result: {"type": "done", "data": result})

    def aevents(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> AsyncGenerator[Event | ChatResult]:
        """The events of `events`, and then the result."""
        return _astream(self._turn(message, images, options), lambda heard: heard[0], lambda result: result)

    def chat_in_background(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> concurrent.futures.Future[ChatResult]:
        """Run the turn on another thread, after any that is running or waiting."""
        exchange = self._turn(message, images, options)
        self._driver.admit(exchange.operation, in_line=True)
        if len(self._driver.pending) == 1:
            self._latest = exchange
        self._futures.add(future := self._background.submit(exchange.finish))
        future.add_done_callback(lambda _: exchange.operation.stop())
        future.add_done_callback(self._futures.discard)
        return future

    def compact(
        self,
        prompt: str | None = None,
        on_token: Callable[[str], object] | None = None,
        on_retry: Callable[[RetryEvent], object] | None = None,
    ) -> str:
        """Summarise the conversation, with `prompt` as the focus. Empty if there is none, or after an interrupt."""
        (exchange := self._compaction(prompt, TurnOptions(on_token=on_token, on_retry=on_retry))).finish()
        return exchange.operation.result() or ""

    async def acompact(
        self,
        prompt: str | None = None,
        on_token: Callable[[str], object] | None = None,
        on_retry: Callable[[RetryEvent], object] | None = None,
    ) -> str:
        await (exchange := self._compaction(prompt, TurnOptions(on_token=on_token, on_retry=on_retry))).afinish()
        return exchange.operation.result() or ""

    def capture(self) -> LiveSnapshot:
        """The running turn so far, or the last one. From any thread."""
        if not (latest := self._latest):
            return LiveSnapshot()
        return latest.progress.snapshot(in_progress=not (latest.operation.ended.done() or latest.operation.stopping))

    def wait(self, timeout: float | None = None) -> bool:
        """Until no turn is running or waiting. False after `timeout` seconds."""
        self._driver.engine.refuse_to_block()
        if timeout is None and any(operation.waits_for_this_thread for operation in self._driver.pending):
            raise RuntimeError("wait() would never return: the turn is waiting for this very thread to read it.")
        futures: list[concurrent.futures.Future[Any]] = [operation.ended for operation in self._driver.pending]
        futures += (future for future in self._futures.copy() if not future.cancelled())
        return not concurrent.futures.wait(futures, timeout).not_done

    def interrupt(self) -> None:
        """Stop the running turn, and its command if it has one. From any thread."""
        for operation in self._driver.pending[:1]:
            operation.stop()

    @property
    def interrupted(self) -> bool:
        return bool(self._latest and self._latest.operation.stopping)

    def _end_background(self) -> None:
        ending, self._background = self._background, _one_thread()
        ending.shutdown(wait=False, cancel_futures=True)

    def _turn(self, message: str, images: Images, options: TurnOptions, *, beside: bool = False) -> Exchange:
        check_keywords(options, TurnOptions)
        if inspect.iscoroutinefunction(options.get("should_stop")):
            raise TypeError("should_stop must be a plain function.")
        ask = Ask(message, images, options.get("system_context"), options.get("output"))
        return self._exchange(ask.beside if beside else ask.in_conversation, options, ask)

    def _compaction(self, prompt: str | None, options: TurnOptions) -> Exchange:
        check_text_or_none(prompt=prompt)
        return self._exchange(partial(_compact, (prompt or "").replace(DEFAULT_COMPACT_PROMPT, "").strip()), options)

    def _exchange(
        self, work: Callable[[Agent, Operation[Any]], Awaitable[object]], options: TurnOptions, ask: Ask | None = None
    ) -> Exchange:
        async def as_the_latest(operation: Operation[Any]) -> object:
            self._latest = exchange
            return await work(self._driver.agent, operation)

        exchange = Exchange(self._driver.operation(as_the_latest), options, ask)
        exchange.on_every_tool = self.on_tool_event
        return exchange


def _one_thread() -> concurrent.futures.ThreadPoolExecutor:
    return concurrent.futures.ThreadPoolExecutor(1, "enkiball-background")


class _SummaryLockstep(Lockstep):
    """A caller who stops while reading the summary keeps the history as it was."""

    wraps_side_requests = True


async def _compact(focus: str, agent: Agent, operation: Operation[Any]) -> str:
    async with agent.between_turns() as turn:
        turn.features = [_SummaryLockstep(operation), *turn.features]
        history = await agent.feature(Compaction).compact(turn, focus, insist=True, aloud=True)
    return str(history.data["summary"]) if history else ""


def _token(heard: Heard) -> str | None:
    return heard[0].text if isinstance(heard[0], TextDelta) else None


def _stream(exchange: Exchange, shape: Callable[[Heard], Any]) -> Generator[Any, None, ChatResult]:
    with contextlib.closing(exchange.follow()) as following:
        yield from (item for heard in following if heard and (item := shape(heard)) is not None)
    return exchange.result()


def _astream(
    exchange: Exchange, shape: Callable[[Heard], Any], last: Callable[[ChatResult], Any]
) -> AsyncGenerator[Any]:
    return stopped_when_dropped(exchange.afollow(shape, last), exchange.operation.stop)
