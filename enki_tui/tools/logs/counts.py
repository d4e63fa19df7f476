"""Counts the matching records over time, and by the value of a field, in bounded memory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import regex

from enki_tui.core.text import counted, duration, one_line
from enki_tui.core.tool import Findings
from enki_tui.tools.logs.fields import fields_of, value_of
from enki_tui.tools.logs.kinds import Kind
from enki_tui.tools.logs.words import codes_of
from enki_tui.tools.tables import table
from enki_tui.tools.times import as_local, as_utc

_KEPT_SECONDS = (1, 10, 60, 600, 3_600, 86_400)  # Each divides the next.
_SHOWN_SECONDS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1_800, 3_600, 7_200, 21_600, 43_200, 86_400, 604_800)
_MOST_KEPT = 20_000
_MOST_ROWS = 30
_COMMONEST_SHOWN = 15
_RAREST_SHOWN = 5
_LONGEST_VALUE = 200


@dataclass
class Histogram:
    seconds: int = 1
    counts: Counter[tuple[int, bool]] = field(default_factory=Counter)  # By the bucket's number, and for errors.

    def add(self, moment: float, is_an_error: bool) -> None:
        self.counts[int(moment) // self.seconds, is_an_error] += 1
        if len(self.counts) > _MOST_KEPT:
            self._widen(next((wider for wider in _KEPT_SECONDS if wider > self.seconds), self.seconds * 2))

    def _widen(self, seconds: int) -> None:
        counts = Counter[tuple[int, bool]]()
        for (bucket, is_an_error), count in self.counts.items():
            counts[bucket * self.seconds // seconds, is_an_error] += count
        self.seconds, self.counts = seconds, counts

    @property
    def _width(self) -> str:
        return duration(self.seconds).removesuffix(" 00s").removesuffix(" 00m")

    def rows(self) -> list[tuple[int, int, int]]:
        """Each bucket's start, records and errors. Empty buckets are there too, since silence is a finding."""
        while self.counts and max(self.counts)[0] - min(self.counts)[0] >= _MOST_ROWS:
            wider = (other for other in _SHOWN_SECONDS if other > self.seconds and other % self.seconds == 0)
            needed = (max(self.counts)[0] - min(self.counts)[0]) * self.seconds / (_MOST_ROWS - 1)
            self._widen(next((other for other in wider if other >= needed), self.seconds * 2))
        buckets = range(min(self.counts)[0], max(self.counts)[0] + 1) if self.counts else ()
        return [
            (at * self.seconds, self.counts[at, False] + self.counts[at, True], self.counts[at, True]) for at in buckets
        ]

    def described(self) -> str:
        if not (rows := self.rows()):
            return "No histogram: no matching line has a time."
        heading = (f"FROM, FOR {self._width}", "LINES", "ERRORS")
        return table(heading, ((as_local(start), lines, errors) for start, lines, errors in rows))

    def findings(self) -> Findings:
        """One for each column, so that a recheck shows the old and the new in a few lines."""
        if not (rows := self.rows()):
            return {}
        columns = {"lines": [row[1] for row in rows], "errors": [row[2] for row in rows]}
        buckets = f"in each {self.seconds} s from {as_utc(rows[0][0])}"
        return {f"{name} {buckets} ({' '.join(map(str, counts))})": sum(counts) for name, counts in columns.items()}

    def chart(self) -> dict[str, Any] | None:
        rows = self.rows()
        if len(rows) < 2:
            return None
        columns = {"lines": [[row[1]] * 2 for row in rows], "errors": [[row[2]] * 2 for row in rows]}
        series = [{"label": f"{name} in {self._width}", "columns": values} for name, values in columns.items()]
        return {"from": as_utc(rows[0][0]), "to": as_utc(rows[-1][0] + self.seconds), "series": series}


@dataclass
class ValueCounts:
    """`name` is a named group of the pattern or a field. Failing those, it may be file, level or status."""

    name: str
    pattern: "regex.Pattern[Any]"
    counts: Counter[str] = field(default_factory=Counter)
    missing: int = 0
    dropped: int = 0
    _example: bytes = b""

    def add(self, record: bytes, source: str, kind: Kind) -> None:
        value = self._value(record, source, kind)
        if value is None:
            self.missing += 1
            self._example = record
            return
        self.counts[value[:_LONGEST_VALUE]] += 1
        if len(self.counts) > _MOST_KEPT:
            before = self.counts.total()
            self.counts = Counter(dict(self.counts.most_common(_MOST_KEPT // 2)))
            self.dropped += before - self.counts.total()

    def _value(self, record: bytes, source: str, kind: Kind) -> str | None:
        if self.name in self.pattern.groupindex:
            found = self.pattern.search(
                record if isinstance(self.pattern.pattern, bytes) else record.decode(errors="replace")
            )
            value = found[self.name] if found else None
            return value.decode(errors="replace") if isinstance(value, bytes) else value
        if (value := value_of(record, self.name)) is not None:
            return str(value)
        match self.name.lower():
            case "file":
                return source
            case "level":
                return kind.level.name.lower()
            case "status" if codes := codes_of(record):
                return codes[-1].decode()
        return None

    def described(self) -> str:
        if not self.counts:
            names = one_line(", ".join(fields_of(self._example)), 400) or "none"
            advice = "You can also count by file, level, status, or a group (?P<NAME>…) of the pattern."
            return f"No matching line has a field {self.name}. The last one's fields: {names}. {advice}"
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        ranked = self.counts.most_common()
        rows: list[tuple[object, str]] = [(f"{count:,}", f"{self.name}={value}") for value, count in ranked]
        if between := ranked[_COMMONEST_SHOWN:-_RAREST_SHOWN]:
            others = (f"{sum(count for _, count in between):,}", f"({counted(len(between), 'other value')})")
            rows[_COMMONEST_SHOWN:-_RAREST_SHOWN] = [others]
        if self.missing:
            rows.append((f"{self.missing:,}", "(without it)"))
        yield table(("LINES", "WITH"), rows)
        if self.dropped:
            yield f"There are too many values: {counted(self.dropped, 'line')} with rare ones are not counted."
