"""Reads settings files that a command may have tampered with."""

import os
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
