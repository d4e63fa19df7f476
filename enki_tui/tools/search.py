"""Finds matching lines: with ripgrep, or more slowly without it."""

import contextlib
import os
import re
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from enki_tui.core.errors import ToolError
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.disk import is_binary, open_regular
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_HEAVY, Globs, is_ignored_whole, walk

_SHOWN_BYTES = 400
_BEFORE_MATCH = 120
_CHUNK = 1 << 16
_MAX_FALLBACK_LINE = 1 << 24
_RECORD = re.compile(rb"(\d+)(?:-|:(\d+):)")


@dataclass(frozen=True)
class Query:
    pattern: str
    root: Path
    globs: Globs
    ignore_case: bool
    fixed: bool
    context: int


@dataclass(frozen=True, slots=True)
class Line:
    path: Path
    number: int
    text: str
    matches: bool


def with_ripgrep(program: Path, query: Query, abandoned: threading.Event) -> Generator[Line]:
    folder, target = (query.root, ".") if query.root.is_dir() else (query.root.parent, f"./{query.root.name}")
    argv = [str(program), "--no-config", "--no-heading", "--with-filename", "--null", "--column", "--line-number"]
    argv += ["--hidden", "--no-require-git", "--no-messages", "--crlf", f"--context={query.context}"]
    argv += ["--no-context-separator", *["--ignore-case"] * query.ignore_case, *["--fixed-strings"] * query.fixed]
    unwanted = (*query.globs.unwanted, *(f"{name}/" for name in sorted(HEAVY_FOLDERS)), f"/{TOP_HEAVY}/")
    argv += [f"--glob={glob}" for glob in (query.globs.wanted, *(f"!{glob}" for glob in unwanted)) if glob]
    argv += ["--no-ignore-parent"] * is_ignored_whole(folder)
    argv += ["--engine=auto", f"--regexp={query.pattern}", target]
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        threading.Thread(target=_kill_when, args=(abandoned, process), daemon=True).start()
        try:
            assert process.stdout
            yield from _records(process.stdout, folder)
            # Status 2 is also that of an unreadable file, about which it was told to keep quiet.
            if process.wait() == 2 and (complaint := os.pread(errors.fileno(), 1_000, 0)):
                raise _bad_pattern(complaint.decode(errors="replace").strip())
        finally:
            process.kill()


def _kill_when(abandoned: threading.Event, process: subprocess.Popen[bytes]) -> None:
    abandoned.wait()
    process.kill()


def _records(output: IO[bytes], folder: Path) -> Iterator[Line]:
    name = b""
    while record := output.readline(_CHUNK):
        # A file's name may hold line breaks; a NUL ends it. Remarks on binary files have none.
        name, separator, rest = (name + record).partition(b"\0")
        header = _RECORD.match(rest)
        if not separator and b"binary file" not in name:
            continue
        path, name = folder / os.fsdecode(name), b""
        if header:
            text = _excerpt(_line_pieces(rest[header.end() :], output), int(header[2] or 1) - 1)
            yield Line(path, int(header[1]), text, matches=bool(header[2]))


def _line_pieces(piece: bytes, output: IO[bytes]) -> Iterator[bytes]:
    yield piece
    while not piece.endswith(b"\n") and (piece := output.readline(_CHUNK)):
        yield piece


def _excerpt(pieces: Iterator[bytes], match_at: int) -> str:
    """The part of a line around its first match, however long the line is."""
    start = 0 if match_at < _SHOWN_BYTES - _BEFORE_MATCH else match_at - _BEFORE_MATCH
    kept, length = b"", 0
    for piece in pieces:
        piece = piece.rstrip(b"\r\n")
        kept += piece[max(start - length, 0) : max(start + _SHOWN_BYTES - length, 0)]
        length += len(piece)
    text = kept.decode(errors="replace").removeprefix("\ufeff")
    if len(kept) == length:
        return text
    return f"{'…' * bool(start)}{text.strip(chr(0xFFFD))}… [{length:,}-byte line, match at byte {match_at}]"


def without_ripgrep(policy: PathPolicy, query: Query, abandoned: threading.Event) -> Generator[Line]:
    # Unlike `re`, it can time out, and lets other threads run while it works.
    import regex

    try:
        source = regex.escape(query.pattern) if query.fixed else query.pattern
        pattern = regex.compile(source, regex.IGNORECASE if query.ignore_case else 0)
    except regex.error as error:
        raise _bad_pattern(str(error)) from None

    def match_offset(line: bytes) -> int | None:
        text = line.rstrip(b"\r\n").decode(errors="surrogateescape").removeprefix("\ufeff")
        try:
            match = pattern.search(text, timeout=2, concurrent=True)
        except TimeoutError:
            raise ToolError("The pattern takes too long to match; make it simpler.") from None
        return len(text[: match.start()].encode(errors="surrogateescape")) if match else None

    for path in _files(policy, query, abandoned):
        with contextlib.suppress(OSError), open_regular(path) as file:
            before: deque[Line] = deque(maxlen=query.context)
            number, shown_until = 1, 0
            while not abandoned.is_set() and (number > 1 or not is_binary(file)):
                if not (raw := file.readline(_MAX_FALLBACK_LINE)):
                    break
                offset = match_offset(raw)
                if offset is not None:
                    yield from before
                    before.clear()
                    shown_until = number + query.context
                if number <= shown_until:
                    yield Line(path, number, _excerpt(iter([raw]), offset or 0), offset is not None)
                elif query.context:
                    before.append(Line(path, number, _excerpt(iter([raw]), 0), False))
                number += raw.endswith(b"\n")


def _files(policy: PathPolicy, query: Query, abandoned: threading.Event) -> Iterator[Path]:
    if not query.root.is_dir():
        yield query.root
        return
    wanted = query.globs.matcher()
    named = bool(query.globs.wanted)  # A file that a glob names is searched though ignored.
    for found in walk(query.root, policy, abandoned, depth=100, hidden=True):
        if found.entry.is_file(follow_symlinks=False) and wanted(found.relative) and (named or not found.skipped):
            yield found.path


def _bad_pattern(complaint: str) -> ToolError:
    return ToolError(f"The pattern or glob is not valid: {complaint}\nSet fixed=true to search for the text as it is.")
