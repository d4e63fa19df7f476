"""Detects the severity of a log line."""

import re
from enum import IntEnum


class Level(IntEnum):
    """The severity of a log line. The most severe sorts first."""

    ERROR = 0
    WARNING = 1
    OTHER = 2


_NAMES = rb"""(?: (?P<error>(?:EMERG|ALERT|CRIT|CRITICAL|FATAL|PANIC|SEVERE|ERROR|ERR|FTL)\b)
                | (?P<warning>(?:WARNING|WARN|WRN)\b) | (?:NOTICE|INFORMATION|INFO|INF|DEBUG|DBG|TRACE)\b )"""
# The first pattern that matches decides, so an explicit level wins over words in the message.
_LEVEL_PATTERNS = [
    re.compile(pattern, re.VERBOSE)
    for pattern in (
        rb"""(?i)"@l":\ ?"%b?""" % _NAMES,
        rb'"@mt?":',  # Serilog leaves out the level Information.
        rb"""(?i)(?:level|lvl|severity)(?:name)?"?[=:]\ ?"?(?:(?P<pino>[56]0\b)|%b)""" % _NAMES,
        rb"^(?:(?P<error>[EF])|(?P<warning>W))\d{4}\ \d\d:",
        rb"(?<![\w/=])%b" % _NAMES,
        rb"(?i)\[(?:\w+:)?%b\]" % _NAMES,
        rb"""(?:"\ |status\W{1,3})(?:(?P<warning>4)|[23])\d\d(?![\w.])""",
        rb"(?i)(?P<error>(?:error|exception)\b|\b(?:traceback|fatal|panic|fail(?:ed|ure)|segfault|out\ of\ memory))",
        rb"(?i)\b(?P<warning>warn|timed\ out|refused|denied|killed)",
    )
]
_LEVELS = {"error": Level.ERROR, "pino": Level.ERROR, "warning": Level.WARNING}
_FAILED_REQUEST = re.compile(rb'(?:" |status\W{1,3}|Completed )5\d\d(?![\w.])|\| 5\d\d \|')


def level_of(line: bytes) -> Level:
    if _FAILED_REQUEST.search(line):  # Many servers log every request as INFO.
        return Level.ERROR
    for pattern in _LEVEL_PATTERNS:
        if found := pattern.search(line):
            return _LEVELS.get(found.lastgroup or "", Level.OTHER)
    return Level.OTHER
