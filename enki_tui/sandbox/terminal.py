"""A pseudo-terminal for a command that is typed into. It is the command's own, and never the user's."""

import asyncio
import os
import termios
from typing import Self

_ROWS_AND_COLUMNS = (50, 160)
_RETRY_SECONDS = 0.02


class Terminal:
    def __init__(self) -> None:
        self.ours, self.theirs = os.openpty()
        self.is_open = True
        termios.tcsetwinsize(self.theirs, _ROWS_AND_COLUMNS)
        os.set_blocking(self.ours, False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.is_open = False
        os.close(self.ours)
        os.close(self.theirs)

    async def type(self, keys: bytes, seconds: float) -> int:
        """Returns how many bytes it took. That is fewer if the command ends, or does not read them in time."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + seconds
        typed = 0
        while typed < len(keys) and self.is_open and loop.time() < deadline:
            try:
                typed += os.write(self.ours, keys[typed:])
            except BlockingIOError:
                await asyncio.sleep(_RETRY_SECONDS)
        return typed
