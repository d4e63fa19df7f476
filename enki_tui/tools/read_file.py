"""The read_file tool: one page of a text file, by lines or by characters, in bounded memory."""

import io
import os
import re
import shlex
import threading
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

from pydantic import Field

from enki_tui.config.encodings import UTF_8, Encoding
from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, counted, head, well_formed
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome
from enki_tui.tools.disk import explained, in_thread, open_regular
from enki_tui.tools.text_stream import NotText, TextStream
from enki_tui.tools.typed import Arguments, NamedEncoding, PathTool, RealPath

_CHUNK = 1 << 18
_SMALL_FILE_BYTES = 32_000
_COMPRESSION_MAGIC = re.compile(
    rb"(?P<zcat>\x1f\x8b)|(?P<bzcat>BZh\d1AY&SY)|(?P<xzcat>\xfd7zXZ)|(?P<zstdcat>\x28\xb5\x2f\xfd)"
)
_LINES_SUGGESTED = 40


class ReadArguments(Arguments):
    path: RealPath
    offset: int = Field(1, ge=0)
    limit: int | None = Field(None, ge=1)
    start: int | None = Field(None, ge=0)
    end: int | None = Field(None, ge=0)
    encoding: NamedEncoding = None


class ReadFile(PathTool[ReadArguments]):
    """Returns one page of a text file, and says how to get the next."""

    name = "read_file"
    description = "Read a text file. Page by lines (offset from 1, limit) or by characters (start, end)."
    arguments = ReadArguments

    def effects(self, args: ReadArguments) -> Effects:
        return Effects(reads=(args.path,))

    async def run(self, args: ReadArguments, context: CallContext) -> Outcome:
        label = self.policy.label(args.path)
        read = partial(self._read, args, label, max(context.budget - ROOM_FOR_FOOTER, ROOM_FOR_FOOTER))
        with explained(label):
            # Waking a thread takes longer than reading a small file. Files in /proc may be slow, but report size 0.
            is_small = 0 < os.lstat(args.path).st_size <= _SMALL_FILE_BYTES
        return read(threading.Event()) if is_small else await in_thread(read)

    def _read(self, args: ReadArguments, label: str, room: int, abandoned: threading.Event) -> Outcome:
        with explained(label), open_regular(args.path) as raw:
            size = os.fstat(raw.fileno()).st_size
            if command := _decompression_command(raw, label, args):
                raise ToolError(f"{label} is compressed. Read its lines with a command: {command}")
            try:
                stream = TextStream(raw, args.encoding)
            except NotText:
                raise ToolError(
                    f"{label} is binary, or in an encoding that is not recognised ({size:,} bytes). "
                    "Use read_image, or a command: file, xxd or iconv."
                ) from None
            file = io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", newline="\n")
            if args.start is not None or args.end is not None:
                page = _characters(file, args.start or 0, args.end, room, abandoned)
            else:
                page = _lines(file, max(args.offset, 1), args.limit, room, size, abandoned)
            return _with_remarks(page, stream, args.encoding)


def _with_remarks(page: Outcome, stream: TextStream, named: Encoding | None) -> Outcome:
    text = well_formed(page.text)
    encoding = stream.encoding
    remarks = []
    if encoding.is_weak:
        remarks.append(
            f"Assumed encoding: {encoding.name}, a weak guess. If the text looks wrong, read it with an extra "
            'argument such as encoding="gbk".'
        )
    elif encoding == named:
        remarks.append(f"Read as {encoding.name}. Give edit and write_file the same encoding.")
    elif encoding.codec != UTF_8.codec:
        remarks.append(f"{'Assumed encoding' if encoding.is_guess else 'Encoding'}: {encoding.name}. Writes keep it.")
    if text != page.text:
        remarks.append("\ufffd stands for bytes that are not valid UTF-8.")
    if stream.has_nuls:
        remarks.append("Runs of NULs are left out.")
    if not remarks:
        return page
    separator = "" if text.endswith("\n") else "\n"
    return replace(page, text=f"{text}{separator}[{' '.join(remarks)}]")


def _decompression_command(file: BinaryIO, label: str, args: ReadArguments) -> str | None:
    """The command that shows the lines asked for, if the file is compressed."""
    magic = _COMPRESSION_MAGIC.match(os.pread(file.fileno(), 10, 0))
    if not magic:
        return None
    first = max(args.offset, 1)
    last = first + (args.limit or _LINES_SUGGESTED) - 1
    argument = f"./{label}" if label.startswith("-") else label
    return f"{magic.lastgroup} {shlex.quote(argument)} | sed -n '{first},{last}p'"


def _characters(file: io.TextIOWrapper, start: int, end: int | None, room: int, abandoned: threading.Event) -> Outcome:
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


def _lines(
    file: io.TextIOWrapper, first: int, limit: int | None, room: int, size: int, abandoned: threading.Event
) -> Outcome:
    number = 1
    position = 0
    at_line_start = True
    while number < first and not abandoned.is_set() and (chunk := file.readline(_CHUNK)):
        position += len(chunk)
        at_line_start = chunk.endswith("\n")
        if at_line_start:
            number += 1
    lines: list[str] = []
    footer = ""
    while line := file.readline(room + 1):
        cost = _sent_size(line)
        if lines and (cost > room or len(lines) == limit):
            after = first + len(lines)
            footer = f"[Lines {first} to {after - 1} of a {size:,}-byte file. Go on with offset={after}.]"
            break
        if cost > room:
            lines.append(_fitting(line, room))
            advice = f"Go on with start={position + len(lines[0])}, or skip it with offset={first + 1}"
            footer = f"\n[Line {first} is cut after {len(lines[0]):,} characters. {advice}.]"
            break
        lines.append(line)
        room -= cost
    display = _display(counted(len(lines), "line"), is_partial=bool(first > 1 or footer))
    if not lines:
        total = number - 1 if at_line_start else number
        footer = f"[The file has only {counted(total, 'line')}.]" if total else "[The file is empty.]"
    return Outcome("".join(lines).replace("\r\n", "\n") + footer, display=display)


def _display(summary: str, *, is_partial: bool) -> dict[str, Any]:
    return {"summary": summary, "partial": True} if is_partial else {"summary": summary}


def _sent_size(text: str) -> int:
    return len(text) if text.isascii() else byte_size(well_formed(text))


def _fitting(text: str, room: int) -> str:
    """The longest start of the text that takes at most `room` bytes when it is sent."""
    return text[: len(head(well_formed(text), room))]
