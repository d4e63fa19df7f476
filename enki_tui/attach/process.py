"""Starts a session's process, and gives it a terminal of its own."""

import contextlib
import fcntl
import os
import select
import socket
import sys
import termios
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from enki_tui.attach.channel import Channel, Message

AS_SESSION = "--as-session"  # A hidden flag. Standard input is then the channel to the first viewer.


@dataclass
class OwnTerminal:
    """What a session's process starts with."""

    master: int  # The viewers' side of its pseudo-terminal.
    viewer: Channel
    messages: list[Message]  # The first is that viewer's `show`.

    @property
    def changed_flags(self) -> dict[str, Any]:
        return dict(self.messages[0].get("changes", {}))


def fork_session() -> tuple[Channel, int] | OwnTerminal:
    """The new process gets its terminal, and this one the channel and the pid. It saves starting Python again."""
    while (lowest := os.open(os.devnull, os.O_RDWR)) <= 2:  # Or else the channel would get a closed stream's number.
        pass
    os.close(lowest)
    ours, theirs = socket.socketpair()
    if pid := os.fork():
        theirs.close()
        return Channel(ours), pid
    ours.close()
    _close_inherited_outputs()
    return _take_terminal(theirs)


def _close_inherited_outputs() -> None:
    """A caller that reads one to its end would wait for the whole session. Inputs stay, as for --config <(…)."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        with contextlib.suppress(OSError):
            is_output = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_WRONLY
            if descriptor > 2 and is_output and os.get_inheritable(descriptor):
                os.close(descriptor)


def spawn_session(arguments: Sequence[str], folder: str | None = None, **variables: str) -> Channel:
    """Raises OSError."""
    import subprocess
    import threading

    ours, theirs = socket.socketpair()
    with theirs:
        process = subprocess.Popen(
            # Without -P, modules would be imported from the current folder, where the sandbox can write.
            [sys.executable, "-P", "-m", "enki_tui", AS_SESSION, *arguments],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=folder,
            env=os.environ | variables,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return Channel(ours)


def terminal_of_spawned_session() -> OwnTerminal:
    return _take_terminal(socket.socket(fileno=os.dup(0)))


def _take_terminal(line: socket.socket) -> OwnTerminal:
    master, slave = os.openpty()
    os.login_tty(slave)
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:  # The caller had closed it.
            stream = os.fdopen(number, "w" if number else "r", closefd=False)
            setattr(sys, name, stream)
            setattr(sys, f"__{name}__", stream)
    os.set_blocking(master, False)
    for name in ("COLUMNS", "LINES"):  # Textual would hold to them, whichever terminal attaches.
        os.environ.pop(name, None)
    viewer = Channel(line)
    while not (messages := viewer.receive()):
        if viewer.is_closed:
            os._exit(1)
        select.select([viewer], [], [])
    termios.tcsetwinsize(master, messages[0]["size"])
    viewer.send("screen", descriptor=master)
    return OwnTerminal(master, viewer, messages)
