"""Looks through a log without decoding it, which is fifty times quicker."""

import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from enki_tui.core.entries import Entry, History
from enki_tui.core.timeline import Stretch, what_happened
from enki_tui.sessions.record import Record, decode_without_carried

_STRETCH_BYTES = 64_000
_MARKS = b"*`~"  # Markdown's, which are not drawn.
_HISTORY = b'\n{"type":"history"'
_OPENINGS = (b'\n{"type":"assistant"', b'\n{"type":"user"')
# JSON writes these as they are, and lowering their bytes is all that letter case needs.
_AS_STORED = re.compile(r"[A-Za-z0-9]+|[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]+")


def stored_parts(words: Iterable[str]) -> list[bytes]:
    """What a lowered line of a log must hold, if its entry holds the words."""
    return [part.lower().encode() for word in words for part in _AS_STORED.findall(word)]


@dataclass
class _Stretch(Stretch):
    record: Record
    start: int
    size: int
    heading: str = ""  # What the screen says of the history entry that it starts with.

    def may_contain(self, words: Sequence[str]) -> bool:
        lowered = self._bytes().lower().translate(None, _MARKS) + self.heading.lower().encode()
        return all(part in lowered for part in stored_parts(words))

    def read(self) -> list[Entry]:
        return list(filter(None, map(decode_without_carried, self._bytes().splitlines())))

    def _bytes(self) -> bytes:
        with self.record.open() as file:
            file.seek(self.start)
            return file.read(self.size)


def stretches_of(record: Record) -> Iterator[Stretch]:
    """The current branch, the newest stretch first."""
    with record.open() as file:
        if not (end := file.seek(0, 2)):
            return
        with mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ) as content:
            while end:
                start = following = _start_before(content, max(end - _STRETCH_BYTES, 0))
                heading = ""
                if at := content.rfind(_HISTORY, max(start - 1, 0), end) + 1:
                    entry = decode_without_carried(content[at : content.find(b"\n", at, end) + 1 or end])
                    start = at
                    following = record.end_of(entry.parent or 0) if isinstance(entry, History) else at
                    heading = what_happened(entry) if isinstance(entry, History) else ""
                yield _Stretch(record, start, end - start, heading)
                end = min(following, start)


def _start_before(content: mmap.mmap, end: int) -> int:
    """Of the last line that a user's message or a reply begins."""
    start = 0
    for opening in _OPENINGS:
        start = max(content.rfind(opening, start, end) + 1, start)
    return start
