"""How much room a folder takes, and how old a file is: what decides which of our own files go."""

import contextlib
import os
import time
from pathlib import Path

_BLOCK_BYTES = 512


def disk_usage(folder: Path) -> int:
    """In bytes, as `du` counts them. Blocking."""
    blocks, waiting = 0, [str(folder)]
    while waiting:
        with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    blocks += entry.stat(follow_symlinks=False).st_blocks
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
    return blocks * _BLOCK_BYTES


def modified_at(path: Path) -> float:
    """0 if it is not there."""
    try:
        return path.stat().st_mtime
    except OSError:
        return 0


def age_of(path: Path) -> float:
    """In seconds. What is not there is older than anything."""
    return time.time() - modified_at(path) if os.path.exists(path) else float("inf")
