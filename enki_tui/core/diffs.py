"""A unified diff as data, and how to take a part of one back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_HUNK = re.compile(r"@@ -(\d{1,12})(?:,(\d{1,12}))? \+(\d{1,12})(?:,(\d{1,12}))? @@")
_NO_LINE_BREAK = "\\"
_REMARKS = ("Binary files", "old mode", "new mode")
_FARTHEST_SHIFT = 2_000


class DiffLine(NamedTuple):
    sign: str  # "+", "-", " ", or "" for a remark.
    text: str
    old: int = 0  # Its number, or 0 where it has none.
    new: int = 0
    has_line_break: bool = True


@dataclass(eq=False)
class Hunk:
    new_start: int = 0  # The index of its first line in the new file.
    lines: list[DiffLine] = field(default_factory=list)


@dataclass(eq=False)
class FileDiff:
    name: str = ""
    old_name: str = ""  # Of a file that was moved.
    hunks: list[Hunk] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    is_new: bool = False
    is_deleted: bool = False
    added: int = 0
    removed: int = 0


def parse_diff(text: str) -> list[FileDiff]:
    """No line is dropped but for git's headers. One that belongs to no diff becomes a remark."""
    files: list[FileDiff] = []
    old = new = 0
    is_in_header = False
    for line in text.removesuffix("\n").split("\n") if text else ():
        if is_header := line.startswith("diff --git "):
            is_in_header = True
        if is_header or not files:
            files.append(FileDiff(_name_in(line) if is_header else ""))
        file = files[-1]
        if numbers := _HUNK.match(line):
            is_in_header = False
            old, new = int(numbers[1]), int(numbers[3])
            file.hunks.append(Hunk(new if numbers[4] == "0" else new - 1))
        elif is_in_header:
            _read_header(file, line)
        else:
            file.hunks = file.hunks or [Hunk()]
            lines = file.hunks[-1].lines
            sign = line[:1]
            if sign == _NO_LINE_BREAK and lines:
                lines[-1] = lines[-1]._replace(has_line_break=False)
            elif sign in ("+", "-", " "):
                lines.append(DiffLine(sign, line[1:], old * (sign != "+"), new * (sign != "-")))
                old += bool(old) and sign != "+"
                new += bool(new) and sign != "-"
                file.added += sign == "+"
                file.removed += sign == "-"
            else:
                lines.append(DiffLine("", line))
    return files


def _name_in(header: str) -> str:
    paths = header.removeprefix("diff --git ")
    return _unquoted(paths[len(paths) // 2 + 1 :]).removeprefix("b/")


def _unquoted(path: str) -> str:
    """Git quotes an unusual name as C does."""
    if not (len(path) > 1 and path[0] == path[-1] == '"'):
        return path
    raw = path[1:-1].encode(errors="surrogateescape").decode("unicode_escape", "replace")
    return raw.encode("latin-1", "replace").decode(errors="surrogateescape")


def _read_header(file: FileDiff, line: str) -> None:
    if line.startswith("rename to "):
        file.name = _unquoted(line.removeprefix("rename to "))
    elif line.startswith("rename from "):
        file.old_name = _unquoted(line.removeprefix("rename from "))
        file.remarks.append(f"moved from {file.old_name}")
    elif line.startswith(_REMARKS):
        file.remarks.append("a binary file" if line.startswith("Binary") else line)
    file.is_new |= line.startswith("new file")
    file.is_deleted |= line.startswith("deleted file")


def without_hunks(content: bytes, hunks: Sequence[Hunk]) -> bytes | None:
    """The content with these hunks taken back, or None if it no longer holds one of them."""
    lines = re.findall(rb"[^\n]*\n|[^\n]+", content)
    for hunk in sorted(hunks, key=lambda hunk: hunk.new_start, reverse=True):
        new, old = ([_as_bytes(line) for line in hunk.lines if line.sign in (" ", sign)] for sign in "+-")
        at = _place_of(new, lines, hunk.new_start)
        if at is None:
            return None
        if lines[at : at + len(new)] != new:  # Git has shown a file with CRLF as if it had LF.
            old = [re.sub(rb"\r?\n", b"\r\n", line) for line in old]
        lines[at : at + len(new)] = old
    return b"".join(lines)


def _as_bytes(line: DiffLine) -> bytes:
    return line.text.encode(errors="surrogateescape") + b"\n" * line.has_line_break


def _place_of(wanted: list[bytes], lines: list[bytes], start: int) -> int | None:
    """Where the diff says, or else the one place nearby, since the user may have added lines above."""
    with_crlf = [re.sub(rb"\r?\n", b"\r\n", line) for line in wanted]

    def fits(at: int) -> bool:
        return lines[at : at + 1] in (wanted[:1], with_crlf[:1]) and lines[at : at + len(wanted)] in (wanted, with_crlf)

    if fits(start):
        return start
    near = range(max(start - _FARTHEST_SHIFT, 0), min(start + _FARTHEST_SHIFT, len(lines)))
    places = [at for at in near if wanted and fits(at)]
    return places[0] if len(places) == 1 else None
