"""Runs a command outside the sandbox."""

import contextlib
import os
import signal
import sys
from pathlib import Path

from enki_tui.sandbox.environment import UNATTENDED, utf_8_locale
from enki_tui.sandbox.names import as_os_text
from enki_tui.sandbox.process import Sink, run_process

_SUPERVISOR = Path(__file__).with_name("supervisor.py")


def supervised(command: str, lifeline: int) -> list[str]:
    """A command line that runs `command`, and kills all its processes once the pipe that `lifeline` reads is closed."""
    return [sys.executable, "-I", "-S", "-X", "utf8", str(_SUPERVISOR), str(lifeline), command]


def kill_group(pid: int) -> None:
    """Kill a process that was started in a session of its own, and its children, if any are still running."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


async def run_on_host(command: str, sink: Sink, *, cwd: Path, timeout: float) -> int | None:
    theirs, ours = os.pipe()
    with open(theirs, "rb"), open(ours, "wb") as lifeline:
        argv = supervised(as_os_text(command), theirs)
        env = dict(os.environ) | UNATTENDED | utf_8_locale()
        return await run_process(
            argv, sink, kill=lambda _: lifeline.close(), cwd=cwd, env=env, timeout=timeout, pass_fds=[theirs]
        )
