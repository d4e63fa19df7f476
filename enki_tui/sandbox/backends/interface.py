"""What every back end is given, and what it gives back."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.process import Sink
from enki_tui.sandbox.terminal import Terminal


@dataclass(frozen=True, slots=True)
class Mount:
    """One entry of the sandbox's file system."""

    kind: Literal["read", "write", "link", "hide folder", "hide file", "temporary", "proc", "dev"]
    target: Path
    source: Path | None = None  # The target itself, unless given.


@dataclass(frozen=True)
class Launch:
    """One command, with all that it may reach. A weaker back end takes each mount as a rule about its source."""

    command: str
    mounts: Sequence[Mount]
    cwd: Path
    env: Mapping[str, str]
    network: bool = False  # Whether it gets the network that the back end is started in.
    terminal: Terminal | None = None  # For its input and output. Without one, it has no input.
    # The rest is for bubblewrap alone.
    entry: Sequence[str] = ()  # A command line that enters the session's namespaces.
    on_ready: Callable[[int], Awaitable[None]] | None = (
        None  # Gets the sandbox's first process before the command runs.
    )


@dataclass(frozen=True)
class Ended:
    status: int | None  # None after a time-out.
    killed: list[str] = field(default_factory=list)  # The command lines of what it left running.
    prewarm: Callable[[], Awaitable[None]] | None = None  # Sets up the same sandbox again, for the next command.


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def weakness(self) -> str:
        """How it falls short of bubblewrap. A weaker back end can only allow whole folders, and all of the network."""

    async def run(self, launch: Launch, sink: Sink, clock: Clock) -> Ended:
        """Run the command. None of its processes survive. Raises EnkiballError if it could not be confined."""
