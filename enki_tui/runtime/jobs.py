"""Work that runs as a task on a session's event loop, and the queue that lets one such job run at a time."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

# The job that the running code belongs to. A subagent's task inherits it, and may outlive it.
CURRENT_JOB: ContextVar["Job[Any] | None"] = ContextVar("job", default=None)


class Job(Generic[Result]):
    """A turn, a command or a change to the history. Any thread may start it, stop it or wait for it."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[Result]], *, interruptible: bool = True
    ) -> None:
        self.ended: concurrent.futures.Future[None] = concurrent.futures.Future()
        self.ended.set_running_or_notify_cancel()  # So that a waiter who gives up cannot cancel it.
        self.is_stopping = False
        self.earlier: Sequence[Job[Any]] = ()  # Those ahead of it in the queue.
        # A library call follows its job from a thread, and the job calls back into that thread.
        self.caller_thread: threading.Thread | None = None
        self.is_in_callback = False
        self._loop = loop
        self._work = work
        self._interruptible = interruptible
        self.lock = threading.RLock()  # The garbage collector may stop the job from inside.
        self._is_started = False
        self._task: asyncio.Task[Result] | None = None

    @property
    def is_active(self) -> bool:
        return not (self.is_stopping or self.ended.done())

    @property
    def waits_for_this_thread(self) -> bool:
        """Whether waiting here for its end would deadlock."""
        needs_its_caller = self.is_in_callback or not self.is_stopping
        return needs_its_caller and self.caller_thread is threading.current_thread()

    def start(self) -> None:
        with self.lock:
            if not self.is_stopping:
                self._is_started = True
                self._loop.call_soon_threadsafe(self._create_task)

    def stop(self, *, again: bool = False) -> None:
        """Cancel the work. Only with `again` does a second call also cancel the clean-up after the first."""
        with self.lock:
            if self.ended.done() or (self._is_started and not self._interruptible) or (self.is_stopping and not again):
                return
            self.is_stopping = True
            if self._is_started:
                self._loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())
            else:
                self.ended.set_result(None)

    async def wait(self) -> None:
        """Until it has ended, in whatever way. From any event loop."""
        await asyncio.wrap_future(self.ended)

    async def wait_for_its_turn(self) -> None:
        for job in self.earlier:
            await job.wait()
        self.earlier = ()  # Or each job would keep all those before it alive.

    @property
    def was_cancelled(self) -> bool:
        return self.ended.done() and (self._task is None or self._task.cancelled())

    def result(self) -> Result | None:
        """What the work returned, or None if it was cancelled. Raises what the work raised."""
        return self._task.result() if self._task and not self._task.cancelled() else None

    def _create_task(self) -> None:
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self.ended.set_result(None))

    async def _run(self) -> Result:
        CURRENT_JOB.set(self)
        await self.wait_for_its_turn()
        return await self._work()


class JobQueue:
    """The jobs that need the conversation to themselves, in the order in which they run. Any thread may use it."""

    def __init__(self, is_busy_otherwise: Callable[[], bool]) -> None:
        self._is_busy_otherwise = is_busy_otherwise
        self._jobs: list[Job[Any]] = []
        self._lock = threading.RLock()

    @property
    def pending(self) -> list[Job[Any]]:
        with self._lock:
            self._jobs = [job for job in self._jobs if not job.ended.done()]
            return self._jobs.copy()

    def add(self, job: Job[Any], *, wait: bool) -> None:
        """Give the job the last place. Without `wait`, it is refused unless all that is ahead is being stopped."""
        with self._lock:
            pending = self.pending
            if job in pending or job.is_stopping:
                return
            if not wait and self._is_busy(pending):
                raise RuntimeError("This Enkiball is busy with another operation. Wait for that, or interrupt it.")
            job.earlier = pending
            self._jobs.append(job)

    def _is_busy(self, pending: list[Job[Any]]) -> bool:
        if pending:
            return any(not job.is_stopping or job.waits_for_this_thread for job in pending)
        return self._is_busy_otherwise()
