"""Reads logs block by block, and gathers the matching records by their kind."""

import math
import re
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, compress, islice, repeat
from typing import IO, Any

import regex

from enki_tui.core.errors import ToolError
from enki_tui.tools.logs.counts import Histogram, ValueCounts
from enki_tui.tools.logs.kinds import Example, Kind
from enki_tui.tools.logs.levels import Level
from enki_tui.tools.logs.periods import Period
from enki_tui.tools.logs.quoting import KEPT_BYTES, kept_part
from enki_tui.tools.logs.records import blocks_in, records_in
from enki_tui.tools.logs.templates import Miner
from enki_tui.tools.logs.times import STRETCH_SECONDS, Clock, stretches_in

_MOST_CODES = 40  # In one template. With more, those numbers are no codes.
_RECORDS_BACK = 200  # How far back to look for a timestamp.
_MISSES_BEFORE_A_LOOK_AHEAD = 200
_UNSURE_RECORDS = 3  # At a block's end. Only the next lines show whether these are one stack trace.
_LONGEST_HELD_BACK = 1 << 18
_PATTERN_SECONDS = 10
_NO_TIME = Period(math.inf, -math.inf)
_CAN_BACKTRACK = re.compile(r"[*+?{(]")
_MATCH_EVERYTHING = (b"^", b".", b".*", b".+")


@dataclass
class _Source:
    """One log, and how far it has been read."""

    name: str
    clock: Clock
    number: int = 1  # Of the next line.
    dated: float | None = None  # The last time before that.


