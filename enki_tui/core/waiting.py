"""Waiting for work to its end, for several at once, or with a word to the user."""

import asyncio
import contextlib
from collections.abc import Awaitable, Iterable, Iterator
from typing import TypeVar

from enki_tui.core.events import Emit, SlowWork

SLOW_SECONDS = 1
Value = TypeVar("Value")


async def to_the_end(work: Awaitable[Value]) -> Value:
    """For work that must not be left half done. An interrupt that comes meanwhile is dropped."""
    task = asyncio.ensure_future(work)
    while not task.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    return task.result()


async def together(work: Iterable[Awaitable[Value]]) -> list[Value]:
    """Like `asyncio.gather`, but the first failure ends the others."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


@contextlib.contextmanager
def said_if_slow(emit: Emit, doing: str) -> Iterator[None]:
    """Tell the user what the block is doing, if it takes over a second."""
    loop = asyncio.get_running_loop()
    timer = loop.call_later(SLOW_SECONDS, emit, SlowWork(doing))
    try:
        yield
    finally:
        timer.cancel()
        if loop.time() >= timer.when():
            emit(SlowWork(""))
