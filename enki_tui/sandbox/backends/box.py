"""One run of bubblewrap: it is set up first, and then waits for its one command."""

import asyncio
import contextlib
import os
import re
import shlex
import signal
import socket
import stat
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.process import Sink, running
from enki_tui.sandbox.supervisor import GRACE_SECONDS, children_of, command_lines
from enki_tui.sandbox.terminal import Terminal

_ERROR_BYTES = 500
_O_PATH = getattr(os, "O_PATH", 0o10000000)  # Older Pythons from conda lack the name.
Identity = tuple[int, int, int] | None


@dataclass(frozen=True)
class Blueprint:
    """Everything that determines a sandbox. Two equal blueprints give the same sandbox."""

    argv: Sequence[str]
    env: dict[str, str]
    identities: dict[Path, Identity]  # What was at the working folder and at each mounted path.

    @property
    def is_current(self) -> bool:
        return all(identity_of(path) == identity for path, identity in self.identities.items())


def identity_of(path: Path) -> Identity:
    """A value that changes when the file changes or is replaced. Changes inside a folder do not count."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns


class Box:
    """One bubblewrap process, which is started ahead of time and runs a single command."""

    def __init__(self, blueprint: Blueprint, terminal: Terminal | None = None) -> None:
        self.blueprint = blueprint
        self._terminal = terminal
        self._loop = asyncio.get_running_loop()
        self._open = contextlib.AsyncExitStack()
        self._setup_done = asyncio.Event()  # Set when the sandbox is ready or has failed.
        self._is_ready = False
        self._mount_table = b""
        self._first_pid = 0
        self._startup_output = bytearray()
        self._sink: Sink = self._startup_output.extend

    async def start(self) -> None:
        """Start bubblewrap, without waiting for it to finish setting up."""
        async with contextlib.AsyncExitStack() as stack:
            # Hold each path open, or a folder that is deleted and recreated could reuse its inode and look unchanged.
            for path in self.blueprint.identities:
                with contextlib.suppress(OSError):
                    stack.callback(os.close, os.open(path, _O_PATH | os.O_NOFOLLOW))
            self._shell, its_stdin = socket.socketpair()
            self._report, its_report = socket.socketpair()
            for ours in (self._shell, self._report):
                stack.enter_context(ours).setblocking(False)
            with its_stdin, its_report:
                self._shell.send(b"echo >&0\n")
                argv = [*self.blueprint.argv, "--info-fd", str(its_report.fileno()), "--", "bash"]
                process = running(
                    argv,
                    lambda chunk: self._sink(chunk),
                    kill=self._kill,
                    cwd=Path("/"),
                    env=self.blueprint.env,
                    stdin=its_stdin.fileno(),
                    pass_fds=[its_report.fileno()],
                    terminal=self._terminal,
                )
                self._process = await stack.enter_async_context(process)
            self._loop.add_reader(self._shell, self._on_shell_ready)
            stack.callback(self._loop.remove_reader, self._shell)
            self._open = stack.pop_all()

    @property
    def is_as_built(self) -> bool:
        """Whether it is alive and its mounts are unchanged. What the host mounts under a grant shows up in it too."""
        if not self._setup_done.is_set():
            return True
        return bool(self._mount_table) and self._read_mount_table() == self._mount_table

    async def run(
        self, command: str, sink: Sink, clock: Clock, on_ready: Callable[[int], Awaitable[None]] | None
    ) -> tuple[int | None, list[str]]:
        """Returns the exit status, or None after a time-out, and the processes that had to be killed."""
        async with self._open:
            with contextlib.suppress(TimeoutError):
                async with clock.running():
                    await self._setup_done.wait()
                    if self._is_ready:
                        self._sink = sink
                        if on_ready:
                            await on_ready(self._init_pid())
                        killed = await self._run_in_shell(command)
                        return await self._process.wait(), killed
                    await self._process.wait()
            if self._is_ready or not self._setup_done.is_set():
                return None, []
        error_text = self._startup_output[:_ERROR_BYTES].decode(errors="replace").strip()
        raise EnkiballError("sandbox", f"The sandbox could not start the command: {error_text}. Try --doctor.")

    async def _run_in_shell(self, command: str) -> list[str]:
        """The shell is process 1. It inherits what the command leaves running, and the kernel kills that as it ends."""
        # Only the terminal that controls its session gives a command /dev/tty, and a signal for Ctrl+C.
        start = 'setsid -c bash -c "$1" <&1' if self._terminal else 'bash -c "$1" </dev/null'
        script = f"set -- {shlex.quote(command)}; {start}; set -- $?; echo >&0; read; exit $1\n"
        await self._loop.sock_sendall(self._shell, script.encode(errors="surrogateescape"))
        with contextlib.suppress(OSError):
            if await self._loop.sock_recv(self._shell, 1):
                if children_of(self._init_pid()):
                    await asyncio.sleep(GRACE_SECONDS)
                killed = command_lines(children_of(self._init_pid()))
                self._shell.shutdown(socket.SHUT_WR)
                return killed
        return []

    async def close(self) -> None:
        await self._open.aclose()

    def _on_shell_ready(self) -> None:
        self._loop.remove_reader(self._shell)
        with contextlib.suppress(OSError):
            self._is_ready = bool(self._shell.recv(1))
        if self._is_ready:
            self._mount_table = self._read_mount_table()
        self._setup_done.set()

    def _read_mount_table(self) -> bytes:
        try:
            with open(f"/proc/{self._init_pid()}/mountinfo", "rb") as table:
                return table.read()
        except OSError:
            return b""

    def _init_pid(self) -> int:
        """The host's pid for process 1 of the sandbox, or 0 until bubblewrap has started it."""
        if not self._first_pid:
            with contextlib.suppress(OSError):
                named = re.search(rb'"child-pid": (\d+)', self._report.recv(4096, socket.MSG_PEEK))
                self._first_pid = int(named[1]) if named else 0
        return self._first_pid

    def _kill(self, pid: int) -> None:
        # Killing process 1 makes bubblewrap return only once the rest of the tree is dead.
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._init_pid() or -pid, signal.SIGKILL)
