"""Where a command wants to connect, and who decides whether it may."""

from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Protocol

from enki_tui.config.host_names import LOCALHOST, with_port
from enki_tui.sandbox.network.addresses import is_ip_address, is_private


@dataclass(frozen=True)
class Destination:
    host: str  # In its canonical spelling.
    port: int
    name: str = ""  # If `host` is an address: the name, already allowed, that was resolved to it.

    @property
    def is_private(self) -> bool:
        return self.host == LOCALHOST or (is_ip_address(self.host) and is_private(self.host))

    @property
    def subject(self) -> str:
        """What an answer or a rule is about: a host on all its ports, but of this machine only one service."""
        return str(self) if self.host == LOCALHOST else self.host

    def __str__(self) -> str:
        return with_port(self.host, self.port)


class HostJudge(Protocol):
    """Decides for one command."""

    def local_ports(self) -> Collection[int]:
        """The ports of this machine that are open to the command."""

    async def refusal(self, destination: Destination) -> str | None:
        """Why the connection may not be made, in words for the model. This may wait for the user."""


# Set by the gate around a call that runs a command, whichever tool or plug-in then starts it.
CURRENT_JUDGE: ContextVar[HostJudge | None] = ContextVar("host_judge", default=None)
