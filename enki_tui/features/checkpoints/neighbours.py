"""Tells this session's changes from those of another one that works in the same folder at the same time.

Each session appends a line to a file of its own when a call that may write begins, and another when it ends.
"""

import contextlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from enki_tui.features.checkpoints.unstored import CLOCK_TICK_NS
from enki_tui.sessions.running import folders_in, is_locked

_FILE = "calls.jsonl"
_MOST_NAMED = 2_000


@dataclass(frozen=True)
class _Call:
    began_ns: int
    ended_ns: int | None  # None while it runs.
    workspace: str
    paths: list[str] | None  # None if it may write anything in its workspace.


class Neighbours:
    """Does nothing until `join`. A failure to read or write costs only the distinction."""

    def __init__(self, workspace: Path) -> None:
        self._workspace = workspace
        self._own: Path | None = None
        self._offsets: dict[Path, int] = {}
        self._calls: dict[tuple[Path, int], _Call] = {}

    def join(self, own_folder: Path | None) -> None:
        """`own_folder` is this session's among the running ones."""
        self._own = own_folder

    def announce(self, began_ns: int, names: Iterable[str] | None, *, has_ended: bool = False) -> None:
        if self._own is None:
            return
        paths = None if names is None else [self._path_of(name) for name in names]
        if paths and len(paths) > _MOST_NAMED:
            paths = None
        line = json.dumps([began_ns, time.time_ns() if has_ended else None, str(self._workspace), paths])
        with contextlib.suppress(OSError), open(self._own / _FILE, "a") as file:
            file.write(f"{line}\n")

    def may_have_written(self, names: Iterable[str], since_ns: int) -> set[str]:
        """Those of the changed files that a call of another session may have written since then. Blocking."""
        self._read_news()
        calls = [call for call in self._calls.values() if call.ended_ns is None or call.ended_ns >= since_ns]
        if not calls:
            return set()
        named = {path for call in calls for path in call.paths or ()}
        unknown = [call for call in calls if call.paths is None]
        return {
            name
            for name in names
            if self._path_of(name) in named or any(_changed_during(call, self._workspace / name) for call in unknown)
        }

    def forget_before(self, moment_ns: int) -> None:
        self._calls = {key: call for key, call in self._calls.items() if (call.ended_ns or moment_ns) >= moment_ns}

    def _path_of(self, name: str) -> str:
        return os.path.normpath(self._workspace / name)

    def _read_news(self) -> None:
        if self._own is None:
            return
        for folder in folders_in(self._own.parent):
            if folder != self._own:
                with contextlib.suppress(OSError, ValueError, TypeError):
                    self._read(folder)
        for key, call in list(self._calls.items()):
            if call.ended_ns is None and not is_locked(key[0]):  # That session was killed.
                self._calls[key] = replace(call, ended_ns=time.time_ns())

    def _read(self, folder: Path) -> None:
        with open(folder / _FILE, "rb") as file:
            file.seek(self._offsets.get(folder, 0))
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offsets[folder] = self._offsets.get(folder, 0) + len(line)
                call = _Call(*json.loads(line))
                self._calls[folder, call.began_ns] = call


def _changed_during(call: _Call, path: Path) -> bool:
    """A deleted file has no time of its own, so any such call may have deleted it."""
    if not path.is_relative_to(call.workspace):
        return False
    try:
        changed_ns = path.lstat().st_ctime_ns
    except OSError:
        return True
    return call.began_ns - CLOCK_TICK_NS <= changed_ns <= (call.ended_ns or changed_ns)