@dataclass
class Scan:
    """One search through any number of logs, with what it has found so far."""

    pattern: "regex.Pattern[Any]"
    period: Period
    deadline: float
    abandoned: threading.Event
    on_block: Callable[["Scan"], None]
    earlier: Period | None = None
    context: int = 0
    histogram: Histogram | None = None
    values: ValueCounts | None = None
    miner: Miner = field(default_factory=Miner)
    matches: int = 0  # In `period`.
    undated: int = 0
    bytes_read: int = 0
    was_cut_short: bool = False
    covered: Period = _NO_TIME  # From the logs' first time to their last.
    _ordinal: int = 0
    _last_files_end: float = -math.inf  # The last time in the previous file. Lines without a time sort there.

    def must_stop(self) -> bool:
        self.was_cut_short = self.abandoned.is_set() or time.monotonic() > self.deadline
        return self.was_cut_short

    def read(self, name: str, file: IO[bytes], written_by: float) -> None:
        source = _Source(name, Clock(written_by))
        behind: list[bytes] = []
        held_back = b""
        try:
            for block in blocks_in(file):
                if self.must_stop():
                    break
                records = records_in(held_back + block)
                stop = max(len(records) - _UNSURE_RECORDS - self.context, 0)
                if sum(map(len, records[stop:])) > _LONGEST_HELD_BACK:
                    stop = len(records)
                held_back = b"".join(records[stop:])
                self._read_records(source, behind + records, len(behind), len(behind) + stop)
                behind = (behind + records[:stop])[-self.context :] if self.context else []
                self.bytes_read += len(block)
                self.on_block(self)
        finally:  # Also if the rest of the file is damaged.
            records = behind + records_in(held_back)
            self._read_records(source, records, len(behind), len(records))
            self._last_files_end = source.dated or self._last_files_end

    def _read_records(self, source: _Source, records: list[bytes], start: int, stop: int) -> None:
        """Those before `start` and from `stop` on are only context."""
        wanted = records[start:stop]
        text = b"".join(wanted)
        first = next(filter(None, map(source.clock.time_of, wanted[:_RECORDS_BACK])), None)
        if self._may_match(text):
            numbers = accumulate(map(bytes.count, wanted, repeat(b"\n")), initial=source.number)
            self._gather(source, records, compress(enumerate(numbers, start), self._matching(wanted)), start)
        source.number += text.count(b"\n")
        last = _last_time(wanted, source.clock)
        source.dated = last or source.dated
        if first and last:
            self.covered = Period(min(self.covered.start, first, last), max(self.covered.end, first + 1, last + 1))

    def _gather(self, source: _Source, records: list[bytes], found: Iterable[tuple[int, int]], start: int) -> None:
        """`found` has the index and the line number of each match. This loop is where a search spends its time."""
        time_of = source.clock.time_of
        template_of = self.miner.template_of
        since, until = self.period.start, self.period.end
        dated = source.dated
        misses = 0
        for index, number in found:
            record = records[index]
            dated = time_of(record) or (index > start and _last_time(records[start:index], source.clock)) or dated
            start = index + 1
            is_earlier = dated is not None and not since <= dated < until
            if is_earlier and not (dated and self.earlier and self.earlier.overlaps(dated, 0)):
                misses += 1
                if misses == _MISSES_BEFORE_A_LOOK_AHEAD and not self._may_be_in_a_period(records[index:], source):
                    return
                continue
            if record.isspace():
                continue
            self._ordinal += 1
            template = template_of(record)
            key = (template.codes_in(record) if template.codes_in else (), is_earlier)
            kept = record if len(record) <= KEPT_BYTES else kept_part(record, self.pattern)
            moment = dated or self._last_files_end
            example = Example(moment, self._ordinal, source.name, number, kept, dated is not None)
            kind = template.kinds.get(key)
            if kind is None and len(template.kinds) >= _MOST_CODES:
                key = ((), is_earlier)
                kind = template.kinds.get(key)
            if kind is None:
                kind = template.kinds[key] = Kind(0, self._with_context(example, records, index), example)
            elif moment >= kind.last.time:
                kind.last = example
            elif moment < kind.first.time:
                kind.first = self._with_context(example, records, index)
            kind.count += 1
            if is_earlier:
                continue
            self.matches += 1
            if dated is None:
                self.undated += 1
            elif self.histogram:
                self.histogram.add(dated, kind.level is Level.ERROR)
            if self.values:
                self.values.add(record, source.name, kind)

    def _with_context(self, example: Example, records: list[bytes], index: int) -> Example:
        if not self.context:
            return example
        before = b"".join(records[max(index - self.context, 0) : index]).splitlines()[-self.context :]
        after = b"".join(records[index + 1 : index + 1 + self.context]).splitlines()[: self.context]
        return example.with_context(before, after, records[index].count(b"\n"))

    def _may_be_in_a_period(self, records: Sequence[bytes], source: _Source) -> bool:
        """Checks every timestamp, because a log need not be in order."""
        periods = [self.period, self.earlier] if self.earlier else [self.period]
        starts = stretches_in(b"".join(records), source.clock.written_by)
        return any(period.overlaps(start, STRETCH_SECONDS) for start in starts for period in periods)

    def _may_match(self, text: bytes) -> bool:
        return any(self._matching([text]))

    def _matching(self, records: Sequence[bytes]) -> list[Any]:
        """For each record, something that is true if it matches."""
        source = self.pattern.pattern
        if source in _MATCH_EVERYTHING:
            return [True] * len(records)
        texts: Iterable[Any] = (
            records if isinstance(source, bytes) else (one.decode(errors="replace") for one in records)
        )
        if not _CAN_BACKTRACK.search(str(source)):  # A timeout takes several times as long as finding a word.
            return list(map(self.pattern.search, texts))
        try:
            return [self.pattern.search(text, timeout=_PATTERN_SECONDS) for text in texts]
        except TimeoutError:
            raise ToolError("The pattern takes too long to match; make it simpler.") from None


def compiled(source: str) -> "regex.Pattern[Any]":
    """An ASCII pattern is compiled for bytes, which is faster. Any other needs text, for case and character length."""
    given: Any = (source.encode() or b"^") if source.isascii() else source
    return regex.compile(given, regex.IGNORECASE | regex.MULTILINE)


def _last_time(records: Sequence[bytes], clock: Clock) -> float | None:
    return next(filter(None, map(clock.time_of, islice(reversed(records), _RECORDS_BACK))), None)
