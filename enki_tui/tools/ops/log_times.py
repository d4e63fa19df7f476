"""When a line of a log was written."""

import contextlib
import re
from datetime import datetime, timedelta
from functools import lru_cache

_PARTS = {
    b"month": rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)",
    b"clock": rb"\d\d:\d\d:\d\d",
    b"zone": rb"(?:[.,]\d+)?(?:\ ?(?:Z|UTC|GMT|[+-](?:0\d|1[0-4])(?::?[0-5]\d)?)\b)?",
}
_STAMP = re.compile(
    rb"""(?P<iso>\d{4}[-/]\d\d[-/]\d\d(?:[T ]|\ -\ )%(clock)b%(zone)b)
      | (?P<day_first>\d\d[-/ ]%(month)b[-/ ]\d{4}[: ]%(clock)b%(zone)b)
      | (?P<java>%(month)b\ \d\d?,\ \d{4}\ \d?\d:\d\d:\d\d\ [AP]M)
      | (?P<ctime>%(month)b\ [ \d]?\d\ %(clock)b(?:\.\d+)?\ 20\d\d\b)
      | (?P<syslog>%(month)b\ [ \d]?\d\ %(clock)b)
      | ^[IWEF](?P<klog>\d{4}\ %(clock)b)
      | (?:^\[?|\baudit\(|\b(?:ts|time|timestamp)(?:":\ ?"?|=))(?P<epoch>[12]\d{9})(?:\d{3}){0,3}\b"""
    % _PARTS,
    re.VERBOSE,
)
_TIME_FIELD = re.compile(rb'"@?(?:ts|time|timestamp)":')
_FORMATS = {"day_first": "%d %b %Y %H %M %S", "java": "%b %d %Y %I %M %S %p", "ctime": "%b %d %H %M %S %Y"}
_WITHOUT_A_YEAR = {"syslog": "%Y %b %d %H:%M:%S", "klog": "%Y %m%d %H:%M:%S"}
_FRACTION = re.compile(rb"[.,]\d+")
_ZONE = re.compile(r"(?<=:\d\d) ?(?:Z|UTC|GMT|([+-]\d\d):?(\d\d)?)$")
_LOOKED_AT = 300


def time_of(line: bytes, written_by: float) -> float | None:
    """`written_by` is when its file last changed, which tells the year where the line does not."""
    field = _TIME_FIELD.search(line) if line.startswith(b"{") else None  # Docker puts it last.
    start = field.start() if field else 0
    if found := _STAMP.search(line, start, start + _LOOKED_AT):
        return _parsed(str(found.lastgroup), _FRACTION.sub(b"", found[str(found.lastgroup)]), written_by)
    return None


@lru_cache(maxsize=64)
def _parsed(kind: str, stamp: bytes, written_by: float) -> float | None:
    text, zone = stamp.decode(), ""
    if found := _ZONE.search(text):
        text, zone = text[: found.start()], f"{found[1] or '+00'}:{found[2] or '00'}"
    with contextlib.suppress(ValueError, OverflowError):
        if kind == "iso":
            return datetime.fromisoformat(text.replace("/", "-").replace(" - ", " ") + zone).timestamp()
        if kind in _FORMATS:
            words = re.sub(r"\W+", " ", text) + zone
            return datetime.strptime(words, _FORMATS[kind] + "%z" * bool(zone)).timestamp()
        if kind == "epoch":
            return float(text)
        latest = datetime.fromtimestamp(written_by) + timedelta(days=1)
        for year in (latest.year, latest.year - 1):
            with contextlib.suppress(ValueError):  # 29 February.
                if (moment := datetime.strptime(f"{year} {text}", _WITHOUT_A_YEAR[kind])) <= latest:
                    return moment.timestamp()
    return None
