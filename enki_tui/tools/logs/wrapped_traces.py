"""Stack traces of which a container's runtime or syslog has wrapped each line, as if it were a record of its own."""

import re
from collections.abc import Iterator
from itertools import takewhile

from pydantic_core import from_json

_SIGNS_OF_A_FRAME = (b"  File ", b"  at ", b"\tat ", b"\\tat ", b"\\u0009at ")
_DOCKER = b'{"log":"'
# The groups say who wrote the line.
_PREFIX = rb"""(?:
    \d{4}-\d\d-\d\dT[\d:.]++(?:Z|[+-][\d:]++)[ ]  # kubectl, which ends here; containerd; rsyslog
        (?>(std(?:out|err))\ F\ |(\S++\ [^\s\[]++\[\d++\]):\ |)
  | [A-Z][a-z]{2}\ [\ \d]\d\ [\d:.]++\ (\S++\ [^\s:]++):[ ]  # The journal
  | ([\w.-]++)\ ++\|[ ]  # Docker Compose
)"""
_WRAPPING = re.compile(_PREFIX, re.VERBOSE)
_PARTS = {
    b"start": rb"(?:%b|%b)" % (re.escape(_DOCKER), _PREFIX),
    b"indent": rb"(?>(?:[\ \t]|\\t|\\u0009)+)",
}
_FRAMES = re.compile(
    rb"""\n(?:
        # Python names the exception after the frames.
        %(start)b%(indent)bFile\ \\?"[^\n]*+ (?:\n%(start)b%(indent)b[^\n]*+)*
        (?:\n%(start)b[A-Za-z_][\w.]*+(?::\ |\\n|$)[^\n]*+)?
        # Java and JavaScript.
      | %(start)b%(indent)bat\ (?:[^\s(]++\(|[^\n"]{0,300}?(?:\.[cm]?[jt]sx?:\d|\bnode:))[^\n]*+
        (?:\n%(start)b(?:%(indent)b(?:at\ |\.\.\.\ |Suppressed:)|Caused\ by:)[^\n]*+)*
    )"""
    % _PARTS,
    re.VERBOSE | re.MULTILINE,
)


def wrapped_traces_in(lines: bytes) -> Iterator[tuple[int, int]]:
    """Where each starts and ends: the line above the frames, and as many of those as have the same writer."""
    if not any(sign in lines for sign in _SIGNS_OF_A_FRAME):
        return
    end = 0
    for frames in _FRAMES.finditer(lines):
        start = lines.rfind(b"\n", 0, frames.start()) + 1
        trace = _from_one_writer(lines[start : frames.end()].split(b"\n"))
        if start >= end and len(trace) > 1:
            end = start + sum(len(line) + 1 for line in trace)
            yield start, end


def _from_one_writer(lines: list[bytes]) -> list[bytes]:
    writer = _writer_of(lines[0])
    return list(takewhile(lambda line: _writer_of(line) == writer, lines))


def _writer_of(line: bytes) -> object:
    if line.startswith(_DOCKER):
        return b'"stream":"stderr"' in line
    prefix = _WRAPPING.match(line)
    return prefix.groups() if prefix else None


def unwrapped(record: bytes) -> bytes:
    """The first line stays as it is, since it has the record's time and its writer."""
    first, _, rest = record.partition(b"\n")
    if _writer_of(rest) is None:
        return record
    return b"\n".join([first, *map(_content_of, rest.split(b"\n"))])


def _content_of(line: bytes) -> bytes:
    if prefix := _WRAPPING.match(line):
        return line[prefix.end() :]
    try:
        return str(from_json(line)["log"]).rstrip().encode() if line.startswith(_DOCKER) else line
    except ValueError:  # It was cut short.
        return line
