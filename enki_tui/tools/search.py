"""Finds matching lines: with ripgrep, or more slowly without it."""

import contextlib
import io
import os
import re
import subprocess
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

from enki_tui.config.encodings import is_plainly_binary
from enki_tui.core.errors import ToolError
from enki_tui.sandbox.names import as_os_text
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.compressed import decompressed, has_compressed_name, is_compressed
from enki_tui.tools.disk import open_regular
from enki_tui.tools.text_stream import NotText, TextStream
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_LEVEL_VENV, Globs, is_entirely_ignored, walk

if TYPE_CHECKING:
    import regex

_SHOWN_BYTES = 400
_BEFORE_MATCH = 120
_CHUNK = 1 << 16
_MAX_FALLBACK_LINE = 1 << 24
_RECORD = re.compile(rb"(\d+)(?:-|:(\d+):)")
# A NUL, a byte that UTF-8 never has, a continuation byte that continues nothing, or a character that is cut short.
_NOT_PLAIN_UTF_8 = (
    r"(?-u)[\x00\xC0\xC1\xF5-\xFF]|(^|[\x00-\x7F]|[\xC2-\xDF][\x80-\xBF])[\x80-\xBF]"
    r"|([\xC2-\xF4]|[\xE0-\xF4][\x80-\xBF])([^\x80-\xBF]|$)"
)
_NEEDS_A_SINGLE_LINE = re.compile(r"\\[AZzG]|\(\?(<?!|>|\w*-\w*m)|[*+?}]\+")
# PCRE2 silently gives up on a file with invalid bytes, unless ripgrep replaces them first, which is slow.
_AS_VALID_UTF_8 = "--encoding=utf-8"
_MAY_NEED_PCRE = re.compile(r"\(\?[^:i]|\\[^\WbBdDsStwW]|[*+?}]\+")
_SIGNATURE_BYTES = 1_024
_BLOCK_SECONDS = 0.05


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
    guesses: dict[Path, str] = field(default_factory=dict)  # The search adds each encoding that it had to guess.
    raw_matches: list[Path] = field(default_factory=list)  # Files whose bytes match, though no line could be shown.
    undecoded: list[Path] = field(default_factory=list)  # Files that only ripgrep searched, as if they were UTF-8.
    compressed: set[Path] = field(default_factory=set)  # Such files in the folder, which were not searched.


@dataclass(frozen=True, slots=True)
class Line:
    """A line of a search result: a match, or context around one."""

    path: Path
    number: int
    text: str
    matches: bool


def with_ripgrep(program: Path, query: Query, abandoned: threading.Event) -> Generator[Line]:
    """Search with ripgrep, then with our own search in the files that it misreads: those with NULs or not in UTF-8."""
    folder = query.root if query.root.is_dir() else query.root.parent
    if query.root.is_dir() and query.globs.has_look_alikes:
        wanted = query.globs.matcher()
        conceals = query.conceals
        query = replace(query, conceals=lambda path: not wanted(str(path.relative_to(folder))) or conceals(path))
    matching = ["--crlf", "--engine=auto", f"--regexp={as_os_text(query.pattern)}"]
    if query.ignore_case:
        matching.append("--ignore-case")
    if query.fixed:
        matching.append("--fixed-strings")
    showing = ["--no-heading", "--with-filename", "--column", "--line-number", "--no-context-separator"]
    showing += [f"--context={query.context}", *matching]
    irregular: set[Path] = set()
    yielded: set[tuple[Path, int]] = set()
    with _ripgrep(program, query, showing, abandoned) as output:
        for line in _records(output, folder):
            if "\ufffd" in line.text or "\0" in line.text:
                irregular.add(line.path)
            if line.path not in irregular and not query.conceals(line.path):
                yielded.add((line.path, line.number))
                yield line

    def names_of_files(options: list[str]) -> list[str]:
        with _ripgrep(program, query, ["--files-with-matches", "--text", *options], abandoned) as output:
            return os.fsdecode(output.read()).split("\0")[:-1]

    suspects = names_of_files(["--encoding=none", f"--regexp={_NOT_PLAIN_UTF_8}"])
    compressed = (folder / name for name in suspects if has_compressed_name(name))
    query.compressed.update(path for path in compressed if not query.conceals(path))
    if not (suspects or irregular):
        return
    on_any_bytes = [_AS_VALID_UTF_8, *matching] if _MAY_NEED_PCRE.search(query.pattern) else matching
    raw_matches = {folder / name for name in names_of_files(on_any_bytes)}
    irregular.update(folder / name for name in suspects if not _is_plainly_binary(f"{folder}/{name}"))
    try:
        _compiled(query)
    except ToolError:  # The pattern has syntax that only ripgrep knows.
        query.undecoded.extend(path for path in sorted(irregular) if not query.conceals(path))
        rest = _undecoded_lines(program, query, showing, folder, abandoned)
    else:
        rest = _search_files(sorted(irregular), query, abandoned)
    for line in rest:
        if (line.path, line.number) not in yielded:
            yield line
        raw_matches.discard(line.path)
    unreported = raw_matches - {path for path, _ in yielded}
    query.raw_matches.extend(path for path in unreported if not query.conceals(path))


