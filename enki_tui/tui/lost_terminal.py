"""Ends an embedded app when its terminal has gone. Textual would read it in a busy loop, and never finish a write."""

import asyncio
import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

_CHECK_SECONDS = 1
_STDIN = 0
_STDERR = 2


class _Screen(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)  # An error would end Textual's writing thread, and nobody would empty its queue.


@contextlib.contextmanager
def on_lost_terminal(leave: Callable[[], None]) -> Iterator[None]:
    async def watch() -> None:
        # No SIGHUP comes if the shell has died, or does not pass it on.
        while os.isatty(_STDIN):
            await asyncio.sleep(_CHECK_SECONDS)
        leave()

    with contextlib.ExitStack() as stack:
        if os.isatty(_STDIN) and (usual := sys.__stderr__):
            stack.callback(asyncio.create_task(watch()).cancel)
            screen = io.BufferedWriter(_Screen(_STDERR, "w", closefd=False))
            stack.callback(setattr, sys, "__stderr__", usual)
            vars(sys)["__stderr__"] = io.TextIOWrapper(screen, usual.encoding, usual.errors)
        yield
