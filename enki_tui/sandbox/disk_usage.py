"""How much room a folder takes."""

import contextlib
import os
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
