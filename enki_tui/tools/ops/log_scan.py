"""Reads logs block by block, and groups the matching lines that differ only in their numbers."""

import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

import regex

from enki_tui.core.errors import ToolError
from enki_tui.tools.ops.log_times import time_of

_BLOCK = 1 << 20
_KEPT_OF_A_LINE = 500
_MOST_GROUPS = 5_000
_LINES_BACK = 200  # To the line that dates a stack trace.
_PATTERN_SECONDS = 10
_IDENTIFIER = re.compile(rb"[0-9a-f][0-9a-f-]{7,}")
_ERROR_STATUS = re.compile(rb'(?:" |(?:status|code|HTTP)\W{1,3})([45]\d\d)\b')
_MONTH_FIRST = re.compile(rb"[A-Z][a-z][a-z] +(?=\d)")


@dataclass(slots=True)
class Group:
    count: int
    first: tuple[str, int, bytes]  # The source, the line's number and its text.
    last: tuple[str, int, bytes]


@dataclass
class Scan:
    pattern: "regex.Pattern[bytes]"
    since: float | None
    until: float | None
    deadline: float
    abandoned: threading.Event
    groups: dict[bytes, Group] = field(default_factory=dict)
    matches: int = 0
    undated: int = 0
    ungrouped: int = 0
    bytes_read: int = 0

    @property
    def is_over(self) -> bool:
        return self.abandoned.is_set() or time.monotonic() > self.deadline

    def read(self, source: str, file: IO[bytes], written_by: float) -> None:
        number, dated = 1, None
        for block in _blocks(file):
            counted_to = 0
            for start, end in self._matching_lines(block):
                number += block.count(b"\n", counted_to, start)
                if self.since is not None or self.until is not None:
                    dated = _date_before(block, counted_to, end, written_by) or dated
                counted_to = start
                if self._is_in_time(dated):
                    self._take((source, number, block[start : min(end, start + _KEPT_OF_A_LINE)]))
            number += block.count(b"\n", counted_to)
            dated = _date_before(block, counted_to, len(block), written_by) or dated
            self.bytes_read += len(block)
            if self.is_over:
                return

    def _matching_lines(self, block: bytes) -> Iterator[tuple[int, int]]:
        end = -1
        try:
            while found := self.pattern.search(block, end + 1, timeout=_PATTERN_SECONDS, concurrent=True):
                start = block.rfind(b"\n", 0, found.start()) + 1
                end = at if (at := block.find(b"\n", found.start())) >= 0 else len(block)
                # \s and [^x] may have run on into the next line.
                if start < end and (
                    found.end() <= end or self.pattern.search(block, start, end, timeout=_PATTERN_SECONDS)
                ):
                    yield start, end
                if end + 1 >= len(block):
                    return
        except TimeoutError:
            raise ToolError("The pattern takes too long to match; make it simpler.") from None

    def _is_in_time(self, dated: float | None) -> bool:
        if dated is None:
            self.undated += self.since is not None or self.until is not None
            return True
        return (self.since is None or dated >= int(self.since)) and (self.until is None or dated <= self.until)

    def _take(self, line: tuple[str, int, bytes]) -> None:
        self.matches += 1
        text = line[2][month.end() :] if (month := _MONTH_FIRST.match(line[2])) else line[2]
        status = _ERROR_STATUS.search(text)
        key = _IDENTIFIER.sub(b"", text).translate(None, b"0123456789 \r")[:200] + (status[1] if status else b"")
        if group := self.groups.get(key):
            group.count, group.last = group.count + 1, line
        else:
            if len(self.groups) == _MOST_GROUPS:  # The rarest and oldest make room.
                for rare in sorted(self.groups, key=lambda key: self.groups[key].count)[: _MOST_GROUPS // 2]:
                    self.ungrouped += self.groups.pop(rare).count
            self.groups[key] = Group(1, line, line)


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Whole lines, but for one that is longer than a block."""
    while block := file.read(_BLOCK):
        yield block + file.readline(_BLOCK)


def _date_before(block: bytes, floor: int, end: int, written_by: float) -> float | None:
    for _ in range(_LINES_BACK):
        start = max(block.rfind(b"\n", floor, end) + 1, floor)
        if (dated := time_of(block[start:end][:_KEPT_OF_A_LINE], written_by)) or start <= floor:
            return dated
        end = start - 1
    return None
