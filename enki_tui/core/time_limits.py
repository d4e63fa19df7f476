"""Time limits on awaited work, in place of asyncio's own, which have faults on Python 3.11."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

Value = TypeVar("Value")


@contextlib.asynccontextmanager
async def time_limit(seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    """`asyncio.timeout` that also works in the clean-up after an interrupt.

    Before Python 3.11.3 it raises CancelledError there instead of TimeoutError, and Debian 12 has 3.11.2.
    """
    task = asyncio.current_task()
    assert task
    earlier_interrupts = task.cancelling()
    deadline = asyncio.timeout(seconds)  # noqa: TID251
    try:
        async with deadline:
            yield deadline
    except asyncio.CancelledError:
        if deadline.expired() and task.cancelling() <= earlier_interrupts:
            raise TimeoutError from None
        raise


async def in_time(work: Awaitable[Value], seconds: float | None) -> Value:
    """On Python 3.11, `asyncio.wait_for` swallows an interrupt that comes just as the work ends."""
    async with time_limit(seconds):
        return await work
