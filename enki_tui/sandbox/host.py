"""Runs a command under the supervisor: on the host, or confined by a back end that has no namespaces."""

import marshal
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from enki_tui.core.errors import EnkiballError
from enki_tui.sandbox.backends.interface import Ended
from enki_tui.sandbox.clock import Clock
from enki_tui.sandbox.environment import UNATTENDED, utf_8_locale
from enki_tui.sandbox.names import as_os_text
from enki_tui.sandbox.process import Sink, running
from enki_tui.sandbox.terminal import Terminal

# Resolved now, since a virtualenv's link to it may lie where commands can replace it.
_PYTHON = os.path.realpath(sys.executable)


def python_script(name: str) -> list[str]:
    """The command line for one of this package's scripts, which need only the standard library."""
    return [_PYTHON, "-I", "-S", "-X", "utf8", str(Path(__file__).with_name(name))]


def supervised(command: str, lifeline: int) -> list[str]:
    """A command line that runs `command`, and kills all its processes once the pipe that `lifeline` reads is closed."""
    return [*python_script("supervisor.py"), str(lifeline), command]


async def run_on_host(
    command: str,
    sink: Sink,
    *,
    cwd: Path,
    timeout: float,
    terminal: Terminal | None = None,
    variables: Mapping[str, str] | None = None,
) -> Ended:
    env = dict(os.environ) | UNATTENDED | utf_8_locale() | dict(variables or {})
    return await run_supervised(command, sink, Clock(timeout), cwd=cwd, env=env, terminal=terminal)


async def run_supervised(
    command: str,
    sink: Sink,
    clock: Clock,
    *,
    cwd: Path,
    env: Mapping[str, str],
    confinement: Mapping[str, object] | None = None,
    pass_fds: Sequence[int] = (),
    terminal: Terminal | None = None,
) -> Ended:
    """`confinement` holds more keys of the supervisor's plan."""
    theirs, ours = os.pipe()
    with open(theirs, "rb"), open(ours, "wb") as lifeline, _memory_file() as plan:
        encoded_env = {os.fsencode(name): os.fsencode(value) for name, value in env.items()}
        os.write(plan.fileno(), marshal.dumps({"env": encoded_env, "terminal": bool(terminal), **(confinement or {})}))
        argv = [*supervised(as_os_text(command), theirs), str(plan.fileno())]
        fds = [theirs, plan.fileno(), *pass_fds]
        try:
            async with (
                running(
                    argv,
                    sink,
                    kill=lambda _: lifeline.close(),
                    cwd=cwd,
                    env=loader_variables(),
                    pass_fds=fds,
                    terminal=terminal,
                ) as process,
                clock.running(),
            ):
                status = await process.wait()
        except TimeoutError:
            return Ended(None)
        plan.seek(0)
        answer = marshal.load(plan)
    if "error" in answer:
        raise EnkiballError("sandbox", f"The command could not be started: {answer['error']}. Try --doctor.")
    return Ended(status, answer.get("killed", []))


def loader_variables() -> dict[str, str]:
    """The environment for `python_script`: only the part of the library path that leads to Python's own folder."""
    prefix = os.path.realpath(sys.base_prefix) + os.sep
    folders = map(os.path.realpath, filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)))
    own = os.pathsep.join(folder for folder in folders if folder.startswith(prefix))
    return {"LD_LIBRARY_PATH": own} if own else {}


def _memory_file() -> IO[bytes]:
    """The plan holds the environment, which should reach no disk, and a full disk should stop no command."""
    if hasattr(os, "memfd_create"):  # Conda's Pythons lack it, even on Linux.
        return open(os.memfd_create("plan"), "r+b", buffering=0)
    return tempfile.TemporaryFile(buffering=0, dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None)
