"""One page of a text, by lines or by characters, in bounded memory."""

import threading
from typing import IO, Any

from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, counted, head, well_formed
from enki_tui.core.tool import Outcome

_CHUNK = 1 << 18
_FEW_LINES = 1_000
_MOST_CHARACTERS_COUNTED = 200_000_000


def page_of_characters(file: IO[str], start: int, end: int | None, room: int, abandoned: threading.Event) -> Outcome:
    if end is not None and end <= start:
        raise ToolError("end must be greater than start.")
    position = 0
    while position < start and not abandoned.is_set() and (skipped := file.read(min(_CHUNK, start - position))):
        position += len(skipped)
    wanted = file.read(room if end is None else min(end - start, room))
    if not wanted:
        return Outcome(
            f"[The file ends at character {position}.]", display=_display("past the end", is_partial=start > 0)
        )
    text = _fitting(wanted, room)
    more = len(text) < len(wanted) or file.read(1)
    footer = f"\n[Characters {start} to {start + len(text)}. Go on with start={start + len(text)}.]" if more else ""
    return Outcome(text + footer, display=_display(counted(len(text), "character"), is_partial=bool(start or more)))


def page_of_lines(
    file: IO[str], first: int, limit: int | None, room: int, abandoned: threading.Event, *, numbered: bool
) -> Outcome:
    number = 1
    position = 0
    at_line_start = True
    while number < first and not abandoned.is_set():
        # No more lines can end in a chunk than it has characters, so this never reads past the one that is wanted.
        to_skip = first - number
        chunk = file.read(min(to_skip, _CHUNK)) if to_skip > _FEW_LINES else file.readline(_CHUNK)
        if not chunk:
            break
        position += len(chunk)
        number += chunk.count("\n")
        at_line_start = chunk.endswith("\n")
    lines: list[str] = []
    footer = ""
    while line := file.readline(room + 1):
        current = first + len(lines)
        prefix = f"{current}\t" if numbered else ""
        cost = len(prefix) + _sent_size(line)
        if lines and (cost > room or len(lines) == limit):
            total = _total_lines(file, current, line, abandoned)
            footer = f"[Lines {first} to {current - 1} of {total}. Go on with offset={current}.]"
            break
        if cost > room:
            shown = _fitting(line, room - len(prefix))
            lines.append(prefix + shown)
            total = _total_lines(file, current, line, abandoned)
            advice = f"Go on with start={position + len(shown)}, or skip it with offset={first + 1}"
            footer = f"\n[Line {first} of {total} is cut after {len(shown):,} characters. {advice}.]"
            break
        lines.append(prefix + line)
        room -= cost
    display = _display(counted(len(lines), "line"), is_partial=bool(first > 1 or footer))
    if not lines:
        count = number - 1 if at_line_start else number
        footer = f"[The file has only {counted(count, 'line')}.]" if count else "[The file is empty.]"
    elif first > 1 and not footer:
        last = first + len(lines) - 1
        separator = "" if lines[-1].endswith("\n") else "\n"
        footer = f"{separator}[Lines {first} to {last} of {last}.]"
    return Outcome("".join(lines).replace("\r\n", "\n") + footer, display=display)


def _total_lines(file: IO[str], number: int, chunk: str, abandoned: threading.Event) -> str:
    """Count to the end, unless that is very far. `chunk` has been read, and starts the line of that number."""
    counted_characters = 0
    while True:
        number += chunk.count("\n")
        counted_characters += len(chunk)
        if counted_characters > _MOST_CHARACTERS_COUNTED or abandoned.is_set():
            return f"over {number - 1}"
        if not (following := file.read(_CHUNK)):
            return str(number - 1 if chunk.endswith("\n") else number)
        chunk = following


def _display(summary: str, *, is_partial: bool) -> dict[str, Any]:
    return {"summary": summary, "partial": True} if is_partial else {"summary": summary}


def _sent_size(text: str) -> int:
    return len(text) if text.isascii() else byte_size(well_formed(text))


def _fitting(text: str, room: int) -> str:
    """The longest start of the text that takes at most `room` bytes when it is sent."""
    return text[: len(head(well_formed(text), room))]
