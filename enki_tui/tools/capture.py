"""Collects a command's output in bounded memory, however much there is."""

import asyncio
import codecs
import contextlib
import tempfile
from collections import deque
from collections.abc import Callable
from typing import IO

from enki_tui.core.text import plain
from enki_tui.core.tool import MAX_RESULT_BYTES, MAX_STORED_BYTES

_END_BYTES = 1_000_000
_LIVE_BYTES = 8_000
_LIVE_SECONDS = 0.05
_SLICE = 1 << 16


class Capture:
    """Keeps the end of the output in memory. Earlier output goes to a temporary file, until that is full."""

    def __init__(self, show: Callable[[str], None], *, shows_all: bool = False) -> None:
        """`shows_all` is for output that the model reads as it comes. A screen needs only the end of a flood."""
        self._show = show
        self._live_room = _END_BYTES if shows_all else _LIVE_BYTES
        self._live_skipped = 0
        self._after_cr = False
        self._end: deque[bytes] = deque()
        self._end_size = 0
        self._file: IO[bytes] | None = None
        self._room = MAX_STORED_BYTES - 3 * _END_BYTES - 4 * _SLICE  # An invalid byte grows to three.
        self._start = ""
        self._dropped = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._live = b""
        self._live_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._live_timer: asyncio.TimerHandle | None = None

    def feed(self, chunk: bytes) -> None:
        self._end.append(chunk)
        self._end_size += len(chunk)
        while self._end_size > _END_BYTES:
            self._end_size -= len(self._end[0])
            self._write_to_file(self._end.popleft())
        self._live_skipped += max(len(self._live) + len(chunk) - self._live_room, 0)
        self._live = (self._live + chunk)[-self._live_room :]
        if self._live_timer is None:
            self._live_timer = asyncio.get_running_loop().call_later(_LIVE_SECONDS, self.flush_live)

    def flush_live(self) -> None:
        if self._live_timer:
            self._live_timer.cancel()
        live = self._live.removeprefix(b"\n") if self._after_cr else self._live  # A CRLF may come in two pieces.
        self._after_cr = self._live.endswith(b"\r")
        text = plain(self._live_decoder.decode(live))
        if self._live_skipped:
            text = f"\n[… {self._live_skipped:,} bytes …]\n{text}"
        self._live = b""
        self._live_skipped = 0
        self._live_timer = None
        if text:
            self._show(text)

    def _write_to_file(self, chunk: bytes) -> None:
        if self._room <= 0:
            self._dropped += len(chunk)
            return
        text = plain(self._decoder.decode(chunk))
        if len(self._start) < MAX_RESULT_BYTES:
            self._start += text
        try:
            self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            self._room -= self._file.write(text.encode())
        except OSError:
            self._room = 0
            self._dropped += len(chunk)

    def finish(self, footer: Callable[[str], str]) -> tuple[str, IO[bytes] | None]:
        """The output with `footer(its end)` after it. If it is long, the text is an excerpt and the file has it all."""
        if self._dropped:
            self._decoder.reset()
        end = plain(self._decoder.decode(b"".join(self._end), final=True))
        if self._dropped:
            end = f"\n[{self._dropped:,} bytes here were not kept: at most {MAX_STORED_BYTES:,} are stored.]\n{end}"
        footer_text = footer(end[-4_000:])
        if end and not end.endswith("\n"):
            end += "\n"
        end += footer_text
        if self._file:
            with contextlib.suppress(OSError):
                self._file.write(end.encode())
        return self._start + end, self._file
