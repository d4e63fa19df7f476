"""Parses the timestamps of log lines."""

import contextlib
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from functools import lru_cache

_PARTS = {
    b"month": rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)",
    b"clock": rb"\d?\d:\d\d:(\d\d(?:[.,]\d+)?)",
    b"zone": rb"(?:\ ?(?:Z|UTC|GMT|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?)\b)?",
    b"key": rb"""(?:s|ime|imestamp)(?:":\ ?"?|=)""",
}
# In each form, the group after the named one holds the seconds, or an epoch's fraction.
_STAMP = re.compile(
    rb"""(?P<iso>\d{4}[-/]\d\d[-/]\d\d(?:[T ]|\ -\ )(?=\d\d)%(clock)b%(zone)b)
      | (?P<day_first>\d\d[-/ ]%(month)b[-/ ]\d{4}[: ]%(clock)b%(zone)b)
      | (?P<java>%(month)b\ \d\d?,\ \d{4}\ %(clock)b\ [AP]M)
      | (?P<ctime>%(month)b\ [ \d]?\d\ %(clock)b\ 20\d\d\b)
      | (?P<syslog>%(month)b\ [ \d]?\d\ %(clock)b)
      | ^[IWEF](?P<klog>\d{4}\ %(clock)b)
      | (?:^\[?|\baudit\(|\bt%(key)b)(?P<epoch>[12]\d{9}((?:\d{3}){0,3}\b(?:\.\d+)?))"""
    % _PARTS,
    re.VERBOSE,
)
_CORE_OF_A_STAMP = re.compile(rb":\d\d:\d\d|1\d{9}|2\d{9}")  # Far quicker to look for.
_BEFORE_THE_CORE = 16
# These find every stamp above, and more. Each starts with a fixed byte, which is many times faster to look for.
_AROUND_A_CLOCK = re.compile(
    rb"(?s):(?<![-/ ]\d{4}:)(?=(\d\d):\d\d(?:[.,]\d+)?(\ [AP]M|\ 20\d\d\b|%(zone)b))(?<=(.{16}))" % _PARTS
)
_EPOCHS = [re.compile(start + rb"([12]\d{7})\d\d") for start in (rb"\n\[?", rb"t(?:\(|%(key)b)" % _PARTS)]
STRETCH_SECONDS = 100
_TIME_FIELD = re.compile(rb'"(?:@?(?:ts|time|timestamp)|@t)":')
_FORMATS = {"day_first": "%d %b %Y %H %M %S", "java": "%b %d %Y %I %M %S %p", "ctime": "%b %d %H %M %S %Y"}
_WITHOUT_A_YEAR = {"syslog": "%Y %b %d %H:%M:%S", "klog": "%Y %m%d %H:%M:%S"}
_ZONE = re.compile(r"(?<=:\d\d) ?(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?)$")
_MAX_SEARCHED_BYTES = 300
# How far a stamp may shift from one line to the next, as it does after an IP address. It is less than a stamp's length.
_DRIFT = 8


class Clock:
    """Dates one file's lines. `written_by` is the file's mtime, which gives the year if a line has none."""

    def __init__(self, written_by: float) -> None:
        self.written_by = written_by
        # The last stamp that was read: its text before and after the seconds, their width, its start, and its minute.
        self._last = b"\n", b"", 0, 0, 0.0

    def time_of(self, line: bytes) -> float | None:
        before, after, width, start, minute = self._last
        # Most lines are in the same minute as the previous one, and checking for that is much faster than parsing.
        at = line.find(before, start - _DRIFT if start > _DRIFT else 0, start + _DRIFT + len(before))
        end = at + len(before) + width
        if at >= 0 and line.startswith(after, end):
            try:
                return minute + float(line[end - width : end].replace(b",", b"."))
            except ValueError:
                pass
        return self._read(line)

    def _read(self, line: bytes) -> float | None:
        field = _TIME_FIELD.search(line) if line.startswith(b"{") else None  # Docker puts it last.
        start = field.start() if field else 0
        end = start + _MAX_SEARCHED_BYTES
        core = _CORE_OF_A_STAMP.search(line, start, end)
        if not core:
            return None
        found = _STAMP.search(line, max(start, core.start() - _BEFORE_THE_CORE), end)
        if not found:
            return None
        kind = found.lastgroup
        group = found.lastindex or 0
        start, end = found.span(group)
        inner_start, inner_end = found.span(group + 1)
        before = line[start:inner_start]
        inner = line[inner_start:inner_end]
        after = line[inner_end:end]
        if kind == "epoch":
            return float(before + b"." + inner.replace(b".", b""))
        minute = _parsed(kind, before + b"00" + after, self.written_by)
        if minute is None:
            return None
        self._last = before, line[inner_end : end + 1], len(inner), start, minute
        return minute + float(inner.replace(b",", b"."))


def time_of(line: bytes, written_by: float) -> float | None:
    return Clock(written_by).time_of(line)


def stretches_in(lines: bytes, written_by: float) -> Iterator[float]:
    """Times such that every line is at most STRETCH_SECONDS after one of them. Far faster than dating each line."""
    lines = b"\n" * _BEFORE_THE_CORE + lines
    clocks = set(_AROUND_A_CLOCK.findall(lines))
    for stamp in {before.rpartition(b"\n")[2] + minute + b":00" + after for minute, after, before in clocks}:
        if (moment := time_of(stamp, written_by)) is not None:
            yield moment
    for epochs in _EPOCHS:
        yield from (int(hundreds) * 100 for hundreds in set(epochs.findall(lines)))


@lru_cache(maxsize=256)
def _parsed(kind: str, stamp: bytes, written_by: float) -> float | None:
    text = stamp.decode()
    zone = ""
    if found := _ZONE.search(text):
        text = text[: found.start()]
        zone = f"{found[1] or '+00'}:{found[2] or '00'}"
    with contextlib.suppress(ValueError, OverflowError):
        if kind == "iso":
            return datetime.fromisoformat(text.replace("/", "-").replace(" - ", " ") + zone).timestamp()
        if kind in _FORMATS:
            words = re.sub(r"\W+", " ", text) + zone
            time_format = _FORMATS[kind] + "%z" if zone else _FORMATS[kind]
            return datetime.strptime(words, time_format).timestamp()
        latest = datetime.fromtimestamp(written_by) + timedelta(days=1)
        for year in (latest.year, latest.year - 1):
            with contextlib.suppress(ValueError):  # 29 February does not exist in every year.
                moment = datetime.strptime(f"{year} {text}", _WITHOUT_A_YEAR[kind])
                if moment <= latest:
                    return moment.timestamp()
    return None
