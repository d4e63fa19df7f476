"""A command's time limit."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar

from enki_tui.core.time_limits import time_limit

# Set by a caller who may want to give a command more time once it runs.
STARTED_CLOCKS: ContextVar[list["Clock"] | None] = ContextVar("started_clocks", default=None)


class Clock:
    """A time limit that stands still while the command waits for the user."""

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds
        self._pauses = 0
        self.is_released = False
        self._timeout: asyncio.Timeout | None = None
        if (started := STARTED_CLOCKS.get()) is not None:
            started.append(self)

    def release(self, seconds: float) -> None:
        """The command has been sent to the background, where it has this long."""
        self.is_released = True
        with self.paused():
            self._seconds_left = seconds

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Raises TimeoutError when the time is up."""
        async with time_limit(None if self._pauses else self._seconds_left) as self._timeout:
            try:
                yield
            finally:
                self._timeout = None

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        loop = asyncio.get_running_loop()
        self._pauses += 1
        if self._timeout and not self._timeout.expired() and (deadline := self._timeout.when()) is not None:
            self._seconds_left = deadline - loop.time()
            self._timeout.reschedule(None)
        try:
            yield
        finally:
            self._pauses -= 1
            if self._timeout and not self._timeout.expired() and not self._pauses:
                self._timeout.reschedule(loop.time() + self._seconds_left)
