"""Runs a provider's api_key_command on the host. Its output is the key, so no message quotes that."""

import asyncio
import contextlib
import os
import signal
import subprocess
from pathlib import Path

from enki_tui.config.endpoints import KeyCommand
from enki_tui.config.secrets import scrubbed
from enki_tui.config.trust import hashes_of
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import one_line
from enki_tui.core.time_limits import time_limit

_SECONDS = 120  # It may wait for a sign-in in the browser.
_LAST_OUTPUT_SECONDS = 1
_MOST_BYTES = 65_536
_STDOUT = 1
_STDERR = 2


class KeyCommandFailed(ConfigError):
    """It ran, and ended with an error."""


async def key_from(command: KeyCommand) -> str:
    if not command.is_trusted:
        raise ConfigError(f"{command.setting} did not run: it is the project's, and no longer in force. See /trust.")
    if command.scripts:
        now = await asyncio.to_thread(hashes_of, command.folder, command.scripts)
        if changed := [name for name, digest in command.scripts.items() if now[name] != digest]:
            why = f"{', '.join(changed)} changed since the project was trusted"
            raise ConfigError(f"{command.setting} did not run: {why}. /trust shows it again.")
    try:
        status, output, complaint = await _run(command)
    except TimeoutError:
        raise ConfigError(f"{command.setting} was stopped after {_SECONDS} s.") from None
    except (OSError, ValueError) as error:
        raise ConfigError(f"{command.setting} could not start: {error}.") from None
    if status:
        said = one_line(scrubbed(complaint, [output]), 300)
        raise KeyCommandFailed(f"{command.setting} failed with status {status}. {said}".strip())
    key = output.removeprefix("Bearer ")
    if not (key and key.isascii() and key.isprintable() and " " not in key and len(key) < _MOST_BYTES):
        raise ConfigError(f"{command.setting} must print the key alone, but printed {'more' if key else 'nothing'}.")
    return key


async def _run(command: KeyCommand) -> tuple[int | None, str, str]:
    transport, process = await asyncio.get_running_loop().subprocess_exec(
        _Process,
        *("/bin/sh", "-c", command.line),
        stdin=subprocess.DEVNULL,
        cwd=command.folder if command.folder.is_dir() else "/",
        env=os.environ | {"PATH": _path_outside(command.workspace)},
        start_new_session=True,
    )
    with contextlib.closing(transport):
        try:
            async with time_limit(_SECONDS):
                await process.exited.wait()
        finally:
            if not process.exited.is_set():
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(transport.get_pid(), signal.SIGKILL)
                await process.exited.wait()
        # A browser or an agent that it has started may keep the pipes open.
        with contextlib.suppress(TimeoutError):
            async with time_limit(_LAST_OUTPUT_SECONDS):
                await process.closed.wait()
    return transport.get_returncode(), process.text(_STDOUT), process.text(_STDERR)


def _path_outside(workspace: Path | None) -> str:
    """Sandboxed commands can write to the workspace, so a program there must not pass for the one that is meant."""
    folders = filter(os.path.isabs, os.get_exec_path())
    return os.pathsep.join(folder for folder in folders if not is_in_workspace(folder, workspace)) or os.defpath


def is_in_workspace(path: str, workspace: Path | None) -> bool:
    """Also if it is a link there that leads out, or one outside that leads in."""
    ways = (Path(path).absolute(), Path(os.path.realpath(os.path.dirname(path))), Path(os.path.realpath(path)))
    return workspace is not None and any(way.is_relative_to(workspace) for way in ways)


class _Process(asyncio.SubprocessProtocol):
    """Keeps the start of each output in memory. Unlike asyncio's own, it tells an exit from the pipes' closing."""

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.closed = asyncio.Event()
        self._outputs = {_STDOUT: bytearray(), _STDERR: bytearray()}

    def text(self, fd: int) -> str:
        return self._outputs[fd].decode("utf-8-sig", "replace").strip()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self._outputs[fd]) <= _MOST_BYTES:
            self._outputs[fd] += data

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
