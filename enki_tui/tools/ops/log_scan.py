"""Reads logs block by block, and groups the matching lines by their kind."""

import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO, Any

import regex

from enki_tui.core.errors import ToolError
from enki_tui.tools.ops.log_kinds import Kind, kind_of
from enki_tui.tools.ops.log_times import time_of

_BLOCK = 1 << 20
_KEPT_OF_A_LINE = 500
_CUT = "…".encode()
_MOST_GROUPS = 5_000
_LINES_BACK = 200  # To the line that dates a stack trace.
_PATTERN_SECONDS = 10
_CAN_BACKTRACK = re.compile(r"[*+?{(]")
_Place = tuple[int, int, int]  # Where a line starts, matches and ends.


@dataclass(slots=True)
class Group:
    count: int
    first: tuple[str, int, bytes]  # The source, the line's number and its text.
    last: tuple[str, int, bytes]


@dataclass
class Scan:
    pattern: "regex.Pattern[Any]"
    since: float | None
    until: float | None
    deadline: float
    abandoned: threading.Event
    groups: dict[Kind, Group] = field(default_factory=dict)
    matches: int = 0
    undated: int = 0
    ungrouped: int = 0
    bytes_read: int = 0

    @property
    def is_over(self) -> bool:
        return self.abandoned.is_set() or time.monotonic() > self.deadline

    def read(self, source: str, file: IO[bytes], written_by: float) -> None:
        number, dated, by_time = 1, None, self.since is not None or self.until is not None
        for block in _blocks(file):
            counted_to = 0
            for start, at, end in self._matching_lines(block):
                number += block.count(b"\n", counted_to, start)
                if by_time:
                    dated = _date_before(block, counted_to, end, written_by) or dated
                counted_to = start
                if not by_time or self._is_in_time(dated):
                    line = block[start:end]
                    self._take(kind_of(line), (source, number, _excerpt(line, at - start)))
            number += block.count(b"\n", counted_to)
            dated = _date_before(block, counted_to, len(block), written_by) or dated
            self.bytes_read += len(block)
            if self.is_over:
                return

    def _matching_lines(self, block: bytes) -> Iterator[_Place]:
        source = self.pattern.pattern
        # Setting a time limit takes several times as long as finding a word in a line.
        seconds = _PATTERN_SECONDS if _CAN_BACKTRACK.search(str(source)) else None
        try:
            yield from (_decoded_matches if isinstance(source, str) else _matches)(self.pattern, block, seconds)
        except TimeoutError:
            raise ToolError("The pattern takes too long to match; make it simpler.") from None

    def _is_in_time(self, dated: float | None) -> bool:
        if dated is None:
            self.undated += 1
            return True
        return (self.since is None or dated >= int(self.since)) and (self.until is None or dated <= self.until)

    def _take(self, key: Kind, line: tuple[str, int, bytes]) -> None:
        self.matches += 1
        if group := self.groups.get(key):
            group.count, group.last = group.count + 1, line
        else:
            if len(self.groups) == _MOST_GROUPS:  # The rarest and oldest make room.
                for rare in sorted(self.groups, key=lambda key: self.groups[key].count)[: _MOST_GROUPS // 2]:
                    self.ungrouped += self.groups.pop(rare).count
            self.groups[key] = Group(1, line, line)


def compiled(source: str) -> "regex.Pattern[Any]":
    """Bytes are searched faster, but only text knows the case and the length of other characters."""
    given: Any = source if not source.isascii() else source.encode() or b"^"
    return regex.compile(given, regex.IGNORECASE | regex.MULTILINE)


def _matches(pattern: "regex.Pattern[bytes]", block: bytes, seconds: float | None) -> Iterator[_Place]:
    end = -1
    while end + 1 < len(block) and (found := pattern.search(block, end + 1, timeout=seconds, concurrent=True)):
        start = block.rfind(b"\n", 0, found.start()) + 1
        end = at if (at := block.find(b"\n", found.start())) >= 0 else len(block)
        # \s and [^x] may have run on into the next line.
        if start < end and (found.end() <= end or pattern.search(block, start, end, timeout=seconds)):
            yield start, found.start(), end


def _decoded_matches(pattern: "regex.Pattern[str]", block: bytes, seconds: float | None) -> Iterator[_Place]:
    for line in re.finditer(rb".+", block):
        if found := pattern.search(text := line[0].decode(errors="replace"), timeout=seconds):
            yield line.start(), line.start() + len(text[: found.start()].encode()), line.end()


def _excerpt(line: bytes, at: int) -> bytes:
    """Its start, and what is around the match."""
    if len(line) <= _KEPT_OF_A_LINE:
        return line
    part = _KEPT_OF_A_LINE // 4
    if at < 3 * part:
        return line[:_KEPT_OF_A_LINE] + _CUT
    return line[:part] + _CUT + line[at - part : at + 2 * part] + _CUT * (at + 2 * part < len(line))


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Whole lines, but for one that is longer than a block."""
    while block := file.read(_BLOCK):
        yield (block + file.readline(_BLOCK)).replace(b"\r\n", b"\n")


def _date_before(block: bytes, floor: int, end: int, written_by: float) -> float | None:
    for _ in range(_LINES_BACK):
        start = max(block.rfind(b"\n", floor, end) + 1, floor)
        if (dated := time_of(block[start:end], written_by)) or start <= floor:
            return dated
        end = start - 1
    return None
