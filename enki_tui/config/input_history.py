"""What the user has typed before, in prompt_toolkit's file format, which Enkiball 0.1.4 wrote too."""

import contextlib
import os
from datetime import datetime
from itertools import groupby
from pathlib import Path

_BYTES_READ = 1_000_000
_LONGEST_KEPT = 100_000


def load_history(path: Path) -> list[str]:
    """The latest entries, the oldest first, each once."""
    try:
        with path.open("rb") as file:
            start = file.seek(max(file.seek(0, os.SEEK_END) - _BYTES_READ, 0))
            lines = file.read().decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")
    except OSError:
        return []
    runs = groupby(lines, key=lambda line: line.startswith("+"))
    entries = ["\n".join(line[1:] for line in run) for is_entry, run in runs if is_entry]
    if start > 0:
        entries = entries[1:]  # The read may have begun inside the first entry.
    return list(dict.fromkeys(reversed(entries)))[::-1]


def add_to_history(path: Path, text: str) -> None:
    if len(text) <= _LONGEST_KEPT:
        entry = f"\n# {datetime.now()}\n" + "".join(f"+{line}\n" for line in text.split("\n"))
        with (
            contextlib.suppress(OSError),
            open(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file,
        ):
            file.write(entry.encode(errors="replace"))
