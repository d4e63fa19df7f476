"""Runs one process away from the user's terminal, and streams or gathers its output."""

import asyncio
import contextlib
import math
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.time_limits import in_time, time_limit
from enki_tui.core.waiting import together
from enki_tui.sandbox.terminal import Terminal

Sink = Callable[[bytes], None]
_CHUNK = 1 << 16
_SECONDS_TO_DIE = 5
_CHUNKS_LEFT_IN_A_PIPE = 32  # A terminal gives 4 KB at a time.


async def run_process(
    argv: Sequence[str],
    sink: Sink,
    *,
    kill: Callable[[int], None],
    cwd: Path,
    env: Mapping[str, str],
    timeout: float,
    pass_fds: Sequence[int] = (),
) -> int | None:
    """Run the process and return its exit status, or None after a time-out."""
    async with running(argv, sink, kill=kill, cwd=cwd, env=env, pass_fds=pass_fds) as process:
        try:
            async with time_limit(timeout):
                return await process.wait()
        except TimeoutError:
            return None


@contextlib.asynccontextmanager
async def running(
    argv: Sequence[str],
    sink: Sink,
    *,
    kill: Callable[[int], None],
    cwd: Path,
    env: Mapping[str, str],
    stdin: int = asyncio.subprocess.DEVNULL,
    pass_fds: Sequence[int] = (),
    terminal: Terminal | None = None,
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run a process during the block. If it is still running at the end, `kill(pid)` must kill its whole tree."""
    loop = asyncio.get_running_loop()
    # Not asyncio's pipe: with that, waiting for the process also waits for every child that holds its output open.
    reader, writer = (os.dup(terminal.ours), os.dup(terminal.theirs)) if terminal else os.pipe()
    os.set_blocking(reader, False)

    def pump() -> bool:
        try:
            chunk = os.read(reader, _CHUNK)
        except BlockingIOError:
            return False
        sink(chunk)
        return True

    loop.add_reader(reader, pump)
    try:
        starting = asyncio.create_subprocess_exec(
            *argv,
            stdin=stdin,
            stdout=writer,
            stderr=writer,
            cwd=cwd,
            env=env,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        async with owned(starting, kill) as process:
            yield process
    finally:
        loop.remove_reader(reader)
        try:
            for _ in range(_CHUNKS_LEFT_IN_A_PIPE):
                if not pump():
                    break
        finally:
            os.close(reader)
            os.close(writer)


@contextlib.asynccontextmanager
async def owned(
    starting: Awaitable[asyncio.subprocess.Process], kill: Callable[[int], None]
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Start a process, and kill it if it is still running when the block ends."""
    process = await started(starting, kill)
    try:
        yield process
    finally:
        if process.returncode is None:
            kill(process.pid)
            await process.wait()


async def started(
    starting: Awaitable[asyncio.subprocess.Process], kill: Callable[[int], None]
) -> asyncio.subprocess.Process:
    """Start a process. If cancelled meanwhile, use `kill`: asyncio would kill the process but leave its children."""
    task = asyncio.ensure_future(starting)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled() and not task.exception():
            process = task.result()
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    kill(process.pid)
                await _drained(process)
        raise


async def _drained(process: asyncio.subprocess.Process) -> None:
    """asyncio reports a killed process's end only once its pipes are read to theirs."""
    with contextlib.suppress(TimeoutError):  # A child that has left its group may hold them open.
        await in_time(process.communicate(), _SECONDS_TO_DIE)


@dataclass(frozen=True)
class Finished:
    status: int
    stdout: bytes
    stderr: bytes


class TooMuchOutput(Exception):
    """A process has printed more than its caller takes."""


def kill_group(pid: int) -> None:
    """Kill a process that was started in a session of its own, and its children, if any are still running."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


async def output_of(
    argv: Sequence[str | Path],
    *,
    cwd: Path | str,
    seconds: float,
    env: Mapping[str, str] | None = None,
    stdin: bytes = b"",
    most_bytes: float = math.inf,
) -> Finished:
    """Run a program on the host to its end. Raises TimeoutError, TooMuchOutput or OSError, and leaves no process.

    It has a session of its own, so the terminal's Ctrl+C does not reach it.
    """
    pipe = asyncio.subprocess.PIPE
    given = pipe if stdin else asyncio.subprocess.DEVNULL
    starting = asyncio.create_subprocess_exec(
        *argv, stdin=given, stdout=pipe, stderr=pipe, cwd=cwd, env=env, start_new_session=True
    )
    process = await started(starting, kill_group)

    async def feed() -> bytes:
        if process.stdin:
            with contextlib.suppress(ConnectionError), contextlib.closing(process.stdin):
                process.stdin.write(stdin)
                await process.stdin.drain()
        return b""

    async def drain(stream: asyncio.StreamReader | None) -> bytes:
        content = bytearray()
        while stream and (chunk := await stream.read(_CHUNK)):
            content += chunk
            if len(content) > most_bytes:
                raise TooMuchOutput
        return bytes(content)

    try:
        async with time_limit(seconds):
            _, stdout, stderr = await together([feed(), drain(process.stdout), drain(process.stderr)])
            return Finished(await process.wait(), stdout, stderr)
    except BaseException:
        kill_group(process.pid)
        await _drained(process)
        raise
