"""Takes the wrapping off a stack trace's lines, where a container's runtime or syslog has made a record of each.

The line above the frames stays as it is, so the trace keeps its time and its source. The number of lines stays too.
"""

import re

from pydantic_core import from_json

_SIGNS_OF_A_FRAME = (b"  File ", b"  at ", b"\tat ", b"\\tat ", b"\\u0009at ")
_PREFIX = rb"""(?:
    \d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]++)[ ]  # kubectl, which ends here; containerd; rsyslog
        (?>std(?:out|err)\ F\ |\S++\ [^\s\[]++\[\d++\]:\ |)
  | [A-Z][a-z]{2}\ [\ \d]\d\ [\d:.]++\ \S++\ [^\s:]++:\   # The journal
  | [\w.-]++\ ++\|\   # Docker Compose
)"""
_PARTS = {
    b"start": rb'(?:\{"log":"|%b)' % _PREFIX,
    b"indent": rb"(?>(?:[\ \t]|\\t|\\u0009)+)",
}
_FRAMES = re.compile(
    rb"""\n(?:
        # Python names the exception after the frames.
        %(start)b%(indent)bFile\ \\?"[^\n]*+ (?:\n%(start)b%(indent)b[^\n]*+)*
        (?:\n%(start)b[A-Za-z_][\w.]*+(?::\ |\\n|$)[^\n]*+)?
      | %(start)b%(indent)bat\ [^\n]*+ (?:\n%(start)b(?:%(indent)b(?:at\ |\.\.\.\ |Suppressed:)|Caused\ by:)[^\n]*+)*
    )"""
    % _PARTS,
    re.VERBOSE | re.MULTILINE,
)
_ONE_PREFIX = re.compile(_PREFIX, re.VERBOSE)


def with_traces_unwrapped(lines: bytes) -> bytes:
    if not any(sign in lines for sign in _SIGNS_OF_A_FRAME):
        return lines
    return _FRAMES.sub(_unwrapped, b"\n" + lines)[1:]


def _unwrapped(frames: re.Match[bytes]) -> bytes:
    return b"\n".join(map(_content_of, frames[0].split(b"\n")))


def _content_of(line: bytes) -> bytes:
    if prefix := _ONE_PREFIX.match(line):
        return line[prefix.end() :]
    try:
        return str(from_json(line)["log"]).rstrip().replace("\n", " ").encode()
    except ValueError:  # It is the empty text before the first line break, or a line that was cut short.
        return line
