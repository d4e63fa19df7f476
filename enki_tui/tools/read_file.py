"""The read_file tool: one page of a text file, a compressed one, a notebook or a PDF."""

import contextlib
import io
import os
import threading
from dataclasses import replace
from functools import partial
from typing import IO, Self

from pydantic import Field, model_validator

from enki_tui.config.encodings import UTF_8, Encoding
from enki_tui.config.tool_names import NOTEBOOK_READ
from enki_tui.core.errors import ToolError
from enki_tui.core.text import well_formed
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome
from enki_tui.tools.compressed import damage_explained, decompressed, has_compressed_name, is_compressed
from enki_tui.tools.disk import explained, in_thread, open_regular
from enki_tui.tools.notebooks import Notebook, is_notebook
from enki_tui.tools.paging import page_of_characters, page_of_lines
from enki_tui.tools.read_image import IMAGE_SUFFIXES, ReadImage, image_outcome
from enki_tui.tools.text_stream import NotText, TextStream
from enki_tui.tools.typed import Arguments, NamedEncoding, PathTool, RealPath

_SMALL_FILE_BYTES = 32_000
_MAX_DOCUMENT_BYTES = 200_000_000
_USUAL_LINE_BYTES = 120
_USUAL_COMPRESSION = 30  # Of a log.


class ReadArguments(Arguments):
    path: RealPath
    offset: int = Field(1, ge=0)
    limit: int | None = Field(None, ge=1)
    numbered: bool = False
    start: int | None = Field(None, ge=0)
    end: int | None = Field(None, ge=1)
    encoding: NamedEncoding = None

    @model_validator(mode="after")
    def _without_an_unused_start(self) -> Self:
        if self.start == 0 and self.end is None and self.model_fields_set & {"offset", "limit", "numbered"}:
            self.start = None
        return self


class ReadFile(PathTool[ReadArguments]):
    """Returns one page of a file, and says how to get the next."""

    name = "read_file"
    description = (
        "Read text, gzip, a notebook or a PDF. Page by lines (offset from 1, limit) or characters (start, end)."
    )
    arguments = ReadArguments

    def effects(self, args: ReadArguments) -> Effects:
        if args.path.suffix.lower() in IMAGE_SUFFIXES:
            return Effects(reads=(args.path,), also_called=(ReadImage.name,))
        return Effects(reads=(args.path,), also_called=(NOTEBOOK_READ,) if is_notebook(args.path) else ())

    def expected_bytes(self, args: ReadArguments) -> int | None:
        with contextlib.suppress(OSError):
            size = os.lstat(args.path).st_size * (_USUAL_COMPRESSION if has_compressed_name(args.path.name) else 1)
            wanted = args.end - (args.start or 0) if args.end else (args.limit or size) * _USUAL_LINE_BYTES
            return max(min(size + size // 4 if args.numbered else size, wanted), 0) + ROOM_FOR_FOOTER
        return None

    async def run(self, args: ReadArguments, context: CallContext) -> Outcome:
        label = self.policy.label(args.path)
        if args.path.suffix.lower() in IMAGE_SUFFIXES and ReadImage.name in context.turn.tools:
            return await image_outcome(args.path, label, context.turn.log.blobs)
        room = max(context.budget - ROOM_FOR_FOOTER, ROOM_FOR_FOOTER)
        with explained(label), open_regular(args.path) as raw:
            # Waking a thread takes longer than reading a small file. Files in /proc may be slow, but report size 0.
            if 0 < os.fstat(raw.fileno()).st_size <= _SMALL_FILE_BYTES and not (is_compressed(raw) or _is_pdf(raw)):
                return _page_of(raw, args, label, room, threading.Event())
        return await in_thread(partial(_read, args, label, room))


def _read(args: ReadArguments, label: str, room: int, abandoned: threading.Event) -> Outcome:
    with explained(label), damage_explained(label), open_regular(args.path) as raw:
        return _page_of(raw, args, label, room, abandoned)


def _page_of(raw: IO[bytes], args: ReadArguments, label: str, room: int, abandoned: threading.Event) -> Outcome:
    size = os.fstat(raw.fileno()).st_size
    is_pdf = size > 0 and _is_pdf(raw)
    if (is_pdf or is_notebook(args.path)) and size > _MAX_DOCUMENT_BYTES:
        raise ToolError(f"{label} is over {_MAX_DOCUMENT_BYTES:,} bytes. Read it with a command.")
    if is_pdf:
        from enki_tui.tools.pdf import read_pages  # pypdf is slow to import.

        return read_pages(raw, label, max(args.offset, 1), args.limit, room, abandoned)
    try:
        stream = TextStream(decompressed(raw) if size else raw, args.encoding)
    except NotText:
        raise ToolError(
            f"{label} is binary, or in an encoding that is not recognised ({size:,} bytes). "
            "Use read_image, or a command: file, xxd or iconv."
        ) from None
    file: IO[str] = io.TextIOWrapper(io.BufferedReader(stream), "utf-8", "surrogateescape", newline="\n")
    if is_notebook(args.path):
        text = file.read(_MAX_DOCUMENT_BYTES)
        notebook = Notebook.parse(text)
        file = io.StringIO(notebook.as_text() if notebook else text, newline="\n")
    if args.start is not None or args.end is not None:
        page = page_of_characters(file, args.start or 0, args.end, room, abandoned)
    else:
        page = page_of_lines(file, max(args.offset, 1), args.limit, room, abandoned, numbered=args.numbered)
    return _with_remarks(page, stream, args.encoding)


def _is_pdf(file: IO[bytes]) -> bool:
    return os.pread(file.fileno(), 5, 0) == b"%PDF-"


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
