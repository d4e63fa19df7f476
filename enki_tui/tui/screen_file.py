"""Where a detachable app draws. Textual would wait for ever for a terminal that has stalled, and the turn with it."""

import io
import os
import select
import sys
from typing import Any

_STDERR = 2
_STALLED_SECONDS = 1


class ScreenFile(io.FileIO):
    """Drops what is written while nobody watches, and from when the viewer has stopped reading."""

    def __init__(self) -> None:
        # Opened anew, since the user's editor shares the usual descriptor and expects it to block.
        super().__init__(os.open(os.ttyname(_STDERR), os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY), "w")
        self.is_muted = False
        self.is_stalled = False

    def take_over(self) -> None:
        """Textual draws on `sys.__stderr__`."""
        usual = sys.__stderr__
        assert usual
        vars(sys)["__stderr__"] = io.TextIOWrapper(io.BufferedWriter(self), usual.encoding, usual.errors)

    def has_room(self, seconds: float = 0) -> bool:
        return bool(select.select([], [self], [], seconds)[1])

    def write(self, data: Any) -> int:
        while not (self.is_muted or self.is_stalled):
            try:
                if written := super().write(data):
                    return written
            except OSError:
                break
            self.is_stalled = not self.has_room(_STALLED_SECONDS)
        return len(data)
