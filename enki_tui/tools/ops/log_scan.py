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
_KEPT_OF_A_LINE = 500
_CUT = "…".encode()
_MOST_GROUPS = 5_000
_LINES_BACK = 200  # To the line that dates a stack trace.
_MISSES_BEFORE_A_LOOK_AHEAD = 200
_PATTERN_SECONDS = 10
_CAN_BACKTRACK = re.compile(r"[*+?{(]")
_Place = tuple[int, int, int]  # Where a line starts, matches and ends.


class Line(NamedTuple):
    """They sort by time, and then as they were read."""

    time: float
    ordinal: int
    source: str
    number: int
    text: bytes
    is_dated: bool


@dataclass
class Group:
    count: int
    first: Line
    last: Line

    @cached_property
    def level(self) -> Level:
        return level_of(self.first.text)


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
    _last_files_end: float = -math.inf  # Where lines go that have no time.

    @property
    def is_over(self) -> bool:
        return self.abandoned.is_set() or time.monotonic() > self.deadline

    def read(self, source: str, file: IO[bytes], written_by: float) -> None:
        number, dated, clock = 1, None, Clock(written_by)
        for block in _blocks(file):
            self._read_block(source, block, number, dated, clock)
            number += block.count(b"\n")
            dated = _date_before(block, 0, len(block), clock) or dated
            self.bytes_read += len(block)
            if self.is_over:
                break
        self._last_files_end = dated or self._last_files_end

    def _read_block(self, source: str, block: bytes, number: int, dated: float | None, clock: Clock) -> None:
        counted_to, misses, by_time = 0, 0, self.since is not None or self.until is not None
        for start, at, end in self._matching_lines(block):
            number += block.count(b"\n", counted_to, start)
            line = block[start:end]
            if own := clock.time_of(line):
                dated = own
            elif start - 1 > counted_to:
                dated = _date_before(block, counted_to, start - 1, clock) or dated
            counted_to = end
            if not by_time or dated is None or self._overlaps(dated):
                self.undated += by_time and dated is None
                moment, text = dated or self._last_files_end, _excerpt(line, at - start)
                self._take(kind_of(line), Line(moment, self.matches, source, number, text, dated is not None))
            elif (misses := misses + 1) == _MISSES_BEFORE_A_LOOK_AHEAD and not self._may_be_in_time(block[end:], clock):
                return

    def _may_be_in_time(self, lines: bytes, clock: Clock) -> bool:
        """Every stamp is looked at, since a log need not be in order."""
        return any(self._overlaps(start, STRETCH_SECONDS) for start in stretches_in(lines, clock.written_by))

    def _matching_lines(self, block: bytes) -> Iterator[_Place]:
        source = self.pattern.pattern
        # Setting a time limit takes several times as long as finding a word in a line.
        seconds = _PATTERN_SECONDS if _CAN_BACKTRACK.search(str(source)) else None
        try:
            yield from (_decoded_matches if isinstance(source, str) else _matches)(self.pattern, block, seconds)
        except TimeoutError:
            raise ToolError("The pattern takes too long to match; make it simpler.") from None

    def _overlaps(self, start: float, seconds: float = 0) -> bool:
        """In whole seconds, as many logs have no finer time."""
        is_late_enough = self.since is None or start + seconds >= int(self.since)
        return is_late_enough and (self.until is None or int(start) <= self.until)

    def _take(self, key: Kind, line: Line) -> None:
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
        """The commonest stay. Of the rest the least grave go, and of those the rarest and oldest."""
        rare = sorted(self.groups, key=lambda key: self.groups[key].count)[: -_MOST_GROUPS // 10]
        for key in sorted(rare, key=lambda key: -self.groups[key].level)[: _MOST_GROUPS // 2]:
            self.ungrouped += self.groups.pop(key).count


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


def _date_before(block: bytes, floor: int, end: int, clock: Clock) -> float | None:
    for _ in range(_LINES_BACK):
        start = max(block.rfind(b"\n", floor, end) + 1, floor)
        if (dated := clock.time_of(block[start:end])) or start <= floor:
            return dated
        end = start - 1
    return None
