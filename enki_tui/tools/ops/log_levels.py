"""How grave a line of a log is."""

import re
from enum import IntEnum


class Level(IntEnum):
    ERROR = 0
    WARNING = 1
    OTHER = 2


_NAMES = rb"""(?: (?P<error>(?:EMERG|ALERT|CRIT|CRITICAL|FATAL|PANIC|SEVERE|ERROR|ERR|FTL)\b)
                | (?P<warning>(?:WARNING|WARN|WRN)\b) | (?:NOTICE|INFO|INF|DEBUG|DBG|TRACE)\b )"""
# What a line says of itself counts before the words in its message, so the first of these that fits decides.
_SIGNS = [
    re.compile(sign, re.VERBOSE)
    for sign in (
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
_A_FAILED_REQUEST = re.compile(rb'(?:" |status\W{1,3})5\d\d(?![\w.])')


def level_of(line: bytes) -> Level:
    if _A_FAILED_REQUEST.search(line):  # Many servers log every request as INFO.
        return Level.ERROR
    found = next(filter(None, (sign.search(line) for sign in _SIGNS)), None)
    return _LEVELS.get(str(found and found.lastgroup), Level.OTHER)
