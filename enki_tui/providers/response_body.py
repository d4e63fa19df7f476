"""Reads the body of a response whose connection may break, where aiohttp alone would lose data or wait for ever."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import aiohttp

_CHUNKS_READ_AHEAD = 64


@contextlib.asynccontextmanager
async def reading_ahead(response: aiohttp.ClientResponse) -> AsyncIterator[Callable[[], Awaitable[bytes]]]:
    """Gives a function for the next bytes, which are none at the end.

    When a connection breaks, aiohttp drops what it has not been asked for yet, and that may be the end of the reply.
    """
    arrived = asyncio.Queue[bytes | Exception](_CHUNKS_READ_AHEAD)

    async def read() -> None:
        try:
            async for chunk in response.content.iter_any():
                await arrived.put(chunk)
            await arrived.put(b"")
        except Exception as error:
            await arrived.put(error)

    async def next_chunk() -> bytes:
        if isinstance(item := await arrived.get(), Exception):
            raise item
        return item

    reader = asyncio.create_task(read())
    try:
        yield next_chunk
    finally:
        reader.cancel()


@contextlib.contextmanager
def failing_with_its_connection(response: aiohttp.ClientResponse) -> Iterator[None]:
    """Make reads fail when the connection closes. After a corrupt chunk, aiohttp closes it without waking them."""
    protocol = response.connection.protocol if response.connection else None
    content = response.content

    def fail(_: object = None) -> None:
        if not (content.is_eof() or content.exception()):
            content.set_exception(aiohttp.ClientPayloadError())

    if protocol is not None and (closed := protocol.closed):
        closed.remove_done_callback(_retrieve_exception)  # One is enough for all the requests of a connection.
        closed.add_done_callback(_retrieve_exception)
        closed.add_done_callback(fail)
        try:
            yield
        finally:
            closed.remove_done_callback(fail)
    else:
        fail()
        yield


def _retrieve_exception(closed: asyncio.Future[None]) -> None:
    """Mark the exception as retrieved, or asyncio would log the reset of an idle connection."""
    if not closed.cancelled():
        closed.exception()
