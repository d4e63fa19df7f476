"""A server as a child process. The SDK's transport has only one framing, and its process survives if we are killed."""

import asyncio
import contextlib
import itertools
import json
import os
import re
import shlex
import shutil
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from enki_tui.core.text import one_line, to_json
from enki_tui.core.time_limits import in_time
from enki_tui.mcp.client.streams import LARGEST_MESSAGE, Streams
from enki_tui.mcp.log import ServerLog
from enki_tui.mcp.offer import Unreachable
from enki_tui.mcp.settings import ServerSettings
from enki_tui.sandbox.host import supervised
from enki_tui.sandbox.process import started

_HEADER = re.compile(rb"content-length:\s*(\d{1,10})\s*", re.IGNORECASE)
_ANY_HEADER = re.compile(rb"[\w-]+:")
_SECONDS_BEFORE_SIGTERM = 0.5  # Counted from closing its stdin, which many servers ignore.
_GRACE_SECONDS = 2
_CHUNK = 1 << 16
# Reading pauses during a flood of output, which would otherwise monopolise the event loop.
_NOISY_LINES = 200
_NOISY_BYTES = 4_000
_PAUSE_SECONDS = 0.01


class Child:
    """Starts an MCP server's process, exchanges messages over its pipes, and stops it."""

    def __init__(self, settings: ServerSettings, workspace: Path, log: ServerLog) -> None:
        self._settings = settings
        self._log = log
        self._folder = workspace / os.path.expanduser(settings.cwd)
        self._environment = dict(os.environ) | settings.env | settings.environment
        self._last_error_line = ""
        self.ending = ""  # How it ended, if it did so by itself.

    def _argv(self) -> list[str]:
        words = [self._settings.command]
        if " " in words[0] and not self._find_program(words[0]):
            words = shlex.split(words[0]) or words
        if not os.path.isdir(self._folder):
            raise Unreachable(f"Its cwd, {self._folder}, is not a folder.")
        if not (program := self._find_program(words[0])):
            raise Unreachable(f"The program {words[0]} was not found, or is not executable.")
        return [program, *(os.path.expanduser(word) for word in (*words[1:], *self._settings.args))]

    def _find_program(self, name: str) -> str | None:
        name = str(self._folder / os.path.expanduser(name)) if "/" in name else name
        return shutil.which(name, path=self._environment.get("PATH"))

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        from_server, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_server = anyio.create_memory_object_stream[SessionMessage](16)
        read_end, write_end = os.pipe()
        with from_server, incoming, outgoing, to_server, open(write_end, "wb") as lifeline:
            process = await self._spawn(read_end, lifeline.close)
            assert process.stdin and process.stderr
            log_task = asyncio.create_task(self._keep_log(process.stderr))
            writing = asyncio.create_task(self._write(to_server, process.stdin))
            reading = asyncio.create_task(self._read(process, from_server, log_task))
            try:
                yield incoming, outgoing
            finally:
                outgoing.close()
                try:
                    with anyio.CancelScope(shield=True):
                        if not await _wait_for_exit(process, _SECONDS_BEFORE_SIGTERM):
                            with contextlib.suppress(ProcessLookupError):
                                os.kill(process.pid, signal.SIGTERM)  # terminate() may reap it behind asyncio.
                            await _wait_for_exit(process)
                finally:
                    lifeline.close()
                    for task in (log_task, writing, reading):
                        task.cancel()
                    with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                        await asyncio.wait([log_task, writing, reading])
                        await process.communicate()  # Asyncio closes only a pipe that was read to its end.

    async def _spawn(self, lifeline: int, close_lifeline: Callable[[], None]) -> asyncio.subprocess.Process:
        # The supervisor finds its shell on our PATH, which the server's own need not include.
        pipe = asyncio.subprocess.PIPE
        our_path = os.environ.get("PATH", os.defpath)
        try:
            its_path = shlex.quote(self._environment.get("PATH", our_path))
            starting = asyncio.create_subprocess_exec(
                *supervised(f"export PATH={its_path}; exec {shlex.join(self._argv())}", lifeline),
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                cwd=self._folder,
                env=self._environment | {"PATH": our_path},
                pass_fds=[lifeline],
                start_new_session=True,
            )
            return await started(starting, lambda _: close_lifeline())
        except (OSError, ValueError) as error:
            raise Unreachable(f"It cannot be started: {error}.") from None
        finally:
            os.close(lifeline)

    async def _write(self, to_server: ObjectReceiveStream[SessionMessage], stdin: asyncio.StreamWriter) -> None:
        has_headers = self._settings.transports == ("content-length",)
        with contextlib.suppress(OSError, anyio.ClosedResourceError), contextlib.closing(stdin):
            async for item in to_server:
                body = to_json(item.message.model_dump(by_alias=True, mode="json", exclude_unset=True))
                stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body) if has_headers else body + b"\n")
                await stdin.drain()

    async def _read(
        self,
        process: asyncio.subprocess.Process,
        from_server: ObjectSendStream[SessionMessage | Exception],
        log_task: asyncio.Task[None],
    ) -> None:
        assert process.stdout
        noise = itertools.count(1)
        async with from_server:
            try:
                while frame := await _next_frame(process.stdout):
                    if message := self._message_in(frame.decode(errors="replace")):
                        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                            await from_server.send(message)
                    elif next(noise) % _NOISY_LINES == 0:
                        await asyncio.sleep(_PAUSE_SECONDS)
            except ValueError:
                self.ending = f"It sent a message of over {LARGEST_MESSAGE:,} bytes."
                return
            await asyncio.wait([log_task], timeout=_GRACE_SECONDS)
            how = f"exited with status {process.returncode}" if await _wait_for_exit(process) else "closed its output"
            self.ending = f"It {how}: {one_line(self._last_error_line, 200)}" if self._last_error_line else f"It {how}."

    def _message_in(self, text: str) -> SessionMessage | None:
        # Text that the server printed without a line break may precede the message.
        start = text.find("{")
        if start >= 0 and '"jsonrpc"' in text:
            with contextlib.suppress(ValueError, RecursionError):
                return SessionMessage(jsonrpc_message_adapter.validate_python(json.loads(text[start:]), by_name=False))
        self._log.write(text)
        return None

    async def _keep_log(self, stderr: asyncio.StreamReader) -> None:
        unfinished = b""
        latest: list[str] = []
        while True:
            chunk = await stderr.read(_CHUNK)
            lines, _, unfinished = (unfinished + (chunk or b"\n")).rpartition(b"\n")
            unfinished = unfinished[-_CHUNK:]
            if text := lines.decode(errors="replace").strip("\r\n"):
                self._log.write(text)
                latest = (latest + text.splitlines())[-30:]  # A stack trace may arrive in several chunks.
                self._last_error_line = self._log.cleaned(_best_error_line(latest))
            if not chunk:
                return
            if len(chunk) > _NOISY_BYTES:
                await asyncio.sleep(_PAUSE_SECONDS)


