"""A server as a child process. The SDK's own transport knows one framing, and its process survives a kill of ours."""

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
from enki_tui.core.waiting import in_time
from enki_tui.mcp.client.streams import LARGEST_MESSAGE, Streams
from enki_tui.mcp.log import ServerLog
from enki_tui.mcp.offer import Unreachable
from enki_tui.mcp.settings import ServerSettings
from enki_tui.sandbox.host import supervised
from enki_tui.sandbox.process import started

_HEADER = re.compile(rb"content-length:\s*(\d{1,10})\s*", re.IGNORECASE)
_ANY_HEADER = re.compile(rb"[\w-]+:")
_SECONDS_BEFORE_SIGTERM = 0.5  # From the closing of its input, which many take no notice of.
_GRACE_SECONDS = 2
_CHUNK = 1 << 16
# A flood of output is slowed down, or it would have the event loop to itself.
_NOISY_LINES, _NOISY_BYTES, _PAUSE_SECONDS = 200, 4_000, 0.01


class Child:
    def __init__(self, settings: ServerSettings, workspace: Path, log: ServerLog) -> None:
        self._settings, self._log = settings, log
        self._folder = workspace / os.path.expanduser(settings.cwd)
        self._environment = dict(os.environ) | settings.env | settings.environment
        self._last_words = ""
        self.ending = ""  # How it ended, if it did so by itself.

    def _argv(self) -> list[str]:
        words = [self._settings.command]
        if " " in words[0] and not self._found(words[0]):
            words = shlex.split(words[0]) or words
        if not os.path.isdir(self._folder):
            raise Unreachable(f"Its cwd, {self._folder}, is not a folder.")
        if not (program := self._found(words[0])):
            raise Unreachable(f"The program {words[0]} is not to be found, or is not executable.")
        return [program, *(os.path.expanduser(word) for word in (*words[1:], *self._settings.args))]

    def _found(self, name: str) -> str | None:
        name = str(self._folder / os.path.expanduser(name)) if "/" in name else name
        return shutil.which(name, path=self._environment.get("PATH"))

    @contextlib.asynccontextmanager
    async def streams(self) -> AsyncIterator[Streams]:
        heard, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, said = anyio.create_memory_object_stream[SessionMessage](16)
        theirs, ours = os.pipe()
        with heard, incoming, outgoing, said, open(ours, "wb") as lifeline:
            process = await self._spawn(theirs, lifeline.close)
            assert process.stdin and process.stderr
            logging = asyncio.create_task(self._keep_log(process.stderr))
            writing = asyncio.create_task(self._write(said, process.stdin))
            reading = asyncio.create_task(self._read(process, heard, logging))
            try:
                yield incoming, outgoing
            finally:
                outgoing.close()
                try:
                    with anyio.CancelScope(shield=True):
                        if not await _ends(process, _SECONDS_BEFORE_SIGTERM):
                            with contextlib.suppress(ProcessLookupError):
                                os.kill(process.pid, signal.SIGTERM)  # terminate() may reap it behind asyncio.
                            await _ends(process)
                finally:
                    lifeline.close()
                    for task in (logging, writing, reading):
                        task.cancel()
                    with anyio.move_on_after(_GRACE_SECONDS, shield=True):
                        await asyncio.wait([logging, writing, reading])
                        await process.communicate()  # Asyncio closes only a pipe that was read to its end.

    async def _spawn(self, lifeline: int, cut: Callable[[], None]) -> asyncio.subprocess.Process:
        # The supervisor finds its shell on our PATH, which the server's own need not include.
        pipe, our_path = asyncio.subprocess.PIPE, os.environ.get("PATH", os.defpath)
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
            return await started(starting, lambda _: cut())
        except (OSError, ValueError) as error:
            raise Unreachable(f"It cannot be started: {error}.") from None
        finally:
            os.close(lifeline)

    async def _write(self, said: ObjectReceiveStream[SessionMessage], stdin: asyncio.StreamWriter) -> None:
        has_headers = self._settings.transports == ("content-length",)
        with contextlib.suppress(OSError, anyio.ClosedResourceError), contextlib.closing(stdin):
            async for item in said:
                body = to_json(item.message.model_dump(by_alias=True, mode="json", exclude_unset=True))
                stdin.write(b"Content-Length: %d\r\n\r\n%b" % (len(body), body) if has_headers else body + b"\n")
                await stdin.drain()

    async def _read(
        self,
        process: asyncio.subprocess.Process,
        heard: ObjectSendStream[SessionMessage | Exception],
        logging: asyncio.Task[None],
    ) -> None:
        assert process.stdout
        noise = itertools.count(1)
        async with heard:
            try:
                while frame := await _next_frame(process.stdout):
                    if message := self._message_in(frame.decode(errors="replace")):
                        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                            await heard.send(message)
                    elif next(noise) % _NOISY_LINES == 0:
                        await asyncio.sleep(_PAUSE_SECONDS)
            except ValueError:
                self.ending = f"It sent a message of over {LARGEST_MESSAGE:,} bytes."
                return
            await asyncio.wait([logging], timeout=_GRACE_SECONDS)
            how = f"exited with status {process.returncode}" if await _ends(process) else "closed its output"
            self.ending = f"It {how}{f': {one_line(self._last_words, 200)}' if self._last_words else '.'}"

    def _message_in(self, text: str) -> SessionMessage | None:
        # What it printed without a line break may come first.
        if (start := text.find("{")) >= 0 and '"jsonrpc"' in text:
            with contextlib.suppress(ValueError, RecursionError):
                return SessionMessage(jsonrpc_message_adapter.validate_python(json.loads(text[start:]), by_name=False))
        self._log.write(text)
        return None

    async def _keep_log(self, stderr: asyncio.StreamReader) -> None:
        unfinished, latest = b"", list[str]()
        while True:
            chunk = await stderr.read(_CHUNK)
            lines, _, unfinished = (unfinished + (chunk or b"\n")).rpartition(b"\n")
            unfinished = unfinished[-_CHUNK:]
            if text := lines.decode(errors="replace").strip("\r\n"):
                self._log.write(text)
                latest = (latest + text.splitlines())[-30:]  # However the pipe has split them.
                self._last_words = self._log.cleaned(_most_telling(latest))
            if not chunk:
                return
            if len(chunk) > _NOISY_BYTES:
                await asyncio.sleep(_PAUSE_SECONDS)


