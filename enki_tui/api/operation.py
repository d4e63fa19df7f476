"""Connects a job on the engine's loop with its caller, who follows it from another thread or event loop."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from enki_tui.api.engine import Engine
from enki_tui.core.events import Event, TextDelta, ThinkingDelta
from enki_tui.core.time_limits import time_limit
from enki_tui.runtime.controller import Controller

Result = TypeVar("Result")

_TICK_SECONDS = 0.05
_RUNNING: ContextVar["Operation[Any] | None"] = ContextVar("operation", default=None)


@dataclass
class _Callback:
    """A function for the caller to run, once it has handled the events before it."""

    function: Callable[[], Any]
    outcome: concurrent.futures.Future[Any] = field(default_factory=concurrent.futures.Future)


class _End:
    pass


class Operation(Generic[Result]):
    """Enter it, with or without `async`, and iterate over the events. None comes after a moment without one.

    Leaving it stops the job, and waits for its clean-up.
    """

    def __init__(
        self,
        engine: Engine,
        controller: Controller,
        work: Callable[["Operation[Any]"], Awaitable[Result]],
        *,
        interruptible: bool = True,
    ) -> None:
        self.unread_deltas = 0
        self.callers_loop: asyncio.AbstractEventLoop | None = None
        self._engine = engine
        self._controller = controller
        self._work = work
        self._items: queue.SimpleQueue[Event | _Callback | _End] = queue.SimpleQueue()
        self._arrived = asyncio.Event()
        self._due: _Callback | None = None
        self.job = controller.new_job(self._run_subscribed, interruptible=interruptible)
        self.job.ended.add_done_callback(lambda _: self._post(_End()))

    async def _run_subscribed(self) -> Result:
        _RUNNING.set(self)
        unsubscribe = self._controller.subscribe(self.on_event)
        try:
            return await self._work(self)
        finally:
            unsubscribe()

    def on_event(self, event: Event) -> None:
        if isinstance(event, TextDelta | ThinkingDelta):
            with self.job.lock:
                self.unread_deltas += 1
        self._post(event)

    async def on_callers_thread(self, function: Callable[[], Any], *, to_its_end: bool = False) -> Any:
        """With `to_its_end`, a function that has begun outlasts an interrupt, so that its result is not lost."""
        callback = _Callback(function)
        self._post(callback)
        try:
            return await asyncio.wrap_future(callback.outcome)
        except asyncio.CancelledError:
            if callback.outcome.cancel() or not to_its_end:
                raise
            return await asyncio.wrap_future(callback.outcome)

    def __enter__(self) -> Self:
        self._engine.refuse_to_block()
        return self._start()

    def __iter__(self) -> Iterator[Event | None]:
        while True:
            try:
                item = self._items.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, _End):
                return
            if isinstance(item, _Callback):
                yield None
                self._run(item)
            elif self._is_wanted(item):
                yield item

    def __exit__(self, *exception: object) -> None:
        self.job.stop()
        if not self._engine.is_here:  # The garbage collector may close a generator on the engine's thread.
            self.job.ended.result()

    async def __aenter__(self) -> Self:
        self.callers_loop = asyncio.get_running_loop()
        return self._start()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | None:
        if self._due:
            self._run(self._due)
        self._due = None
        self._arrived.clear()
        if self._items.empty():
            with contextlib.suppress(TimeoutError):
                async with time_limit(_TICK_SECONDS):
                    await self._arrived.wait()
            if self._items.empty():
                return None
        item = self._items.get()
        if isinstance(item, _End):
            raise StopAsyncIteration
        if isinstance(item, _Callback):
            self._due = item
            return None
        return item if self._is_wanted(item) else None

    async def __aexit__(self, *exception: object) -> None:
        self.job.stop()
        await self.job.wait()

    def _start(self) -> Self:
        self._engine.refuse_a_fork()
        self._controller.queue.add(self.job, wait=False)
        self.job.caller_thread = threading.current_thread()
        self.job.start()
        return self

    def _post(self, item: Event | _Callback | _End) -> None:
        self._items.put(item)
        if self.callers_loop:
            try:
                self.callers_loop.call_soon_threadsafe(self._arrived.set)
            except RuntimeError:  # The caller has closed its loop.
                self.job.stop()

    def _is_wanted(self, event: Event) -> bool:
        """Text that is unread at an interrupt is cut from the reply, so the caller does not get it either."""
        if isinstance(event, TextDelta | ThinkingDelta):
            with self.job.lock:  # So that no delta is handed out after `stop` has returned.
                if self.job.is_stopping:
                    return False
                self.unread_deltas -= 1
        return True

    def _run(self, callback: _Callback) -> None:
        if not self.job.is_stopping and callback.outcome.set_running_or_notify_cancel():
            self.job.is_in_callback = True
            try:
                callback.outcome.set_result(callback.function())
            except BaseException:  # Ctrl+C, which is the caller's to handle.
                self.job.stop()
                callback.outcome.set_result((None, asyncio.CancelledError()))
                raise
            finally:
                self.job.is_in_callback = False


async def call_back(function: Callable[[], Any], *, on_any_thread: bool = False, to_its_end: bool = False) -> Any:
    """Call a user's function where its author expects to be.

    A plain one runs on the thread of a sync caller, or else on one of its own. An async one runs on the loop of an
    async caller, or else on this one.
    """
    operation = _RUNNING.get()
    if operation and operation.job.ended.done():  # This task has outlived the call that started it.
        operation = None
    loop = operation.callers_loop if operation else None
    if operation and not (loop or on_any_thread):
        result, error = await operation.on_callers_thread(lambda: _tried(function, Exception), to_its_end=to_its_end)
    else:
        result, error = await asyncio.to_thread(_tried, function, BaseException)
    if error:
        raise error
    if not inspect.isawaitable(result):
        return result
    if operation and operation.job.is_stopping and inspect.iscoroutine(result):
        result.close()
        raise asyncio.CancelledError

    async def awaited() -> Any:
        return await result

    return await (asyncio.wrap_future(asyncio.run_coroutine_threadsafe(awaited(), loop)) if loop else result)


def _tried(function: Callable[[], Any], caught: type[BaseException]) -> tuple[Any, Exception | None]:
    try:
        return function(), None
    except caught as error:
        # Asyncio gives these others a meaning of its own.
        if isinstance(error, StopIteration) or not isinstance(error, Exception):
            return None, RuntimeError(repr(error))
        return None, error
