"""Notices the files that change between the model's calls. Those changes are someone else's, mostly the user's."""

import contextlib
import os
import threading
from collections.abc import Collection
from pathlib import Path

from enki_tui.features.checkpoints.snapshot import Listing
from enki_tui.tools.walk import HEAVY_FOLDERS

MOST_WATCHED = 20_000
Signature = tuple[int, int, int, int]


class Watch:
    """Detects changes by comparing file status. All methods do blocking I/O.

    Without a listing, or in a large workspace, it watches only the files that were passed to `changed`.
    """

    def __init__(self, workspace: Path, listing: Listing | None) -> None:
        self._workspace = workspace
        self._listing = listing
        self._named: set[str] = set()
        self._seen: dict[str, Signature] = {}
        self._lock = threading.Lock()
        self.changed()

    @property
    def sees_all(self) -> bool:
        return self._listing is not None

    def changed(self, names: Collection[str] | None = None) -> list[str]:
        """The files that were changed, created or removed since the last check.

        With `names`, only those are checked, and from then on they are watched even if they are ignored.
        """
        with self._lock:  # The thread of an interrupted call may still be running.
            return self._changed_anywhere() if names is None else self._changed_among(names)

    def _changed_among(self, names: Collection[str]) -> list[str]:
        known = [name for name in names if name in self._named or not self._leaves_out(name)]
        before = {name: self._seen.pop(name, None) for name in names}
        self._named.update(names)
        self._seen |= self._signatures(names)
        return [name for name in known if self._seen.get(name) != before[name]]

    def _changed_anywhere(self) -> list[str]:
        before = self._seen
        self._seen = self._scan() | self._signatures(self._named)
        names = before.keys() | self._seen.keys() if self._listing else self._named
        return sorted(name for name in names if before.get(name) != self._seen.get(name))

    def _leaves_out(self, name: str) -> bool:
        return not self._listing or self._listing.leaves_out(name) or not HEAVY_FOLDERS.isdisjoint(name.split("/"))

    def _signatures(self, names: Collection[str]) -> dict[str, Signature]:
        found = {}
        for name in names:
            with contextlib.suppress(OSError):
                found[name] = _signature(os.lstat(self._workspace / name))
        return found

    def _scan(self) -> dict[str, Signature]:
        found: dict[str, Signature] = {}
        pending = [""]
        while pending and self._listing:
            folder = pending.pop()
            with contextlib.suppress(OSError), os.scandir(f"{self._workspace}/{folder}") as entries:
                for entry in entries:
                    name = folder + entry.name
                    if entry.name in HEAVY_FOLDERS or name in self._listing.left_out:
                        continue
                    if not entry.is_dir(follow_symlinks=False):
                        found[name] = _signature(entry.stat(follow_symlinks=False))
                    elif f"{name}/" not in self._listing.left_out:
                        pending.append(f"{name}/")
            if len(found) > MOST_WATCHED:
                self._listing = None
                return {}
        return found


def _signature(status: os.stat_result) -> Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
