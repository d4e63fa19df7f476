"""Finds matching lines with ripgrep."""

import contextlib
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from enki_tui.config.encodings import is_plainly_binary
from enki_tui.core.errors import ToolError
from enki_tui.sandbox.names import as_os_text
from enki_tui.tools.compressed import has_compressed_name
from enki_tui.tools.search import CHUNK, Line, Query, bad_pattern, compiled, excerpt, search_files
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_LEVEL_VENV, is_entirely_ignored

_RECORD = re.compile(rb"(\d+)(?:-|:(\d+):)")
# A NUL, a byte that UTF-8 never has, a continuation byte that continues nothing, or a character that is cut short.
_NOT_PLAIN_UTF_8 = (
    r"(?-u)[\x00\xC0\xC1\xF5-\xFF]|(^|[\x00-\x7F]|[\xC2-\xDF][\x80-\xBF])[\x80-\xBF]"
    r"|([\xC2-\xF4]|[\xE0-\xF4][\x80-\xBF])([^\x80-\xBF]|$)"
)
# PCRE2 silently gives up on a file with invalid bytes, unless ripgrep replaces them first, which is slow.
_AS_VALID_UTF_8 = "--encoding=utf-8"
_MAY_NEED_PCRE = re.compile(r"\(\?[^:i]|\\[^\WbBdDsStwW]|[*+?}]\+")
_SIGNATURE_BYTES = 1_024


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
        compiled(query)
    except ToolError:  # The pattern has syntax that only ripgrep knows.
        query.undecoded.extend(path for path in sorted(irregular) if not query.conceals(path))
        rest = _undecoded_lines(program, query, showing, folder, abandoned)
    else:
        rest = search_files(sorted(irregular), query, abandoned)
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
                raise bad_pattern(message.decode(errors="replace").strip())
        finally:
            process.kill()


def _kill_when(abandoned: threading.Event, process: subprocess.Popen[bytes]) -> None:
    abandoned.wait()
    process.kill()


def _records(output: IO[bytes], folder: Path) -> Iterator[Line]:
    name = b""
    while record := output.readline(CHUNK):
        # A NUL ends the file's name, which may contain line breaks. ripgrep's notes on binary files have no NUL.
        name, separator, rest = (name + record).partition(b"\0")
        header = _RECORD.match(rest)
        if not separator and b"binary file" not in name:
            continue
        path = folder / os.fsdecode(name)
        name = b""
        if header:
            text = excerpt(_line_pieces(rest[header.end() :], output), int(header[2] or 1) - 1)
            yield Line(path, int(header[1]), text, matches=bool(header[2]))


def _line_pieces(piece: bytes, output: IO[bytes]) -> Iterator[bytes]:
    yield piece
    while not piece.endswith(b"\n") and (piece := output.readline(CHUNK)):
        yield piece
