"""Sizes of folders and ages of files, which decide which of our own files to delete."""

import contextlib
import os
import time
from pathlib import Path

_BLOCK_BYTES = 512


def disk_usage(folder: Path) -> int:
    """The folder's size in bytes, as `du` counts them. This blocks."""
    blocks = 0
    waiting = [str(folder)]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    blocks += entry.stat(follow_symlinks=False).st_blocks
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
    return blocks * _BLOCK_BYTES


def modified_at(path: Path) -> float:
    """The modification time, or 0 if the path does not exist."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def age_of(path: Path) -> float:
    """Seconds since the last modification, or infinity if the path does not exist."""
    return time.time() - modified_at(path) if os.path.exists(path) else float("inf")
