"""Addresses for Unix sockets whose paths are long."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def short_address(path: Path) -> Iterator[str]:
    """A socket's address may have only about a hundred bytes, and a home folder alone can take those."""
    if sys.platform != "linux":
        yield str(path)
        return
    folder = os.open(path.parent, os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)
