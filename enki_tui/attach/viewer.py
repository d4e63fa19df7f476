"""One terminal's or browser tab's hold on sessions: the one that it shows, and those that it has switched away from."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enki_tui.attach.channel import Channel, Message
from enki_tui.attach.process import spawn_session

# Undoes what the app has switched on, for when it could not do that itself. It starts by ending any cut sequence.
RESET = (
    b"\x18\x1b[?2026l\x1b[?1000l\x1b[?1003l\x1b[?1015l\x1b[?1006l\x1b[?1016l\x1b[?2048l\x1b[?2004l\x1b[?1004l"
    b"\x1b[?7h\x1b[<u\x1b[0m\x1b[?1049l\x1b[?25h\x1b]2;\x07\x1b[23;0t"
)
# They belong to the login, so a session that is attached from another one needs them anew.
LOGIN_VARIABLES = ("SSH_AUTH_SOCK", "SSH_CONNECTION", "SSH_TTY", "DISPLAY", "WAYLAND_DISPLAY", "XAUTHORITY", "TMUX")
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Ending:
    """Why a viewer has nothing more to show."""

    status: int
    words: str = ""
    session_id: str = ""  # If it can be resumed.


class Viewer:
    """It never blocks. Call `pump` when one of `sources` is readable, or when `screen` takes more of `typed`."""

    def __init__(self, size: tuple[int, int], *, in_browser: bool = False, **variables: str) -> None:
        """`size` is in rows and columns. The sessions that it starts get `variables`."""
        self.ending: Ending | None = None
        self.screen: int | None = None
        self.typed = bytearray()
        self.has_shown = False
        self.on_message: Callable[[Message], None] = lambda message: None  # Gets those that it does not know.
        self._size = size
        self._in_browser = in_browser
        self._variables = variables
        self._channel: Channel | None = None
        self._parked: list[Channel] = []
        self._exit: Ending | None = None

    @property
    def sources(self) -> list[int]:
        if self._channel is None:
            return []
        return [self._channel.fileno()] if self.screen is None else [self._channel.fileno(), self.screen]

    def start(self, arguments: Sequence[str], changes: dict[str, Any], folder: str | None = None) -> None:
        """Show a new process, which `changes` tells how its flags differ from `arguments`. Raises OSError."""
        self.connect(spawn_session(arguments, folder, **self._variables), is_parent=True, changes=changes)

    def attach(self, socket: Path, token: str, prompt: str = "") -> None:
        """Raises OSError."""
        self.connect(Channel.to(socket), token=token, prompt=prompt)

    def connect(self, channel: Channel, **fields: Any) -> None:
        if self._channel:
            self.park()
            self._parked.append(self._channel)
        self._channel = channel
        self.show(**fields)

    def show(self, **fields: Any) -> None:
        """Ask for the screen, and to have all of it drawn."""
        self._drop_screen()
        variables = {name: os.environ.get(name) for name in LOGIN_VARIABLES}
        self.tell("show", size=self._size, in_browser=self._in_browser, variables=variables, **fields)

    def park(self) -> None:
        """Stop looking, but keep the session from ending."""
        self._drop_screen()
        self.tell("park")

    def tell(self, kind: str, **fields: Any) -> None:
        if self._channel:
            self._channel.send(kind, **fields)

    def tell_all(self, kind: str, **fields: Any) -> None:
        for channel in filter(None, (self._channel, *self._parked)):
            channel.send(kind, **fields)

    def resize(self, size: tuple[int, int]) -> None:
        self._size = size
        self.tell("resize", size=size)

    def close(self, why: str = "leave") -> None:
        """`why` is "leave" or "lost"."""
        self.tell_all(why)
        self._drop_screen()
        for channel in filter(None, (self._channel, *self._parked)):
            channel.close()
        self._channel = None
        self._parked = []

    def pump(self) -> bytes:
        """Deal with what has arrived, and return what is to be drawn."""
        output = bytearray()
        channel = self._channel
        if channel is None or self.ending:
            return b""
        for message in channel.receive():
            output += self._take(message)
        if self.screen is not None and self.typed:
            with contextlib.suppress(OSError):
                del self.typed[: os.write(self.screen, self.typed[:_CHUNK])]
        output += self._read_screen()
        if channel.is_closed and channel is self._channel and not self.ending:
            while rest := self._read_screen():
                output += rest
            output += self._after_the_process(channel)
        return bytes(output)

    def _take(self, message: Message) -> bytes:
        match message["type"]:
            case "screen":
                self._drop_screen()
                self.screen = message["descriptor"]
                self.has_shown = True
            case "exit":
                self._exit = Ending(message["status"], message["words"], message["session_id"])
                return RESET if message["needs_reset"] and self.screen is not None else b""
            case "dismiss":
                self.ending = Ending(0, message["words"])
                return self._give_back()
            case "switch" | "start":
                return self._switch(message)
            case _:
                self.on_message(message)
        return b""

    def _switch(self, message: Message) -> bytes:
        try:
            if message["type"] == "switch":
                self.attach(Path(message["socket"]), message["token"])
            else:
                self.start(message["arguments"], message["changes"], message["folder"])
        except OSError as error:
            self.tell("failed", words=f"That session cannot be opened: {error.strerror or error}.")
            return b""
        return RESET

    def _after_the_process(self, channel: Channel) -> bytes:
        ending = self._exit
        self._exit = None
        reset = b"" if ending else self._give_back()
        ending = ending or Ending(1, "enkiball: The session's process has ended unexpectedly.")
        if 0 < ending.status < 128 and self._parked:  # Go back to where the user came from.
            channel.close()
            self._channel = self._parked.pop()
            self.show()
            self.tell("failed", words=ending.words)
        else:
            self.ending = ending
        return reset

    def _give_back(self) -> bytes:
        was_showing = self.screen is not None
        self._drop_screen()
        return RESET if was_showing else b""

    def _read_screen(self) -> bytes:
        if self.screen is None:
            return b""
        try:
            return os.read(self.screen, _CHUNK)
        except OSError:  # Nothing is there yet, or its process has ended.
            return b""

    def _drop_screen(self) -> None:
        if self.screen is not None:
            os.close(self.screen)
        self.screen = None
