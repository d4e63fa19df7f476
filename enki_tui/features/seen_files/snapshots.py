"""Snapshots of single files, and the copies that are kept to show a diff when a file changes later."""

import asyncio
import contextlib
import hashlib
import io
import os
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.errors import EnkiballError
from enki_tui.core.ports import Blobs
from enki_tui.tools.disk import open_regular

_MAX_HASHED_BYTES = 2_000_000
_MAX_COPIES = 64
_MAX_COPIED_BYTES = 16_000_000


@dataclass(frozen=True)
class Snapshot:
    """One file's state at one moment."""

    version: str  # The content's SHA-256. For a large file, its inode, size and ctime.
    size: int
    content: bytes | None  # None for a large file.


def take_snapshot(path: Path) -> Snapshot | None:
    """Returns None if there is no readable regular file at `path`."""
    try:
        with open_regular(path) as file:
            status = os.fstat(file.fileno())
            if status.st_size > _MAX_HASHED_BYTES:
                # Use ctime, because no program can set it back as it can mtime.
                return Snapshot(f"{status.st_ino}:{status.st_size}:{status.st_ctime_ns}", status.st_size, None)
            # Files such as those of /proc have size 0, and reading them may take long or use up their content.
            content = file.read(status.st_size)
    except OSError:
        return None
    return Snapshot(hashlib.sha256(content).hexdigest(), len(content), content)


class Copies:
    """Keeps the latest snapshots in memory and saves them as blobs when the turn ends, so no step waits for disk."""

    def __init__(self) -> None:
        self._unsaved: dict[Path, Snapshot] = {}

    def keep(self, path: Path, snapshot: Snapshot) -> None:
        self._unsaved.pop(path, None)
        if snapshot.content is not None:
            self._unsaved[path] = snapshot
        while len(self._unsaved) > _MAX_COPIES or sum(kept.size for kept in self._unsaved.values()) > _MAX_COPIED_BYTES:
            del self._unsaved[next(iter(self._unsaved))]

    def find(self, version: str, blobs: Blobs) -> bytes | None:
        for kept in self._unsaved.values():
            if kept.version == version:
                return kept.content
        with contextlib.suppress(OSError):
            if blob := blobs.open(version):
                with blob:
                    return blob.read()
        return None

    async def save(self, blobs: Blobs) -> None:
        contents = [kept.content for kept in self._unsaved.values() if kept.content]
        self._unsaved.clear()

        def put_all() -> None:
            # Without a copy a change is still noticed, and the whole file is shown in place of a diff.
            with contextlib.suppress(EnkiballError):
                for content in contents:
                    blobs.put(io.BytesIO(content))

        if contents:
            await asyncio.to_thread(put_all)