def _is_plainly_binary(path: str) -> bool:
    """A tree may hold thousands of images, so this avoids the cost of paths, buffers and decoding."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        return is_plainly_binary(os.read(descriptor, _SIGNATURE_BYTES))
    except OSError:
        return False
    finally:
        os.close(descriptor)


def _undecoded_lines(
    program: Path, query: Query, options: list[str], folder: Path, abandoned: threading.Event
) -> Iterator[Line]:
    paths = set(query.undecoded)
    with _ripgrep(program, query, ["--text", _AS_VALID_UTF_8, *options], abandoned) as output:
        yield from (line for line in _records(output, folder) if line.path in paths)


@contextlib.contextmanager
def _ripgrep(program: Path, query: Query, options: list[str], abandoned: threading.Event) -> Iterator[IO[bytes]]:
    folder, target = (query.root, ".") if query.root.is_dir() else (query.root.parent, f"./{query.root.name}")
    argv = [str(program), "--no-config", "--null", "--hidden", "--no-require-git", "--no-messages", *options]
    unwanted = (*query.globs.unwanted, *(f"{name}/" for name in sorted(HEAVY_FOLDERS)), f"/{TOP_LEVEL_VENV}/")
    argv += [f"--glob={glob}" for glob in (query.globs.widened, *(f"!{glob}" for glob in unwanted)) if glob]
    if is_entirely_ignored(folder):
        argv.append("--no-ignore-parent")
    argv.append(target)
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(argv, cwd=folder, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors) as process,
    ):
        threading.Thread(target=_kill_when, args=(abandoned, process), daemon=True).start()
        try:
            assert process.stdout
            yield process.stdout
            # An unreadable file also gives status 2, but then --no-messages leaves stderr empty.
            if process.wait() == 2 and (message := os.pread(errors.fileno(), 1_000, 0)):
                raise _bad_pattern(message.decode(errors="replace").strip())
        finally:
            process.kill()


def _kill_when(abandoned: threading.Event, process: subprocess.Popen[bytes]) -> None:
    abandoned.wait()
    process.kill()


def _records(output: IO[bytes], folder: Path) -> Iterator[Line]:
    name = b""
    while record := output.readline(_CHUNK):
        # A NUL ends the file's name, which may contain line breaks. ripgrep's notes on binary files have no NUL.
        name, separator, rest = (name + record).partition(b"\0")
        header = _RECORD.match(rest)
        if not separator and b"binary file" not in name:
            continue
        path = folder / os.fsdecode(name)
        name = b""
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
    _compiled(query)  # A bad pattern is reported even where there is no file.
    yield from _search_files(_files(policy, query, abandoned), query, abandoned)


def _compiled(query: Query) -> "regex.Pattern[str]":
    # Unlike `re`, the `regex` package supports timeouts and releases the GIL.
    import regex

    try:
        source = regex.escape(query.pattern) if query.fixed else _without_braced_escapes(query.pattern)
        return regex.compile(source, regex.MULTILINE | (regex.IGNORECASE if query.ignore_case else 0))
    except regex.error as error:
        raise _bad_pattern(str(error)) from None


def _without_braced_escapes(pattern: str) -> str:
    """Translate ripgrep's braced escapes for code points, which Python's patterns lack."""
    return re.sub(r"\\(?:[xu]\{([0-9a-fA-F]{1,6})\}|.)", lambda m: f"\\U{m[1]:0>8}" if m[1] else m[0], pattern)


def _search_files(paths: Iterable[Path], query: Query, abandoned: threading.Event) -> Iterator[Line]:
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
    pattern = _compiled(query)
    file.seek(0)
    while not abandoned.is_set() and (block := file.read(_CHUNK) + file.readline(_MAX_FALLBACK_LINE)):
        block = block.replace(b"\0", b"")
        if _may_match(pattern, block) and any(_match_offset(pattern, raw) is not None for raw in io.BytesIO(block)):
            return True
    return False


def _search_file(path: Path, file: IO[bytes], query: Query, abandoned: threading.Event) -> Iterator[Line]:
    pattern = _compiled(query)
    before: deque[tuple[int, bytes]] = deque(maxlen=query.context)
    number = 1
    shown_until = 0
    while not abandoned.is_set() and (block := file.read(_CHUNK) + file.readline(_MAX_FALLBACK_LINE)):
        may_match = _may_match(pattern, block)
        if not (may_match or query.context):
            number += block.count(b"\n")
            continue
        for raw in io.BytesIO(block):
            offset = _match_offset(pattern, raw) if may_match else None
            if offset is not None:
                yield from (Line(path, at, _excerpt(iter([earlier]), 0), False) for at, earlier in before)
                before.clear()
                shown_until = number + query.context
            if number <= shown_until:
                yield Line(path, number, _excerpt(iter([raw]), offset or 0), offset is not None)
            else:
                before.append((number, raw))
            if raw.endswith(b"\n"):
                number += 1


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
    return len(text[: match.start()].encode(errors="surrogateescape")) if match else None


def _files(policy: PathPolicy, query: Query, abandoned: threading.Event) -> Iterator[Path]:
    if not query.root.is_dir():
        yield query.root
        return
    wanted = query.globs.matcher()
    named = bool(query.globs.wanted)  # A file that a glob names is searched even if it is ignored.
    for found in walk(query.root, policy, abandoned, depth=100, hidden=True):
        if found.entry.is_file(follow_symlinks=False) and wanted(found.relative) and (named or not found.skipped):
            yield found.path


def _bad_pattern(message: str) -> ToolError:
    return ToolError(f"The pattern or glob is not valid: {message}\nSet fixed=true to search for the text as it is.")
