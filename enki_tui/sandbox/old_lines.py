"""Distinguishes a command's own errors from error messages that it only printed from a file."""

import contextlib
import glob
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from enki_tui.config.shell_syntax import split
from enki_tui.sandbox.names import as_os_text
from enki_tui.sandbox.policy import PathPolicy

_MAX_NAMES = 100
_MAX_FILES = 20
_END_BYTES = 500_000
_LINE_LABELS = (r"^ *\d+[\t:-]", r"^[^\s:]+:", r"^[^\s:]+:\d+:")  # As grep and cat -n put before a line.


def without_old_lines(lines: list[str], command: str, cwd: Path, started_ns: int, policy: PathPolicy) -> list[str]:
    """Drop the lines that were already in a file that the command names, before it ran."""
    if not lines:
        return []
    texts = [_head_and_tail(path, started_ns) for path in islice(_named_files(command, cwd, policy), _MAX_FILES)]
    old = {line.strip() for text in texts for line in text.splitlines()}
    return [line for line in lines if old.isdisjoint(_without_labels(line))]


def _without_labels(line: str) -> list[str]:
    return [line.strip(), *(re.sub(label, "", line).strip() for label in _LINE_LABELS)]


def _named_files(command: str, cwd: Path, policy: PathPolicy) -> Iterator[Path]:
    parts = split(command)
    folders = [cwd]
    for words in parts.words:
        if words[0] == "cd":
            folders.append(folders[-1] / as_os_text(words[-1]))
    names = dict.fromkeys([*(word for words in parts.words for word in words[1:]), *parts.inputs])
    for name in islice(names, _MAX_NAMES):
        for folder in folders:
            for found in islice(glob.iglob(as_os_text(name), root_dir=folder), _MAX_FILES):
                path = policy.resolve(str(folder / found))
                if os.path.isfile(path) and policy.access(path) in ("read", "write"):
                    yield path


def _head_and_tail(path: Path, started_ns: int) -> str:
    """The file's start and end. Empty if the command may have written it, as in `pip install x > log; cat log`."""
    with (
        contextlib.suppress(OSError),
        open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK)) as file,
    ):
        status = os.fstat(file.fileno())
        if status.st_mtime_ns < started_ns:
            start = file.read(min(status.st_size, _END_BYTES)) or b""
            end = os.pread(file.fileno(), _END_BYTES, max(status.st_size - _END_BYTES, 0)) if start else b""
            return (start + b"\n" + end).decode(errors="replace")
    return ""
