"""The one event loop of a process that owns the library's connections and child processes."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, TypeVar

Result = TypeVar("Result")


class DaemonThreads(concurrent.futures.ThreadPoolExecutor):
    """A thread for each job.

    A pool's few workers would be used up by slow tools, and a pool refuses all work once the main thread has ended.
    """

    def submit(self, job: Callable[..., Result], /, *args: Any, **named: Any) -> concurrent.futures.Future[Result]:
        future: concurrent.futures.Future[Result] = concurrent.futures.Future()

        def fulfil() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(job(*args, **named))
                except BaseException as error:
                    future.set_exception(error)

        threading.Thread(target=fulfil, daemon=True).start()
        return future


class Engine:
    """An event loop on a thread of its own, and the ways to run work on it from other threads."""

    _of_process: ClassVar[dict[int, "Engine"]] = {}  # By process id, since a fork has none of the threads.
    _creating: ClassVar[threading.Lock] = threading.Lock()

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self._process = os.getpid()
        self._paused = threading.Event()
        self._resume = threading.Semaphore(0)

    @classmethod
    def shared(cls) -> "Engine":
        with cls._creating:
            if os.getpid() not in cls._of_process:
                engine = cls._of_process[os.getpid()] = cls(asyncio.new_event_loop())
                engine.loop.set_default_executor(DaemonThreads())
                threading.Thread(target=engine._serve, name="enkiball-engine", daemon=True).start()
            return cls._of_process[os.getpid()]

    def _serve(self) -> None:
        # The thread never ends, since a sandbox dies with the thread that started it.
        while True:
            try:
                self.loop.run_forever()
            except (SystemExit, KeyboardInterrupt):  # From a user's feature; its task has the exception too.
                continue
            self._paused.set()
            self._resume.acquire()

    @property
    def is_here(self) -> bool:
        try:
            return asyncio.get_running_loop() is self.loop
        except RuntimeError:
            return False

    def refuse_a_fork(self) -> None:
        if self._process != os.getpid():
            raise RuntimeError("An Enkiball works only in the process that made it. Make a new one after a fork.")

    def refuse_to_block(self) -> None:
        self.refuse_a_fork()
        if self.is_here:
            raise RuntimeError(
                "This call blocks, and would stop Enkiball's own event loop. "
                "From a Feature or an async tool, use the async method or asyncio.to_thread."
            )

    def run(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        self.refuse_to_block()
        future = asyncio.run_coroutine_threadsafe(work(), self.loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def call(self, function: Callable[[], Result]) -> Result:
        async def work() -> Result:
            return function()

        return function() if self.is_here else self.run(work)

    def run_here(self, work: Callable[[], Coroutine[Any, Any, Result]]) -> Result:
        """Lend the loop to this thread until the work is done. A terminal app needs the main one, for its signals."""
        self._paused.clear()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._paused.wait()
        try:
            return self.loop.run_until_complete(work())
        finally:
            self._resume.release()
