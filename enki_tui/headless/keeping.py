"""--keep-running. The commands need their pipes, their proxy and their ports, so the process stays with them.

It is forked at the start, and the one that the caller waits for ends as soon as the result is printed.
"""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Callable, Sequence

from enki_tui.runtime.signals import STOP_SIGNALS


class Caller:
    """The forked process's line to the one that the caller waits for."""

    def __init__(self, line: socket.socket) -> None:
        self._line = line

    def on_killed(self, interrupt: Callable[[], None]) -> None:
        """A run that is killed before its result must not go on unseen."""

        def once() -> None:
            asyncio.get_running_loop().remove_reader(self._line)
            interrupt()

        asyncio.get_running_loop().add_reader(self._line, once)

    def release(self, status: int) -> None:
        """Let go of the caller's pipes too, whose end it may be waiting for."""
        asyncio.get_running_loop().remove_reader(self._line)
        with open(os.devnull, "r+b") as nowhere:
            for stream in (0, 1, 2):
                os.dup2(nowhere.fileno(), stream)
        with contextlib.suppress(OSError):
            self._line.sendall(bytes([status]))


def fork_from_caller() -> Caller:
    """Returns only in the new process. Call it before any thread is started."""
    ours, theirs = socket.socketpair()
    if (pid := os.fork()) == 0:
        ours.close()
        os.setsid()
        return Caller(theirs)
    theirs.close()
    for number in STOP_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, frame: os.kill(pid, received))
    if status := ours.recv(1):
        os._exit(status[0])
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


async def wait_or_kill(commands: Sequence[asyncio.Task[None]]) -> None:
    """Until they have all ended by themselves, or a signal comes."""

    def kill() -> None:
        for command in commands:
            command.cancel()

    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, kill)
    await asyncio.wait(commands)
