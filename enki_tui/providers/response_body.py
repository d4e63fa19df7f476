"""Reads the body of a response whose connection may break, where aiohttp alone would lose data or wait for ever."""

import asyncio
import contextlib
from collections.abc import Iterator

import aiohttp


async def next_chunk(response: aiohttp.ClientResponse) -> bytes:
    """The next bytes, or none at the end. Data that arrived before an error comes first: it may be the whole reply."""
    content = response.content
    if content.exception() and (buffered := content._read_nowait(-1)):
        return buffered
    return await content.readany()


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
