"""Parses a patch into operations on files."""

import re
from dataclasses import dataclass, field
from typing import Literal

from enki_tui.core.errors import ToolError
from enki_tui.core.text import one_line

BEGIN = "*** Begin Patch"
_END = "*** End Patch"
_END_OF_FILE = "*** End of File"
_FILE_HEADER = re.compile(r"\*\*\* (Add|Delete|Update) File: *(.*)")
_MOVE = re.compile(r"\*\*\* Move to: *(.+)")
_LINE_NUMBERS = re.compile(r"-\d+(,\d+)? \+\d+(,\d+)? @@")
_WRAPPING = re.compile(r"(```\w*|(apply_patch\s*)?<<\S+|\w+|\*\*\* End Patch)?")
_FORMAT = (
    f"A patch is {BEGIN}, then for each file '*** Add File: PATH' with + lines, '*** Delete File: PATH', or "
    f"'*** Update File: PATH' with hunks ('@@', then lines that start with a space, - or +), then {_END}."
)


@dataclass
class Hunk:
    anchors: list[str] = field(default_factory=list)  # Lines that come before it, such as a class's and a method's.
    lines: list[tuple[str, str]] = field(default_factory=list)  # Each is " ", "-" or "+", and the text.
    at_end: bool = False
    has_line_numbers: bool = False  # As in a unified diff. Models get them wrong too often to go by them.

    @property
    def old(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "+"]

    @property
    def new(self) -> list[str]:
        return [text for sign, text in self.lines if sign != "-"]


@dataclass
class Operation:
    kind: Literal["add", "delete", "update"]
    name: str
    hunks: list[Hunk] = field(default_factory=list)  # A new file has one, of added lines.
    new_name: str | None = None


def parse_patch(text: str) -> list[Operation]:
    lines = text.removeprefix("\ufeff").replace("\r\n", "\n").split("\n")
    marks = [line.rstrip() for line in lines]
    first = next((number for number, mark in enumerate(marks) if mark.strip() == BEGIN), None)
    if first is None:
        raise ToolError(f"Nothing was changed: the patch does not start with {BEGIN}. {_FORMAT}")
    last = max((number for number, mark in enumerate(marks) if mark == _END), default=-1)
    if last < first:
        raise ToolError(f"Nothing was changed: the patch does not end with {_END}, so it may have been cut off.")
    for line in (*marks[:first], *marks[last + 1 :]):
        if not _WRAPPING.fullmatch(line.strip()):
            raise ToolError(f"Nothing was changed: {one_line(line, 80)!r} is outside the patch. {_FORMAT}")
    sections: list[tuple[re.Match[str], list[str]]] = []
    for number in range(first + 1, last):
        if header := _FILE_HEADER.fullmatch(marks[number]):
            sections.append((header, []))
        elif marks[number] in (BEGIN, _END):  # Several patches in a row are one.
            continue
        elif sections:
            sections[-1][1].append(lines[number])
        elif marks[number]:
            raise _bad_line(lines[number], "comes before any file's name")
    if not sections:
        raise ToolError(f"Nothing was changed: the patch names no file. {_FORMAT}")
    return [_operation(header[1], header[2], body) for header, body in sections]


def _operation(verb: str, name: str, body: list[str]) -> Operation:
    if not name:
        raise ToolError(f"Nothing was changed: '*** {verb} File:' has no path. {_FORMAT}")
    while body and not body[-1]:
        body.pop()
    if verb == "Delete":
        if other := next((line for line in body if not line.startswith(("-", "@@"))), None):
            raise _bad_line(other, f"follows the deletion of {name}")
        return Operation("delete", name)
    if verb == "Add":
        body = [line for line in body if line.rstrip() not in ("@@", _END_OF_FILE)]
        if other := next((line for line in body if line and not line.startswith("+")), None):
            raise _bad_line(other, f"is in the new file {name}, but does not start with +")
        return Operation("add", name, [Hunk(lines=[("+", line[1:]) for line in body])])
    move = _MOVE.fullmatch(body[0].rstrip()) if body else None
    hunks = _hunks(body[1:] if move else body)
    if not (move or any(hunk.old != hunk.new for hunk in hunks)):
        raise ToolError(f"Nothing was changed: the patch has no - or + lines that change {name}.")
    return Operation("update", name, hunks, move[1] if move else None)


def _hunks(body: list[str]) -> list[Hunk]:
    hunks = [Hunk()]
    for line in body:
        hunk = hunks[-1]
        if line.startswith("@@"):
            while hunk.lines and hunk.lines[-1] == (" ", ""):  # It may only set the hunks apart.
                hunk.lines.pop()
            if hunk.lines:
                hunks.append(Hunk())
            hunks[-1].has_line_numbers = bool(_LINE_NUMBERS.search(line))
            if anchor := _LINE_NUMBERS.sub("", line[2:]).strip().removesuffix("@@").strip():
                hunks[-1].anchors.append(anchor)
        elif line.rstrip() == _END_OF_FILE:
            hunk.at_end = True
        elif line.startswith("*** "):
            raise _bad_line(line, "is no header that a patch has")
        elif line.startswith((" ", "-", "+")):
            hunk.lines.append((line[0], line[1:]))
        elif (line or hunk.lines) and not line.startswith("\\ No newline"):
            # The space before a line of context is often left out. If that is a wrong guess, the hunk will not match.
            hunk.lines.append((" ", line))
    return [hunk for hunk in hunks if hunk.lines]


def _bad_line(line: str, fault: str) -> ToolError:
    return ToolError(f"Nothing was changed: the line {one_line(line, 80)!r} {fault}. {_FORMAT}")
