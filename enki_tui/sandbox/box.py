"""One run of bubblewrap: it is set up first, and then waits for its one command."""

import asyncio
import contextlib
import os
import re
import signal
import socket
import stat
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.sandbox import bubblewrap
from enki_tui.sandbox.process import Sink, running

_COMPLAINT_BYTES = 500
Identity = tuple[int, int, int] | None


@dataclass(frozen=True)
class Blueprint:
    """Two that are equal give the same sandbox."""

    argv: Sequence[str]
    env: dict[str, str]
    places: dict[Path, Identity]  # What was at each path that it mounts or enters.

    @property
    def is_current(self) -> bool:
        return all(identity_of(path) == identity for path, identity in self.places.items())


def identity_of(path: Path) -> Identity:
    """A folder stays the same one whatever happens inside it."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino, 0 if stat.S_ISDIR(status.st_mode) else status.st_ctime_ns


class Box:
    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint = blueprint
        self._loop = asyncio.get_running_loop()
        self._open = contextlib.AsyncExitStack()
        self._settled = asyncio.Event()  # It is ready, or it has failed.
        self._is_ready = False
        self._mount_table = b""
        self._first_pid = 0
        self._complaint = bytearray()
        self._sink: Sink = self._complaint.extend

    async def start(self) -> None:
        """Returns while bubblewrap is still at work."""
        async with contextlib.AsyncExitStack() as stack:
            # Or a folder that is deleted and made again could get the same inode, and pass for the guarded one.
            for path in self.blueprint.places:
                with contextlib.suppress(OSError):
                    stack.callback(os.close, os.open(path, os.O_PATH | os.O_NOFOLLOW))
            self._shell, its_stdin = socket.socketpair()
            self._report, its_report = socket.socketpair()
            for ours in (self._shell, self._report):
                stack.enter_context(ours).setblocking(False)
            with its_stdin, its_report:
                self._shell.send(b"echo >&0\n")
                argv = [*self.blueprint.argv, "--info-fd", str(its_report.fileno()), *bubblewrap.SHELL]
                process = running(
                    argv,
                    lambda chunk: self._sink(chunk),
                    kill=self._kill,
                    cwd=Path("/"),
                    env=self.blueprint.env,
                    stdin=its_stdin.fileno(),
                    pass_fds=[its_report.fileno()],
                )
                self._process = await stack.enter_async_context(process)
            self._loop.add_reader(self._shell, self._hear_shell)
            stack.callback(self._loop.remove_reader, self._shell)
            self._open = stack.pop_all()

    @property
    def is_as_built(self) -> bool:
        """Whether it is alive and its mounts are unchanged. What the host mounts under a grant shows up in it too."""
        if not self._settled.is_set():
            return True
        return bool(self._mount_table) and self._read_mount_table() == self._mount_table

    async def run(self, command: str, sink: Sink, timeout: float) -> int | None:
        """The exit status, or None after a time-out. Either way nothing of it is left."""
        async with self._open:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._settled.wait()
                    if self._is_ready:
                        self._sink = sink
                        await self._loop.sock_sendall(self._shell, bubblewrap.script(command))
                        return await self._process.wait()
                    await self._process.wait()
            if self._is_ready or not self._settled.is_set():
                return None
        complaint = self._complaint[:_COMPLAINT_BYTES].decode(errors="replace").strip()
        raise EnkiballError("sandbox", f"The sandbox could not start the command: {complaint}. Try --doctor.")

    async def close(self) -> None:
        await self._open.aclose()

    def _hear_shell(self) -> None:
        self._loop.remove_reader(self._shell)
        with contextlib.suppress(OSError):
            self._is_ready = bool(self._shell.recv(1))
        if self._is_ready:
            self._mount_table = self._read_mount_table()
        self._settled.set()

    def _read_mount_table(self) -> bytes:
        try:
            with open(f"/proc/{self._process_one()}/mountinfo", "rb") as table:
                return table.read()
        except OSError:
            return b""

    def _process_one(self) -> int:
        """Its id on the host; 0 until bubblewrap has made it."""
        if not self._first_pid:
            with contextlib.suppress(OSError):
                named = re.search(rb'"child-pid": (\d+)', self._report.recv(4096, socket.MSG_PEEK))
                self._first_pid = int(named[1]) if named else 0
        return self._first_pid

    def _kill(self, pid: int) -> None:
        # Killing process 1 makes bubblewrap return only once the rest of the tree is dead.
        with contextlib.suppress(ProcessLookupError):
            os.kill(self._process_one() or -pid, signal.SIGKILL)
