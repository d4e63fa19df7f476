"""The network and the overlays that a session's commands share, made when the first command needs them."""

import asyncio
import contextlib
from pathlib import Path

from enki_tui.sandbox.caches import Cache, Overlays
from enki_tui.sandbox.namespaces import Namespace, UserNamespace
from enki_tui.sandbox.network.loopback import ADDRESSES, Loopback
from enki_tui.sandbox.network.services import HostServices
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.scratch import Scratch


class SharedNamespaces:
    """Each method raises OSError if this machine does not allow it."""

    def __init__(self, scratch: Scratch) -> None:
        self.overlays = Overlays(scratch)
        self.forwarded: dict[int, int] = {}  # The port in the sandbox, by the port on the host.
        self.background_commands = 0
        self._user: UserNamespace | None = None
        self._network: tuple[Loopback, HostServices] | None = None
        self._making = asyncio.Lock()

    async def user(self, bwrap: Path, policy: PathPolicy) -> UserNamespace:
        async with self._making:
            if self._user is None:
                self._user = await asyncio.to_thread(UserNamespace, bwrap, policy)
            return self._user

    async def network(self, user: UserNamespace, *, is_private: bool) -> tuple[Loopback, HostServices]:
        async with self._making:
            if self._network and not is_private:
                return self._network
            loopback = await Loopback.create(user)
            network = loopback, HostServices(loopback)
            if not is_private:
                self._network = network
            return network

    async def is_listening(self, port: int) -> bool:
        """Whether a background command's server accepts connections."""
        for address in ADDRESSES:
            with contextlib.suppress(OSError):
                if self._network and self.background_commands:
                    with await self._network[0].connect(address, port):
                        return True
        return False

    async def mounts(self, caches: list[Cache], user: UserNamespace, policy: PathPolicy) -> Namespace | None:
        async with self._making:
            return await self.overlays.namespace(caches, user, policy)
