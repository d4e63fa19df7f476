"""Splits a log into records: a line, with the stack trace or the indented lines that follow it."""

import json
import re
from collections.abc import Iterator
from typing import IO

from enki_tui.tools.logs.wrapped_traces import wrapped_traces_in

_BLOCK = 1 << 20
_EXCEPTION = rb"(?:[a-zA-Z_][\w$]*+(?>(?:\.[A-Za-z_][\w$]*+)+)|[A-Z][A-Z\d_]*+[a-z][\w$]*+)(?::[^\n]*|(?=\n|\Z))"
_RECORD = re.compile(
    rb"""[^\n]*+
         (?>(?:\n{1,2}+(?:
             # Some logs pad every line, before its time or its level.
             [ \t]++(?!\[?(?:\d{2,4}[-/:.]\d|[A-Z][a-z]{2}\ [\ \d]\d\ \d|INFO|WARN|ERROR|DEBUG|TRACE))
             [^\n]*+(?:\n%(exception)b)?
           | (?:Traceback\ \(|During\ handling\ of|The\ above\ exception|Caused\ by:|goroutine\ \d+\ \[
                |[Ss]tack\ (?:back)?trace:|\#\d+\ [/{\[])[^\n]*+
           | %(exception)b(?=\n[ \t]+at\ )
           | [^\n]++(?=\n\t\S+\.go:\d)
         )){0,1000})
         \n?"""
    % {b"exception": _EXCEPTION},
    re.VERBOSE,
)
_COLOUR = re.compile(rb"\x1b\[[\d;]*m")
_ESCAPED_LETTERS = re.compile(rb"(?:\\u(?!00[0-7])[0-9a-fA-F]{4})+")


def blocks_in(file: IO[bytes]) -> Iterator[bytes]:
    """Blocks of whole lines, without colours, and with JSON's escaped letters spelt out, so that a pattern finds them.

    Only a line that is longer than a block is split.
    """
    while block := file.read(_BLOCK):
        block = _COLOUR.sub(b"", (block + file.readline(_BLOCK)).replace(b"\r\n", b"\n"))
        yield _ESCAPED_LETTERS.sub(_spelt_out, block) if b"\\u" in block else block


def _spelt_out(escapes: re.Match[bytes]) -> bytes:
    return str(json.loads(b'"%b"' % escapes[0])).encode(errors="replace")


def records_in(lines: bytes) -> list[bytes]:
    """Each with its line breaks, so that together they are the same bytes."""
    records: list[bytes] = []
    position = 0
    for start, end in wrapped_traces_in(lines):
        records += (*_split(lines[position:start]), lines[start:end])
        position = end
    return records + _split(lines[position:])


def _split(lines: bytes) -> list[bytes]:
    if b"\n " in lines or b"\n\t" in lines or b"\n#0 " in lines or b"\r" in lines:
        return _RECORD.findall(lines)[:-1]  # The last match is empty.
    return lines.splitlines(keepends=True)
