"""Forwards the ports that a background command listens on to the host's loopback, so that a browser reaches them."""

import asyncio
import contextlib
import errno
import socket
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass, field

from enki_tui.sandbox.network.listening import Listening, listening_sockets, sockets_held_below
from enki_tui.sandbox.network.loopback import ADDRESSES, Loopback
from enki_tui.sandbox.network.relay import family_of, relay, serving
from enki_tui.sandbox.report import Report

_FIRST_UNPRIVILEGED = 1024
_OFFSET = 10_000  # Of a substitute port, which is then the same each time and easy to remember.
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 0.5
_MOST_PORTS = 20  # A test suite may open thousands.


@dataclass
class PortForwarder:
    """Follows one command.

    A port stays forwarded until that ends, since a server that reloads closes it for a moment.
    """

    loopback: Loopback
    reserved: Callable[[], Collection[int]]
    forwarded: dict[int, int]  # The session's: the port in the sandbox, by the port on the host.
    report: Report
    _addresses: dict[int, str] = field(default_factory=dict)  # By the port in the sandbox.

    async def follow(self, pid: int) -> None:
        """Until cancelled. `pid` is the sandbox's first process."""
        pause = _FIRST_PAUSE_SECONDS
        seen: set[Listening] = set()
        async with contextlib.AsyncExitStack() as forwards:
            while True:
                await asyncio.sleep(pause)
                pause = min(pause * 1.2, _LONGEST_PAUSE_SECONDS)
                sockets = await asyncio.to_thread(listening_sockets, pid)
                new = [each for each in sockets if each not in seen]
                seen = set(sockets)
                own = await asyncio.to_thread(sockets_held_below, pid) if new else set()
                for each in (each for each in new if each.inode in own):
                    if each.port in self._addresses:
                        self._addresses[each.port] = next(other.address for other in sockets if other.port == each.port)
                    elif len(self._addresses) < _MOST_PORTS:
                        self._addresses[each.port] = each.address
                        await forwards.enter_async_context(self._forwarding(each.port))
                    else:
                        self.report.warn(f"Only the first {_MOST_PORTS} ports of a command are forwarded to the host.")

    @contextlib.asynccontextmanager
    async def _forwarding(self, port: int) -> AsyncIterator[None]:
        async def serve(client: socket.socket) -> None:
            with await self.loopback.connect(self._addresses[port], port) as server:
                await relay(client, server)

        async with contextlib.AsyncExitStack() as stack:
            try:
                listeners, why_not = self._listen_on_host(port)
            except OSError as error:
                self.report.warn(f"Port {port} of the sandbox cannot be forwarded to the host: {error.strerror}.")
            else:
                for listener in listeners:
                    await stack.enter_async_context(serving(stack.enter_context(listener), serve))
                used = listeners[0].getsockname()[1]
                self.forwarded[used] = port
                stack.callback(self.forwarded.pop, used, None)
                reason = f", since port {port} of the host {why_not}" if why_not else ""
                self.report.warn(f"Port {port} of the sandbox is open to the user at http://localhost:{used}{reason}.")
            yield

    def _listen_on_host(self, port: int) -> tuple[list[socket.socket], str]:
        """The listeners, and why they are on another port if they are."""
        reserved = self.reserved()
        if port < _FIRST_UNPRIVILEGED:
            why_not = "is privileged"
        elif port in reserved:
            # A command that listened there would be sent the conversation, and could answer as the model.
            why_not = "is kept for a provider, an MCP server or another service in the settings"
        else:
            with contextlib.suppress(OSError):
                return _listeners(port), ""
            why_not = "is taken"
        for other in (port + _OFFSET, *[0] * 10):
            with contextlib.suppress(OSError, OverflowError):
                return _listeners(other, reserved), why_not
        raise OSError(errno.EADDRINUSE, "no port is free")


def _listeners(port: int, reserved: Collection[int] = ()) -> list[socket.socket]:
    """On both loopback addresses, since a browser may take `localhost` for either. Port 0 is any free one."""
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(_bound(ADDRESSES[0], port))
        listeners = [first]
        if (port := first.getsockname()[1]) in reserved:
            raise OSError(errno.EADDRINUSE, "reserved")
        try:
            listeners.append(stack.enter_context(_bound(ADDRESSES[1], port)))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:  # Any other error means that this machine has no IPv6.
                raise
        stack.pop_all()
        return listeners


def _bound(address: str, port: int) -> socket.socket:
    return socket.create_server((address, port), family=family_of(address))
