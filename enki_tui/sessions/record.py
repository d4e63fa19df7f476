"""A stored session, for reading. It takes no lock, so the session may be open and growing."""

import io
import json
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Entry, History, Notice, Part, Reply, ToolCall, ToolResult, UserMessage
from enki_tui.core.errors import EnkiballError
from enki_tui.core.ports import Blobs
from enki_tui.core.text import well_formed
from enki_tui.core.timeline import on_the_line
from enki_tui.sessions.blobs import BlobFolder
from enki_tui.sessions.family import blob_folder, folder_file
from enki_tui.sessions.reader import decode, lines_backwards, read_header, read_tail

_BULKY = (b'{"type":"assistant"', b'{"type":"tool_result"', b'{"type":"prefix"')
_CARRIED = b',"entries":['


class Record:
    """Read-only access to a stored session's log."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.id = path.stem
        self.blobs: Blobs = BlobFolder(blob_folder(path))

    def header(self) -> dict[str, Any]:
        with self.open() as file:
            return read_header(file, self.path)

    def folder(self) -> str:
        """The workspace that it belongs to now; empty if that is not known."""
        try:
            return os.fsdecode(folder_file(self.path).read_bytes())
        except OSError:
            return str(self.header().get("cwd", ""))

    def forwards(self, start: int = 0) -> Iterator[tuple[Entry, int]]:
        """Each entry from the byte `start` on, with the offset after it. History entries omit what they carry."""
        with self.open() as file:
            file.seek(start)
            for line in file:
                start += len(line)
                if entry := decode_without_carried(line):
                    yield entry, start

    def backwards(self, end: int | None = None) -> Iterator[Entry]:
        with self.open() as file:
            yield from filter(None, (decode_without_carried(line) for _, line in lines_backwards(file, end)))

    def line(self, end: int | None = None) -> list[Entry]:
        """The entries of the current branch, oldest first."""
        return list(on_the_line(self.backwards(end)))[::-1]

    def outline(self) -> list[Entry]:
        """The entries without the replies and results, which are the bulk of a log."""
        return self.outline_from(0)[0]

    def outline_from(self, start: int) -> tuple[list[Entry], int]:
        """From that byte on. Also returns the offset after the last whole line."""
        entries = []
        with self.open() as file:
            file.seek(start)
            for line in file:
                start += len(line) if line.endswith(b"\n") else 0
                if not line.startswith(_BULKY) and (entry := decode_without_carried(line)):
                    entries.append(entry)
        return entries, start

    def entry(self, number: int) -> Entry | None:
        end = self.end_of(number)
        return next(self.backwards(end), None) if end else None

    def end_of(self, number: int) -> int:
        """The offset after the last whole entry up to that id, found by bisection since the ids rise."""
        with self.open() as file:
            low, high = 0, file.seek(0, io.SEEK_END)
            if not high:
                return 0
            with mmap.mmap(file.fileno(), high, access=mmap.ACCESS_READ) as content:
                while low < high:
                    start = max(content.rfind(b"\n", low, (low + high) // 2) + 1, low)
                    entry, end = _first_entry(content, start, high)
                    if entry and entry.id <= number:
                        low = end
                    else:
                        high = start
            return low

    def conversation_at(self, number: int) -> Conversation:
        with self.open() as file:
            return Conversation(read_tail(file, self.end_of(number)).entries)

    def content(self, entry: Entry) -> IO[bytes]:
        """All the text that the entry holds, in UTF-8."""
        whole = self.blobs.open(entry.blob) if isinstance(entry, ToolResult) and entry.blob else None
        return whole or io.BytesIO(well_formed(_text_of(entry)).encode())

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self._bytes() as file:
                yield file
        except OSError as error:
            raise EnkiballError("storage", f"Cannot read {self.path}: {error.strerror}.") from None

    def _bytes(self) -> IO[bytes]:
        # A session in which nothing has happened has no file yet.
        return self.path.open("rb") if self.path.exists() else io.BytesIO()


def decode_without_carried(line: bytes) -> Entry | None:
    """Decode a line, but skip the entries that a history entry carries, which can be large."""
    if line.startswith(b'{"type":"history"'):
        at = line.find(_CARRIED)
        if at > 0 and line.rstrip().endswith(b"]}") and b'"reason":' in line[:at]:
            line = line[:at] + _CARRIED + b"]}"
    entry = decode(line)
    return entry if isinstance(entry, Entry) else None


def _first_entry(content: mmap.mmap, start: int, stop: int) -> tuple[Entry | None, int]:
    while start < stop:
        end = content.find(b"\n", start, stop) + 1 or stop
        if entry := decode_without_carried(content[start:end]):
            return entry, end
        start = end
    return None, stop


def _text_of(entry: Entry) -> str:
    if isinstance(entry, Reply):
        return "\n".join(map(text_of_part, entry.parts))
    if isinstance(entry, UserMessage):
        return "\n".join([entry.text, *(f"[image {image.name}]" for image in entry.images)])
    if isinstance(entry, History):
        return str(entry.data.get("summary", ""))
    return entry.text if isinstance(entry, Notice | ToolResult) else ""


def text_of_part(part: Part) -> str:
    """A reply's content is these, with a line break between them."""
    return _call_text(part) if isinstance(part, ToolCall) else part.text


def _call_text(call: ToolCall) -> str:
    """The call as text, with its strings unescaped so that a search finds them as they were written."""
    if (arguments := call.parsed_or_none()) is None:
        return f"{call.name} {call.arguments}"
    values = (v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in arguments.values())
    return "\n".join([call.name, *(f"{key}: {value}" for key, value in zip(arguments, values, strict=True))])
