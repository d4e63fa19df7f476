"""Opens single ports of the host, such as a database's, at the same port of the sandbox's loopback."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field

from enki_tui.config.host_names import LOCALHOST
from enki_tui.sandbox.network.destinations import Destination
from enki_tui.sandbox.network.loopback import ADDRESSES, Loopback
from enki_tui.sandbox.network.relay import dial, relay, serving
from enki_tui.sandbox.report import Report

Refusal = Callable[[Destination], Awaitable[str | None]]


@dataclass
class _Service:
    listeners: contextlib.AsyncExitStack
    users: list[tuple[Refusal, Report]] = field(default_factory=list)  # The commands that run, the newest last.


class HostServices:
    """A port has one listener for all the commands in a network, so that no connection ends with another's command."""

    def __init__(self, loopback: Loopback) -> None:
        self._loopback = loopback
        self._open: dict[int, _Service] = {}
        self._changing = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def opened(self, port: int, refusal: Refusal, report: Report) -> AsyncIterator[None]:
        """Raises OSError if a server in the sandbox has the port."""
        async with self._changing:
            if port not in self._open:
                self._open[port] = _Service(await self._listen(port))
            service = self._open[port]
            service.users.append(user := (refusal, report))
        try:
            yield
        finally:
            service.users = [each for each in service.users if each is not user]
            if not service.users:
                del self._open[port]
                await service.listeners.aclose()

    async def _listen(self, port: int) -> contextlib.AsyncExitStack:
        async def serve(client: socket.socket) -> None:
            if not (service := self._open.get(port)):
                return
            refusal, report = service.users[-1]
            if reason := await refusal(Destination(LOCALHOST, port)):
                report.note(reason)
                return
            try:
                server = await dial(ADDRESSES, port)
            except OSError:
                report.note(f"{LOCALHOST}:{port} leads to the host, where nothing listens on that port.")
                return
            with server:
                await relay(client, server)

        async with contextlib.AsyncExitStack() as stack:
            for address in ADDRESSES:
                try:
                    listener = stack.enter_context(await self._loopback.listen(address, port))
                except OSError:
                    if address == ADDRESSES[0]:  # There may be no IPv6.
                        raise
                else:
                    await stack.enter_async_context(serving(listener, serve))
            return stack.pop_all()
