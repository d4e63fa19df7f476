"""A network with nothing but loopback, in which commands reach each other's servers and Enkiball's listeners."""

import asyncio
import contextlib
import socket
import weakref
from collections.abc import AsyncIterator

from enki_tui.sandbox.namespaces import Namespace, UserNamespace, run_helper
from enki_tui.sandbox.network.relay import connected, family_of

ADDRESSES = ("127.0.0.1", "::1")
_FIRST_SOCKETS = 2
_SOCKETS_AT_ONCE = 16  # Starting the helper costs as much as a thousand sockets.
_BACKLOG = 512


class Loopback:
    """A network namespace, and sockets that belong to it."""

    def __init__(self, user: UserNamespace, namespace: Namespace, spare: list[socket.socket]) -> None:
        self.namespace = namespace
        self._user = user
        self._spare = spare
        self._idle_listeners: list[socket.socket] = []
        self._refilling = asyncio.Lock()
        weakref.finalize(self, _close_all, self._spare, self._idle_listeners)

    @classmethod
    async def create(cls, user: UserNamespace) -> "Loopback":
        namespace, *sockets = await run_helper("new_network", user.path, *[int(socket.AF_INET)] * _FIRST_SOCKETS)
        return cls(user, Namespace(namespace), [socket.socket(fileno=descriptor) for descriptor in sockets])

    async def connect(self, address: str, port: int) -> socket.socket:
        return await connected(await self._new_socket(family_of(address)), address, port)

    async def listen(self, address: str, port: int) -> socket.socket:
        listener = await self._new_socket(family_of(address))
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((address, port))
            listener.listen(_BACKLOG)
        except OSError:
            listener.close()
            raise
        return listener

    @contextlib.asynccontextmanager
    async def listener_for_proxy(self) -> AsyncIterator[socket.socket]:
        """Each running command has its own, which tells whose connection it is.

        It is reused afterwards, since a prewarmed sandbox already has its port in its environment.
        """
        listener = self._idle_listeners.pop() if self._idle_listeners else await self.listen(ADDRESSES[0], 0)
        try:
            yield listener
        finally:
            self._idle_listeners.append(listener)

    async def _new_socket(self, family: socket.AddressFamily) -> socket.socket:
        async with self._refilling:
            if not any(each.family == family for each in self._spare):
                made = await run_helper(
                    "sockets", self._user.path, self.namespace.path, *[int(family)] * _SOCKETS_AT_ONCE
                )
                self._spare += (socket.socket(fileno=descriptor) for descriptor in made)
            found = next(each for each in self._spare if each.family == family)
            self._spare.remove(found)
            return found


def _close_all(*groups: list[socket.socket]) -> None:
    for group in groups:
        for each in group:
            each.close()
