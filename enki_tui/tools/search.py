"""Finds matching lines in Python: in the files that ripgrep misreads, and in all of them where it is missing."""

import contextlib
import io
import re
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING

from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.compressed import decompressed, has_compressed_name, is_compressed
from enki_tui.tools.disk import open_regular
from enki_tui.tools.text_stream import NotText, TextStream
from enki_tui.tools.walk import Globs, walk

if TYPE_CHECKING:
    import regex

_SHOWN_BYTES = 400
_BEFORE_MATCH = 120
CHUNK = 1 << 16
_MAX_FALLBACK_LINE = 1 << 24
_NEEDS_A_SINGLE_LINE = re.compile(r"\\[AZzG]|\(\?(<?!|>|\w*-\w*m)|[*+?}]\+")
_BLOCK_SECONDS = 0.05
_MULTILINE_BLOCK = 1 << 24
_MULTILINE_SECONDS = 3


@dataclass(frozen=True)
class Query:
    """What to search for and where. The search also records its caveats here."""

    pattern: str
    root: Path
    globs: Globs
    ignore_case: bool
    fixed: bool
    context: int
    conceals: Callable[[Path], bool]
    multiline: bool = False
    guesses: dict[Path, str] = field(default_factory=dict)  # The search adds each encoding that it had to guess.
    raw_matches: list[Path] = field(default_factory=list)  # Files whose bytes match, though no line could be shown.
    undecoded: list[Path] = field(default_factory=list)  # Files that only ripgrep searched, as if they were UTF-8.
    compressed: set[Path] = field(default_factory=set)  # Such files in the folder, which were not searched.
    too_slow: list[Path] = field(default_factory=list)  # Files in which a search across lines was given up.


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a search result: a match, or context around one."""

    path: Path
    number: int
    text: str
    matches: bool


def excerpt(pieces: Iterator[bytes], match_at: int) -> str:
    """The part of a line around its first match, however long the line is."""
    start = 0 if match_at < _SHOWN_BYTES - _BEFORE_MATCH else match_at - _BEFORE_MATCH
    kept = b""
    length = 0
    for piece in pieces:
        piece = piece.rstrip(b"\r\n")
        kept += piece[max(start - length, 0) : max(start + _SHOWN_BYTES - length, 0)]
        length += len(piece)
    text = kept.decode(errors="replace").removeprefix("\ufeff")
    if len(kept) == length:
        return text
    ellipsis = "…" if start else ""
    text = text.strip("\ufffd")  # The cut may have split a character.
    return f"{ellipsis}{text}… [{length:,}-byte line, match at byte {match_at}]"


def without_ripgrep(policy: PathPolicy, query: Query, abandoned: threading.Event) -> Generator[Line]:
    compiled(query)  # A bad pattern is reported even where there is no file.
    yield from search_files(_files(policy, query, abandoned), query, abandoned)


def compiled(query: Query) -> "regex.Pattern[str]":
    # Unlike `re`, the `regex` package supports timeouts and releases the GIL.
    import regex

    try:
        source = regex.escape(query.pattern) if query.fixed else _without_braced_escapes(query.pattern)
        flags = (regex.IGNORECASE if query.ignore_case else 0) | (regex.DOTALL if query.multiline else 0)
        return regex.compile(source, regex.MULTILINE | flags)
    except regex.error as error:
        raise bad_pattern(str(error)) from None


def _without_braced_escapes(pattern: str) -> str:
    """Translate ripgrep's braced escapes for code points, which Python's patterns lack."""
    return re.sub(r"\\(?:[xu]\{([0-9a-fA-F]{1,6})\}|.)", lambda m: f"\\U{m[1]:0>8}" if m[1] else m[0], pattern)


def search_files(paths: Iterable[Path], query: Query, abandoned: threading.Event) -> Iterator[Line]:
    for path in paths:
        if abandoned.is_set():
            return
        if query.conceals(path):
            continue
        with contextlib.suppress(OSError), open_regular(path) as file:
            is_conclusive = False
            if path != query.root and has_compressed_name(path.name):
                query.compressed.add(path)
            with contextlib.suppress(NotText):
                stream = TextStream(decompressed(file) if path == query.root else file)
                try:
                    for line in _search_file(path, io.BufferedReader(stream), query, abandoned):
                        is_conclusive = True
                        yield line
                except TimeoutError:
                    query.too_slow.append(path)
                finally:
                    if stream.encoding.is_guess:
                        query.guesses[path] = stream.encoding.name
                may_hide_matches = stream.has_nuls or (stream.encoding.is_wide and stream.encoding.is_guess)
                if not may_hide_matches or is_compressed(file):
                    is_conclusive = True
            if not is_conclusive and _bytes_match(file, query, abandoned):
                query.raw_matches.append(path)


def _bytes_match(file: IO[bytes], query: Query, abandoned: threading.Event) -> bool:
    """Whether the raw bytes match. NULs are removed first, so that embedded UTF-16 text is found too."""
    pattern = compiled(query)
    file.seek(0)
    while not abandoned.is_set() and (block := file.read(CHUNK) + file.readline(_MAX_FALLBACK_LINE)):
        block = block.replace(b"\0", b"")
        if any(_matches_within_lines(pattern, block, 1)):
            return True
    return False


def _search_file(path: Path, file: IO[bytes], query: Query, abandoned: threading.Event) -> Iterator[Line]:
    pattern = compiled(query)
    before: deque[tuple[int, bytes]] = deque(maxlen=query.context)
    number = 1
    shown_until = 0
    block_size = _MULTILINE_BLOCK if query.multiline else CHUNK
    while not abandoned.is_set() and (block := file.read(block_size) + file.readline(_MAX_FALLBACK_LINE)):
        matches = (_matches_across_lines if query.multiline else _matches_within_lines)(pattern, block, number)
        next_match = next(matches, None)
        if not (next_match or query.context):
            number += block.count(b"\n")
            continue
        for raw in io.BytesIO(block):
            offset = next_match[1] if next_match and next_match[0] == number else None
            if offset is not None:
                yield from (Line(path, at, excerpt(iter([earlier]), 0), False) for at, earlier in before)
                before.clear()
                shown_until = number + query.context
            if number <= shown_until:
                yield Line(path, number, excerpt(iter([raw]), offset or 0), offset is not None)
            else:
                before.append((number, raw))
            if offset is not None:
                next_match = next(matches, None)
            if raw.endswith(b"\n"):
                number += 1


def _matches_within_lines(pattern: "regex.Pattern[str]", lines: bytes, number: int) -> Iterator[tuple[int, int]]:
    """The number of each matching line, and the offset of its first match. `number` is that of the first line."""
    if _may_match(pattern, lines):
        for at, raw in enumerate(io.BytesIO(lines), number):
            if (offset := _match_offset(pattern, raw)) is not None:
                yield at, offset


def _matches_across_lines(pattern: "regex.Pattern[str]", lines: bytes, number: int) -> Iterator[tuple[int, int]]:
    """The same, where a line also counts if a match goes on into it. Raises TimeoutError."""
    text = lines.replace(b"\r\n", b"\n").decode(errors="surrogateescape")
    position = 0
    last_given = 0
    for match in pattern.finditer(text, timeout=_MULTILINE_SECONDS, concurrent=True):
        number += text.count("\n", position, match.start())
        position = match.start()
        if number > last_given:
            yield number, byte_size(text[text.rfind("\n", 0, position) + 1 : position])
        last_given = number + match[0].removesuffix("\n").count("\n")
        yield from ((at, 0) for at in range(number + 1, last_given + 1))


def _may_match(pattern: "regex.Pattern[str]", lines: bytes) -> bool:
    """A quick check of a whole block, which is far faster than searching each of its lines."""
    if _NEEDS_A_SINGLE_LINE.search(pattern.pattern):
        return True
    text = lines.replace(b"\r\n", b"\n").decode(errors="surrogateescape")
    try:
        return bool(pattern.search(text, timeout=_BLOCK_SECONDS, concurrent=True))
    except TimeoutError:
        return True


def _match_offset(pattern: "regex.Pattern[str]", line: bytes) -> int | None:
    text = line.rstrip(b"\r\n").decode(errors="surrogateescape")
    try:
        match = pattern.search(text, timeout=2, concurrent=True)
    except TimeoutError:
        raise ToolError("The pattern takes too long to match; make it simpler.") from None
    return byte_size(text[: match.start()]) if match else None


def _files(policy: PathPolicy, query: Query, abandoned: threading.Event) -> Iterator[Path]:
    if not query.root.is_dir():
        yield query.root
        return
    wanted = query.globs.matcher()
    named = bool(query.globs.wanted)  # A file that a glob names is searched even if it is ignored.
    for found in walk(query.root, policy, abandoned, depth=100, hidden=True):
        if found.entry.is_file(follow_symlinks=False) and wanted(found.relative) and (named or not found.skipped):
            yield found.path


def bad_pattern(message: str) -> ToolError:
    return ToolError(f"The pattern or glob is not valid: {message}\nSet fixed=true to search for the text as it is.")
