"""The ways to run a turn: blocking, streaming, async, and in the background."""

import concurrent.futures
import contextlib
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any, Unpack

from enki_tui.api.arguments import check_text_or_none
from enki_tui.api.client import Client, LatestTurn
from enki_tui.api.exchange import Exchange, Images, Lockstep, Received, TurnOptions, stopped_when_dropped
from enki_tui.api.progress import StreamEvent
from enki_tui.api.results import ChatResult, LiveSnapshot, RetryEvent
from enki_tui.core.events import Event, TextDelta
from enki_tui.runtime.history import DEFAULT_COMPACT_PROMPT, HistoryActions


class Chatting:
    """The part of `Enkiball` that runs turns."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._controller = client.controller
        self._futures: set[concurrent.futures.Future[ChatResult]] = set()

    @property
    def on_tool_event(self) -> Callable[[str], object] | None:
        """Called with `name(arguments)` as each tool call starts, in every turn."""
        return self._client.on_tool_event

    @on_tool_event.setter
    def on_tool_event(self, callback: Callable[[str], object] | None) -> None:
        self._client.on_tool_event = callback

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
        until: str | None = None,
        goal: str | None = None,
    ) -> ChatResult:
        """Run one turn. With `output`, such as a pydantic model, the result's `structured` is an instance of it.

        With `until`, a command, or `goal`, a condition in words, it goes on until that holds; see the result's `goal`.
        """
        options = TurnOptions(
            on_token=on_token,
            on_tool_event=on_tool_event,
            on_thinking=on_thinking,
            on_retry=on_retry,
            system_context=system_context,
            should_stop=should_stop,
            output=output,
            until=until,
            goal=goal,
        )
        return self._client.turn(message, images, options).finish()

    async def achat(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> ChatResult:
        return await self._client.turn(message, images, options).afinish()

    def btw(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> ChatResult:
        """Like `chat`, but the history keeps neither the question nor the answer."""
        return self._client.turn(message, images, options, side_question=True).finish()

    async def abtw(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> ChatResult:
        return await self._client.turn(message, images, options, side_question=True).afinish()

    def stream(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> Generator[str, None, ChatResult]:
        """Yield the text as it comes, and return the result. Leaving early interrupts the turn."""
        return _stream(self._client.turn(message, images, options), _token)

    def events(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> Generator[Event, None, ChatResult]:
        """Like `stream`, with every event of the turn as a typed object."""
        return _stream(self._client.turn(message, images, options), lambda received: received[0])

    def astream(self, message: str, images: Images = None, **options: Unpack[TurnOptions]) -> AsyncGenerator[str]:
        return _astream(self._client.turn(message, images, options), _token, lambda result: None)

    def astream_events(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> AsyncGenerator[StreamEvent]:
        exchange = self._client.turn(message, images, options)
        return _astream(exchange, lambda received: received[1], lambda result: {"type": "done", "data": result})

    def aevents(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> AsyncGenerator[Event | ChatResult]:
        """The events of `events`, and then the result."""
        return _astream(
            self._client.turn(message, images, options), lambda received: received[0], lambda result: result
        )

    def chat_in_background(
        self, message: str, images: Images = None, **options: Unpack[TurnOptions]
    ) -> concurrent.futures.Future[ChatResult]:
        """Run the turn on another thread, after any that is running or waiting."""
        exchange = self._client.turn(message, images, options)
        job = exchange.operation.job
        self._controller.queue.add(job, wait=True)
        if len(self._controller.queue.pending) == 1:
            self._client.latest = LatestTurn(job, exchange.progress)
        future = self._client.background.submit(exchange.finish)
        self._futures.add(future)
        future.add_done_callback(lambda _: job.stop())
        future.add_done_callback(self._futures.discard)
        return future

    def compact(
        self,
        prompt: str | None = None,
        on_token: Callable[[str], object] | None = None,
        on_retry: Callable[[RetryEvent], object] | None = None,
    ) -> str:
        """Summarise the conversation, with `prompt` as the focus. Empty if there is none, or after an interrupt."""
        exchange = self._compaction(prompt, TurnOptions(on_token=on_token, on_retry=on_retry))
        exchange.finish()
        return exchange.operation.job.result() or ""

    async def acompact(
        self,
        prompt: str | None = None,
        on_token: Callable[[str], object] | None = None,
        on_retry: Callable[[RetryEvent], object] | None = None,
    ) -> str:
        exchange = self._compaction(prompt, TurnOptions(on_token=on_token, on_retry=on_retry))
        await exchange.afinish()
        return exchange.operation.job.result() or ""

    def capture(self) -> LiveSnapshot:
        """The running turn so far, or the last one. From any thread."""
        latest = self._client.latest
        return latest.progress.snapshot(in_progress=latest.job.is_active) if latest else LiveSnapshot()

    def wait(self, timeout: float | None = None) -> bool:
        """Until no turn is running or waiting. False after `timeout` seconds."""
        self._client.engine.refuse_to_block()
        jobs = self._controller.queue.pending
        if timeout is None and any(job.waits_for_this_thread for job in jobs):
            raise RuntimeError("wait() would never return: the turn is waiting for this very thread to read it.")
        futures: list[concurrent.futures.Future[Any]] = [job.ended for job in jobs]
        futures += (future for future in self._futures.copy() if not future.cancelled())
        return not concurrent.futures.wait(futures, timeout).not_done

    def interrupt(self) -> None:
        """Stop the running turn, and its command if it has one. From any thread."""
        self._controller.interrupt()

    @property
    def interrupted(self) -> bool:
        latest = self._client.latest
        return latest is not None and latest.job.is_stopping

    def _compaction(self, prompt: str | None, options: TurnOptions) -> Exchange:
        check_text_or_none(prompt=prompt)
        focus = (prompt or "").replace(DEFAULT_COMPACT_PROMPT, "").strip()
        history = HistoryActions(self._controller)
        return self._client.exchange(lambda operation: history.compact(focus, _SummaryLockstep(operation)), options)


class _SummaryLockstep(Lockstep):
    """A caller who stops while reading the summary keeps the history as it was."""

    wraps_side_requests = True


def _token(received: Received) -> str | None:
    return received[0].text if isinstance(received[0], TextDelta) else None


def _stream(exchange: Exchange, shape: Callable[[Received], Any]) -> Generator[Any, None, ChatResult]:
    with contextlib.closing(exchange.follow()) as following:
        yield from (item for received in following if received and (item := shape(received)) is not None)
    return exchange.result()


def _astream(
    exchange: Exchange, shape: Callable[[Received], Any], last: Callable[[ChatResult], Any]
) -> AsyncGenerator[Any]:
    return stopped_when_dropped(exchange.afollow(shape, last), exchange.operation.job.stop)
