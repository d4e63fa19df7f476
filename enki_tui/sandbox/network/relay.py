"""Accepts connections, makes them, and copies bytes between two."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence

from enki_tui.core.time_limits import in_time

CHUNK = 1 << 16
CONNECT_SECONDS = 20
_MOST_CONNECTIONS = 200  # For one listener. Each takes two of Enkiball's own descriptors, of which there may be 1,024.
_RETRY_SECONDS = 0.1


@contextlib.asynccontextmanager
async def serving(listener: socket.socket, handle: Callable[[socket.socket], Awaitable[None]]) -> AsyncIterator[None]:
    """Pass each connection to `handle` during the block, and cut those that are open at its end."""
    loop = asyncio.get_running_loop()
    connections: set[asyncio.Task[None]] = set()
    retry: asyncio.TimerHandle | None = None

    async def serve(client: socket.socket) -> None:
        with contextlib.suppress(OSError):
            await handle(client)

    def accept() -> None:
        nonlocal retry
        with contextlib.suppress(OSError):
            if len(connections) < _MOST_CONNECTIONS:
                client = without_delay(listener.accept()[0])
                connections.add(task := asyncio.create_task(serve(client)))
                task.add_done_callback(connections.discard)
                task.add_done_callback(lambda _: client.close())
                return
        # The connection waits in the kernel's queue until there is room.
        loop.remove_reader(listener)
        retry = loop.call_later(_RETRY_SECONDS, loop.add_reader, listener, accept)

    listener.setblocking(False)
    loop.add_reader(listener, accept)
    try:
        yield
    finally:
        if retry:
            retry.cancel()
        loop.remove_reader(listener)
        for task in connections:
            task.cancel()
        if connections:
            await asyncio.wait(connections)


def without_delay(connection: socket.socket) -> socket.socket:
    connection.setblocking(False)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def family_of(address: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in address else socket.AF_INET


async def connected(connection: socket.socket, address: str, port: int) -> socket.socket:
    """Connect the socket, or close it and raise OSError."""
    try:
        await in_time(
            asyncio.get_running_loop().sock_connect(without_delay(connection), (address, port)), CONNECT_SECONDS
        )
    except BaseException:
        connection.close()
        raise
    return connection


async def dial(addresses: Sequence[str], port: int) -> socket.socket:
    """A connection from the host to the first of these addresses that answers."""
    for address in addresses[:-1]:
        with contextlib.suppress(OSError):
            return await connected(socket.socket(family_of(address)), address, port)
    return await connected(socket.socket(family_of(addresses[-1])), addresses[-1], port)


async def copy(source: socket.socket, target: socket.socket) -> None:
    """Until `source` ends. If either side fails, both are shut, so that the other direction ends too."""
    loop = asyncio.get_running_loop()
    try:
        while chunk := await loop.sock_recv(source, CHUNK):
            await loop.sock_sendall(target, chunk)
            await asyncio.sleep(0)  # Neither call yields while data flows, and the screen must stay alive.
        target.shutdown(socket.SHUT_WR)
    except OSError:
        for side in (source, target):
            with contextlib.suppress(OSError):
                side.shutdown(socket.SHUT_RDWR)


async def relay(one: socket.socket, other: socket.socket) -> None:
    async with asyncio.TaskGroup() as directions:
        directions.create_task(copy(one, other))
        directions.create_task(copy(other, one))
