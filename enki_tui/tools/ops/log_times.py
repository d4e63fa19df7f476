"""When a line of a log was written."""

import contextlib
import re
from datetime import datetime, timedelta
from functools import lru_cache

_MONTH = rb"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_STAMP = re.compile(
    rb"""(?P<iso>\d{4}[-/]\d\d[-/]\d\d[T ]\d\d:\d\d:\d\d)(?:[.,]\d+)?\ ?(?P<zone>Z\b|UTC|[+-]\d\d:?\d\d\b)?
      | (?P<access>\d\d/%b/\d{4}:\d\d:\d\d:\d\d\ [+-]\d{4})
      | (?P<syslog>%b\ [ \d]?\d\ \d\d:\d\d:\d\d)
      | ^[IWEF](?P<klog>\d{4}\ \d\d:\d\d:\d\d)
      | (?:^\[?|"(?:ts|time|timestamp)":\ ?)(?P<epoch>[12]\d{9})(?:\d{3})?\b"""
    % (_MONTH, _MONTH),
    re.VERBOSE,
)
_WITHOUT_A_YEAR = {"syslog": "%Y %b %d %H:%M:%S", "klog": "%Y %m%d %H:%M:%S"}
_LOOKED_AT = 300


def time_of(line: bytes, written_by: float) -> float | None:
    """`written_by` is when its file last changed, which tells the year where the line does not."""
    if found := _STAMP.search(line, 0, _LOOKED_AT):
        kind = "iso" if found["iso"] else str(found.lastgroup)
        return _parsed(kind, found[kind] + (found["zone"] or b""), written_by)
    return None


@lru_cache(maxsize=64)
def _parsed(kind: str, stamp: bytes, written_by: float) -> float | None:
    text = stamp.decode()
    with contextlib.suppress(ValueError, OverflowError):
        if kind == "iso":
            return datetime.fromisoformat(text.replace("/", "-").replace("UTC", "Z")).timestamp()
        if kind == "access":
            return datetime.strptime(text, "%d/%b/%Y:%H:%M:%S %z").timestamp()
        if kind == "epoch":
            return float(text)
        latest = datetime.fromtimestamp(written_by) + timedelta(days=1)
        for year in (latest.year, latest.year - 1):
            with contextlib.suppress(ValueError):  # 29 February.
                if (moment := datetime.strptime(f"{year} {text}", _WITHOUT_A_YEAR[kind])) <= latest:
                    return moment.timestamp()
    return None
