"""Finds what a command wrote where it looks like the user's own disk, but is the sandbox's scratch folder."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.git.repositories import is_worktree
from enki_tui.sandbox.layout import Layout
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.report import Report, listed
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.tripwire import START_UP_FILES

_MOST_ENTRIES = 2_000
_TOOLS_OWN = ("go", "Library", "nltk_data", "snap", "node-compile-cache")  # Caches whose names start with no dot.
_ADVICE = "The user will not find it there. Put what must last in the workspace, or ask them to /grant the folder."


class StrayWrites:
    """Tools keep caches and state in the home folder's dot folders, so those count only if the command names them."""

    def __init__(self, scratch: Scratch) -> None:
        self._scratch = scratch
        self._mount_points: set[str] = set()  # Of all commands, as bubblewrap leaves them in the scratch folder.
        self._above_mount_points: set[str] = set()
        self._reported: set[tuple[str, int]] = set()

    def expect(self, mounts: Sequence[Mount], policy: PathPolicy) -> None:
        for path in (*(mount.target for mount in mounts if mount.source != self._scratch.tmp), *policy.links):
            if str(path) not in self._mount_points:
                self._mount_points.add(str(path))
                self._above_mount_points.update(map(str, path.parents))

    def check(self, command: str, since_ns: int, layout: Layout, report: Report) -> None:
        policy = layout.access.policy
        home = str(policy.home)
        named = set(re.findall(rf"(?:~|\$HOME\"?|\$\{{HOME\}}\"?|{re.escape(home)})/([\w.-]+)", command))

        emptied = {mount.target for mount in layout.mounts if mount.kind == "temporary"}
        if gone := [f"{home}/{name}" for name in sorted(named) if policy.home / name in emptied]:
            report.warn(f"{listed(gone)}: empty in the sandbox, and what a command writes there is not kept.", _ADVICE)

        def matters_at_home(name: str) -> bool:
            is_tools_own = (
                name in _TOOLS_OWN
                or (name.startswith(".") and name not in START_UP_FILES)
                or name in (".config", ".local")
            )
            return (name in named and name not in (".cache", ".npm")) or not is_tools_own

        def matters_in_tmp(name: str) -> bool:
            """/tmp is meant to be the session's own, but not the folders that lead to a grant."""
            is_beside_workspace = policy.workspace.parent == Path("/tmp") and f"../{name}" in command
            return is_beside_workspace or f"/tmp/{name}" in self._above_mount_points

        for folder, shown_as, matters in (
            (self._scratch.home, home, matters_at_home),
            (self._scratch.tmp, "/tmp", matters_in_tmp),
        ):
            entries = (entry for entry in _entries(str(folder)) if matters(entry.name))
            found = [path for entry in entries for path in self._written(entry, f"{shown_as}/{entry.name}", since_ns)]
            if found:
                report.warn(
                    f"{listed(found)}: written only in the sandbox's own copy of {shown_as}, and not on the host. "
                    f"That copy is {folder}, which is deleted a week after the session's last command.",
                    _ADVICE,
                )
            if trees := [path for path in found if is_worktree(folder / os.path.relpath(path, shown_as) / ".git")]:
                report.fail(
                    f"Git on the host takes the worktree {listed(trees)} for deleted, and keeps its branch locked.",
                    "Undo it with git worktree remove, and add it inside the workspace.",
                )

    def _written(self, entry: os.DirEntry[str], shown_as: str, since_ns: int) -> Iterator[str]:
        """The topmost paths that have changed, or that hold something that has."""
        if shown_as in self._mount_points:
            return
        if shown_as in self._above_mount_points:
            if entry.is_dir(follow_symlinks=False):
                for inner in _entries(entry.path):
                    yield from self._written(inner, f"{shown_as}/{inner.name}", since_ns)
            return
        newest = max(islice(_change_times(entry), _MOST_ENTRIES), default=0)
        if newest >= since_ns and (shown_as, newest) not in self._reported:
            self._reported.add((shown_as, newest))
            yield shown_as


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, _MOST_ENTRIES))
    except OSError:
        return []


def _change_times(top: os.DirEntry[str]) -> Iterator[int]:
    waiting = [top]
    for entry in waiting:
        with contextlib.suppress(OSError):
            yield entry.stat(follow_symlinks=False).st_ctime_ns
            if entry.is_dir(follow_symlinks=False):
                waiting += _entries(entry.path)
