"""Reads logs block by block, and groups the matching lines by their kind."""

import math
import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import IO, Any, NamedTuple

import regex

from enki_tui.core.errors import ToolError
from enki_tui.tools.ops.log_kinds import Kind, kind_of
from enki_tui.tools.ops.log_levels import Level, level_of
from enki_tui.tools.ops.log_times import STRETCH_SECONDS, Clock, stretches_in

_BLOCK = 1 << 20
_MAX_LINE_BYTES = 500
_CUT = "…".encode()
_MOST_GROUPS = 5_000
_LINES_BACK = 200  # How far back to look for a timestamp, such as that of the line before a stack trace.
_MISSES_BEFORE_A_LOOK_AHEAD = 200
_PATTERN_SECONDS = 10
_CAN_BACKTRACK = re.compile(r"[*+?{(]")
_LineMatch = tuple[int, int, int]  # Where a line starts, matches and ends.


class Line(NamedTuple):
    """A matching line. Lines sort by time, and then in the order in which they were read."""

    time: float
    ordinal: int
    source: str
    number: int
    text: bytes
    is_dated: bool


@dataclass
class Group:
    """The matching lines of one kind: their number, the first and the last."""

    count: int
    first: Line
    last: Line

    @cached_property
    def level(self) -> Level:
        return level_of(self.first.text)


@dataclass
class Scan:
    """One search through any number of logs, with the groups that it has found so far."""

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
    _last_files_end: float = -math.inf  # The last time in the previous file. Lines without a time sort there.

    @property
    def is_over(self) -> bool:
        return self.abandoned.is_set() or time.monotonic() > self.deadline

    def read(self, source: str, file: IO[bytes], written_by: float) -> None:
        number = 1
        dated = None
        clock = Clock(written_by)
        for block in _blocks(file):
            self._read_block(source, block, number, dated, clock)
            number += block.count(b"\n")
            dated = _date_before(block, 0, len(block), clock) or dated
            self.bytes_read += len(block)
            if self.is_over:
                break
        self._last_files_end = dated or self._last_files_end

    def _read_block(self, source: str, block: bytes, number: int, dated: float | None, clock: Clock) -> None:
        counted_to = 0
        misses = 0
        by_time = self.since is not None or self.until is not None
        for start, at, end in self._matching_lines(block):
            number += block.count(b"\n", counted_to, start)
            line = block[start:end]
            if own := clock.time_of(line):
                dated = own
            elif start - 1 > counted_to:
                dated = _date_before(block, counted_to, start - 1, clock) or dated
            counted_to = end
            if not by_time or dated is None or self._overlaps(dated):
                if by_time and dated is None:
                    self.undated += 1
                moment = dated or self._last_files_end
                text = _excerpt(line, at - start)
                self._add_line(kind_of(line), Line(moment, self.matches, source, number, text, dated is not None))
            else:
                misses += 1
                if misses == _MISSES_BEFORE_A_LOOK_AHEAD and not self._may_be_in_time_range(block[end:], clock):
                    return

    def _may_be_in_time_range(self, lines: bytes, clock: Clock) -> bool:
        """Checks every timestamp, because a log need not be in order."""
        return any(self._overlaps(start, STRETCH_SECONDS) for start in stretches_in(lines, clock.written_by))

    def _matching_lines(self, block: bytes) -> Iterator[_LineMatch]:
        source = self.pattern.pattern
        # Setting a timeout takes several times as long as finding a word in a line, so do it only when needed.
        seconds = _PATTERN_SECONDS if _CAN_BACKTRACK.search(str(source)) else None
        try:
            if isinstance(source, str):
                yield from _decoded_matches(self.pattern, block, seconds)
            else:
                yield from _matches(self.pattern, block, seconds)
        except TimeoutError:
            raise ToolError("The pattern takes too long to match; make it simpler.") from None

    def _overlaps(self, start: float, seconds: float = 0) -> bool:
        """Compares whole seconds, since many logs have no finer resolution."""
        is_late_enough = self.since is None or start + seconds >= int(self.since)
        return is_late_enough and (self.until is None or int(start) <= self.until)

    def _add_line(self, key: Kind, line: Line) -> None:
        self.matches += 1
        if group := self.groups.get(key):
            group.count += 1
            if line > group.last:
                group.last = line
            elif line < group.first:
                group.first = line
        else:
            if len(self.groups) == _MOST_GROUPS:
                self._make_room()
            self.groups[key] = Group(1, line, line)

    def _make_room(self) -> None:
        """Evict half the groups: the least severe first, then the rarest and oldest. The most common tenth stays."""
        rare = sorted(self.groups, key=lambda key: self.groups[key].count)[: -_MOST_GROUPS // 10]
        for key in sorted(rare, key=lambda key: -self.groups[key].level)[: _MOST_GROUPS // 2]:
            self.ungrouped += self.groups.pop(key).count


def compiled(source: str) -> "regex.Pattern[Any]":
    """An ASCII pattern is compiled for bytes, which is faster. Any other needs text, for case and character length."""
    given: Any = (source.encode() or b"^") if source.isascii() else source
    return regex.compile(given, regex.IGNORECASE | regex.MULTILINE)


def _matches(pattern: "regex.Pattern[bytes]", block: bytes, seconds: float | None) -> Iterator[_LineMatch]:
    end = -1
    while end + 1 < len(block) and (found := pattern.search(block, end + 1, timeout=seconds, concurrent=True)):
        start = block.rfind(b"\n", 0, found.start()) + 1
        end = block.find(b"\n", found.start())
        if end < 0:
            end = len(block)
        # \s and [^x] may have run on into the next line.
        if start < end and (found.end() <= end or pattern.search(block, start, end, timeout=seconds)):
            yield start, found.start(), end


def _decoded_matches(pattern: "regex.Pattern[str]", block: bytes, seconds: float | None) -> Iterator[_LineMatch]:
    for line in re.finditer(rb".+", block):
        text = line[0].decode(errors="replace")
        if found := pattern.search(text, timeout=seconds):
            yield line.start(), line.start() + len(text[: found.start()].encode()), line.end()


def _excerpt(line: bytes, at: int) -> bytes:
    """Shorten a long line to its start and the part around the match."""
    if len(line) <= _MAX_LINE_BYTES:
        return line
    part = _MAX_LINE_BYTES // 4
    if at < 3 * part:
        return line[:_MAX_LINE_BYTES] + _CUT
    excerpt = line[:part] + _CUT + line[at - part : at + 2 * part]
    return excerpt + _CUT if at + 2 * part < len(line) else excerpt


def _blocks(file: IO[bytes]) -> Iterator[bytes]:
    """Blocks of whole lines. Only a line that is longer than a block is split."""
    while block := file.read(_BLOCK):
        yield (block + file.readline(_BLOCK)).replace(b"\r\n", b"\n")


def _date_before(block: bytes, floor: int, end: int, clock: Clock) -> float | None:
    for _ in range(_LINES_BACK):
        start = max(block.rfind(b"\n", floor, end) + 1, floor)
        dated = clock.time_of(block[start:end])
        if dated or start <= floor:
            return dated
        end = start - 1
    return None