def _best_error_line(lines: list[str]) -> str:
    """The last line that names an error, or else the last line. Node ends a stack trace with its version."""
    return next((line for line in reversed(lines) if re.match(r"\S*(error|exception)\b", line, re.I)), lines[-1])


async def _next_frame(stdout: asyncio.StreamReader) -> bytes:
    """Read one message in either framing, whichever was configured. Returns empty bytes at the end of the stream."""
    length: int | None = None
    while (line := await _next_line(stdout)).strip() or length is None:
        if header := _HEADER.fullmatch(line):
            length = int(header[1])
        elif length is None or not _ANY_HEADER.match(line):
            return line  # A Content-Length line with no blank line after it was just printed output.
    if length > LARGEST_MESSAGE:
        raise ValueError
    try:
        return await stdout.readexactly(length) or b"\n"
    except asyncio.IncompleteReadError:
        return b""


async def _next_line(stdout: asyncio.StreamReader) -> bytes:
    """Read a line of any allowed length. Raising the reader's own limit would also let it buffer that much."""
    line = bytearray()
    while len(line) <= LARGEST_MESSAGE:
        try:
            return bytes(line + await stdout.readuntil())
        except asyncio.LimitOverrunError as overrun:
            line += await stdout.readexactly(overrun.consumed)
        except asyncio.IncompleteReadError as end:
            return bytes(line + end.partial)
    raise ValueError


async def _wait_for_exit(process: asyncio.subprocess.Process, seconds: float = _GRACE_SECONDS) -> bool:
    with contextlib.suppress(TimeoutError):
        await in_time(process.wait(), seconds)
    return process.returncode is not None
