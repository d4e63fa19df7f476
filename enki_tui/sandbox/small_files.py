"""Reads settings files that a command may have tampered with."""

import os
import stat
from pathlib import Path


def read_small(path: Path) -> str:
    """The first megabyte of a regular file, or an empty string for anything else."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return os.fsdecode(file.read(1 << 20))
    except OSError:
        return ""


def read_regular(path: Path, most: int = 1 << 20) -> bytes | None:
    """The content of a file that is no link and has at most that many bytes. Otherwise None."""
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
            status = os.fstat(file.fileno())
            return file.read(most) if stat.S_ISREG(status.st_mode) and status.st_size <= most else None
    except OSError:
        return None
