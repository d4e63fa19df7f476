"""Shows a record in a few lines: the part that matched, and of a stack trace the frames that tell most."""

import json
import re
from collections.abc import Iterator
from typing import Any

import regex

from enki_tui.core.text import counted, plain
from enki_tui.tools.logs.fields import json_in
from enki_tui.tools.logs.kinds import Example
from enki_tui.tools.logs.wrapped_traces import unwrapped

KEPT_BYTES = 24_000
WIDEST = 500
_LONGEST_VALUE = 200
_FRAME_WIDTH = 200
_PATTERN_SECONDS = 1
_OF_A_LIBRARY = re.compile(
    r"site-packages|/lib/python|node_modules|node:|\bat (?:javax?|jdk|sun|org\.(?:apache|spring))"
)


def kept_part(record: bytes, pattern: "regex.Pattern[Any]") -> bytes:
    """Of a very long record: its start, its match and its end."""
    part = KEPT_BYTES // 3
    text = record.decode(errors="replace")
    at = len(text[: _place_of(pattern, text) or 0].encode())
    middle = record[at - part // 2 : at + part // 2] if part <= at < len(record) - part else b""
    return "…".encode().join(filter(None, [record[:part], middle, record[-part:]]))


def quoted(example: Example, pattern: "regex.Pattern[Any]", width: int, stack_lines: int) -> str:
    first, *rest = _lines_of(unwrapped(example.text))
    lines = [f"{example.source}:{example.number}: {_excerpt(first.strip(), pattern, width)}"]
    if stack_lines:
        lines += (f"    | {line}" for line in _telling(first, rest, pattern, stack_lines))
    return "\n".join(lines)


def context_of(example: Example, *, after: bool) -> list[str]:
    lines = ((number, line) for number, line in example.context if (number > example.number) == after)
    return [f"    {number}- {plain(line.decode(errors='replace')).rstrip()}" for number, line in lines]


def _lines_of(record: bytes) -> list[str]:
    """A JSON record's stack goes below it, and its long values are cut, so that every field shows."""
    text = record.decode(errors="replace")
    if (len(record) > WIDEST or b"\\n" in record) and (found := json_in(record)):
        below: list[str] = []
        fields = json.dumps(_shortened(found[1], below), ensure_ascii=False, separators=(",", ":"))
        text = "\n".join([found[0].decode(errors="replace") + fields, *below])
    return [line.rstrip() for line in plain(text).split("\n") if line.strip()] or [""]


def _shortened(value: Any, below: list[str]) -> Any:
    if isinstance(value, dict):
        return {name: _shortened(item, below) for name, item in value.items()}
    if not isinstance(value, str):
        return value
    if "\n" in value.strip():
        below.append(value)
        return "(below)"
    return value if len(value) <= _LONGEST_VALUE else f"{value[: _LONGEST_VALUE // 2]}…{value[-_LONGEST_VALUE // 2 :]}"


def _telling(first: str, lines: list[str], pattern: "regex.Pattern[Any]", most: int) -> Iterator[str]:
    """First the exceptions, then the frames next to one, the program's own before a library's."""
    exceptions = [at for at, line in enumerate(lines) if not line[0].isspace()] or [-1]
    is_innermost_last = "Traceback (most" in first or any(line.startswith("Traceback") for line in lines)
    if is_innermost_last:
        exceptions = [at for at in exceptions if not lines[at].startswith(("Traceback", "During", "The above"))]
    match = next((at for at, line in enumerate(lines) if _place_of(pattern, line) is not None), None)

    def rank(at: int) -> tuple[bool, bool, int, int]:
        toward = [(other - at) if is_innermost_last else (at - other) for other in exceptions]
        distance = min((steps for steps in toward if steps >= 0), default=len(lines))
        frame = lines[at - 1] if is_innermost_last and at and "File " not in lines[at] else lines[at]
        is_a_librarys = distance > 2 and bool(_OF_A_LIBRARY.search(frame))
        return bool(distance) and at != match, is_a_librarys, distance, -at

    shown = -1
    for at in sorted(sorted(range(len(lines)), key=rank)[:most]):
        if at > shown + 1:
            yield f"  … {counted(at - shown - 1, 'line')}"
        yield _excerpt(lines[at].expandtabs(2), pattern, _FRAME_WIDTH if lines[at][0].isspace() else WIDEST)
        shown = at
    if shown + 1 < len(lines):
        yield f"  … {counted(len(lines) - shown - 1, 'line')}"


def _excerpt(line: str, pattern: "regex.Pattern[Any]", width: int) -> str:
    """Shorten a long line to its start and the part around the match, or else its end."""
    if len(line) <= width:
        return line
    part = width // 4
    at = _place_of(pattern, line) or 0
    if at < 2 * part or at + part >= len(line):
        return f"{line[: 2 * part]}…{line[-2 * part :]}"
    return f"{line[:part]}…{line[at - part : at + 2 * part]}{'…' if at + 2 * part < len(line) else ''}"


def _place_of(pattern: "regex.Pattern[Any]", text: str) -> int | None:
    try:
        given = text.encode("ascii", "replace") if isinstance(pattern.pattern, bytes) else text
        found = pattern.search(given, timeout=_PATTERN_SECONDS)
    except TimeoutError:
        return None
    return found.start() if found else None