def _most_telling(lines: list[str]) -> str:
    """Node ends a stack trace with its version."""
    return next((line for line in reversed(lines) if re.match(r"\S*(error|exception)\b", line, re.I)), lines[-1])


async def _next_frame(stdout: asyncio.StreamReader) -> bytes:
    """In either framing, whichever it was told to use. Empty at the end."""
    length: int | None = None
    while (line := await _next_line(stdout)).strip() or length is None:
        if header := _HEADER.fullmatch(line):
            length = int(header[1])
        elif length is None or not _ANY_HEADER.match(line):
            return line  # A length that no blank line follows was only something that the server printed.
    if length > LARGEST_MESSAGE:
        raise ValueError
    try:
        return await stdout.readexactly(length) or b"\n"
    except asyncio.IncompleteReadError:
        return b""


async def _next_line(stdout: asyncio.StreamReader) -> bytes:
    """Raising the reader's own limit would also let it buffer that much."""
    line = bytearray()
    while len(line) <= LARGEST_MESSAGE:
        try:
            return bytes(line + await stdout.readuntil())
        except asyncio.LimitOverrunError as overrun:
            line += await stdout.readexactly(overrun.consumed)
        except asyncio.IncompleteReadError as end:
            return bytes(line + end.partial)
    raise ValueError


async def _ends(process: asyncio.subprocess.Process, seconds: float = _GRACE_SECONDS) -> bool:
    with contextlib.suppress(TimeoutError):
        await in_time(process.wait(), seconds)
    return process.returncode is not None
