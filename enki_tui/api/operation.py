"""One piece of work on the engine's loop, which its caller follows from a thread or an event loop of its own."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

from enki_tui.api.engine import Engine
from enki_tui.core.events import Event, TextDelta, ThinkingDelta

Result = TypeVar("Result")
_TICK_SECONDS = 0.05
_RUNNING: ContextVar["Operation[Any] | None"] = ContextVar("operation", default=None)


@dataclass
class _Errand:
    """Something for the caller to do, once it has dealt with the events before it."""

    job: Callable[[], Any]
    outcome: concurrent.futures.Future[Any] = field(default_factory=concurrent.futures.Future)


class _End:
    pass


class Operation(Generic[Result]):
    """Enter it, with or without `async`, and iterate. None comes when nothing has happened for a moment.

    Leaving it stops the work, and waits until that has tidied up.
    """

    def __init__(
        self,
        engine: Engine,
        work: Callable[["Operation[Any]"], Awaitable[Result]],
        admit: Callable[["Operation[Any]"], None],
        *,
        interruptible: bool = True,
    ) -> None:
        self.earlier: Sequence[concurrent.futures.Future[None]] = ()  # What it has to wait for.
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ended.set_running_or_notify_cancel()  # So that a waiter who gives up cannot cancel it.
        self.stopping = False
        self.unread_deltas = 0
        self.callers_loop: asyncio.AbstractEventLoop | None = None
        self.callers_thread: threading.Thread | None = None
        self._is_in_errand = False
        self._engine, self._work, self._admit, self._interruptible = engine, work, admit, interruptible
        self._lock = threading.RLock()  # The garbage collector may stop it from inside.
        self._items: queue.SimpleQueue[Event | _Errand | _End] = queue.SimpleQueue()
        self._arrived = asyncio.Event()
        self._launched = False
        self._task: asyncio.Task[Result] | None = None

    def hear(self, event: Event) -> None:
        if isinstance(event, TextDelta | ThinkingDelta):
            with self._lock:
                self.unread_deltas += 1
        self._post(event)

    async def on_callers_thread(self, job: Callable[[], Any], *, to_its_end: bool = False) -> Any:
        """With `to_its_end`, a job that has begun outlasts an interrupt, so that what it did is not lost."""
        self._post(errand := _Errand(job))
        try:
            return await asyncio.wrap_future(errand.outcome)
        except asyncio.CancelledError:
            if errand.outcome.cancel() or not to_its_end:
                raise
            return await asyncio.wrap_future(errand.outcome)

    @property
    def waits_for_this_thread(self) -> bool:
        """Whether waiting here for its end would be for ever."""
        needs_its_caller = self._is_in_errand or not self.stopping
        return needs_its_caller and self.callers_thread is threading.current_thread()

    def stop(self) -> None:
        """From any thread. The work is cancelled only once, so that its tidying up is not."""
        with self._lock:
            if self.stopping or self.ended.done() or (self._launched and not self._interruptible):
                return
            self.stopping = True
            if self._launched:
                self._engine.loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())
            else:
                self._end()

    def result(self) -> Result | None:
        """None if it was stopped."""
        return self._task.result() if self._task and not self._task.cancelled() else None

    def __enter__(self) -> Self:
        self._engine.refuse_to_block()
        return self._launch()

    def __iter__(self) -> Iterator[Event | None]:
        while True:
            try:
                item = self._items.get(timeout=_TICK_SECONDS)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, _End):
                return
            if isinstance(item, _Errand):
                yield None
                self._run(item)
            elif self._is_wanted(item):
                yield item

    def __exit__(self, *exception: object) -> None:
        self.stop()
        if not self._engine.is_here:  # Where the garbage collector may close a generator.
            self.ended.result()

    async def __aenter__(self) -> Self:
        self.callers_loop = asyncio.get_running_loop()
        self._due: _Errand | None = None
        return self._launch()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event | None:
        if self._due:
            self._run(self._due)
        self._due = None
        self._arrived.clear()
        if self._items.empty():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_TICK_SECONDS):
                    await self._arrived.wait()
            if self._items.empty():
                return None
        if isinstance(item := self._items.get(), _End):
            raise StopAsyncIteration
        if isinstance(item, _Errand):
            self._due = item
            return None
        return item if self._is_wanted(item) else None

    async def __aexit__(self, *exception: object) -> None:
        self.stop()
        await asyncio.wrap_future(self.ended)

    def _launch(self) -> Self:
        self._engine.refuse_a_fork()
        self._admit(self)
        self.callers_thread = threading.current_thread()
        with self._lock:
            if not self.stopping:
                self._launched = True
                self._engine.loop.call_soon_threadsafe(self._begin)
        return self

    def _begin(self) -> None:
        self._task = asyncio.create_task(self._perform())
        self._task.add_done_callback(lambda _: self._end())

    async def _perform(self) -> Result:
        _RUNNING.set(self)
        for ended in self.earlier:
            await asyncio.wrap_future(ended)
        return await self._work(self)

    def _end(self) -> None:
        self.ended.set_result(None)
        self._post(_End())

    def _post(self, item: Event | _Errand | _End) -> None:
        self._items.put(item)
        if self.callers_loop:
            try:
                self.callers_loop.call_soon_threadsafe(self._arrived.set)
            except RuntimeError:  # The caller has closed its loop.
                self.stop()

    def _is_wanted(self, event: Event) -> bool:
        if isinstance(event, TextDelta | ThinkingDelta):
            with self._lock:
                if self.stopping:
                    return False
                self.unread_deltas -= 1
        return True

    def _run(self, errand: _Errand) -> None:
        if not self.stopping and errand.outcome.set_running_or_notify_cancel():
            self._is_in_errand = True
            try:
                errand.outcome.set_result(errand.job())
            except BaseException:  # Ctrl+C, which is the caller's.
                self.stop()
                errand.outcome.set_result((None, asyncio.CancelledError()))
                raise
            finally:
                self._is_in_errand = False


async def call_back(function: Callable[[], Any], *, on_any_thread: bool = False, to_its_end: bool = False) -> Any:
    """Call a user's function where its author expects to be.

    A plain one runs on the thread of a sync caller, or else on one of its own. An async one runs on the loop of an
    async caller, or else on this one.
    """
    operation = _RUNNING.get()
    if operation and operation.ended.done():  # This task has outlived the call that started it.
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
    if operation and operation.stopping and inspect.iscoroutine(result):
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
