"""Finds the files that the user has hidden, and covers them for a command."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from enki_tui.core.errors import ToolError
from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.guards import WATCH_SECONDS, inode_of
from enki_tui.sandbox.layout import Layout, escaped_for_git
from enki_tui.sandbox.mounts import shown_at
from enki_tui.sandbox.path_globs import DeniedPaths
from enki_tui.sandbox.policy import SYSTEM_FOLDERS, deepest, real, within
from enki_tui.sandbox.report import Report, listed
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.small_files import read_regular
from enki_tui.sandbox.toolchains import hidden

MOST_MOUNTS = 1_500  # bubblewrap takes 9,000 arguments, and each mount slows the next.
_SETTLED_NS = 2_000_000_000  # A folder that changed more recently could change again without a new time.
_ANY_NAME = "\x01"


@dataclass(frozen=True)
class _Listing:
    changed_ns: int
    folders: list[str]
    matches: list[str]


class HiddenFiles:
    """Searches before each command. Only folders that have changed are listed again."""

    def __init__(self, globs: Sequence[str], workspaces: Collection[Path]) -> None:
        self.globs = globs
        self._patterns = [DeniedPaths(glob, workspace) for glob in globs for workspace in workspaces]
        self._listings: dict[str, _Listing] = {}
        self.link_targets: set[Path] = set()  # These stay hidden, or deleting the link would uncover them.

    def find(self, project_folders: Collection[Path], mounts: Sequence[Mount]) -> list[Path]:
        """A glob that starts with a folder is looked for there, and any other in the project's folders. This blocks."""
        visible = [mount.source or mount.target for mount in mounts if mount.kind in ("read", "write")]
        roots = set(project_folders)
        for start in (start for pattern in self._patterns for start in pattern.starts):
            if deepest(visible, start):
                roots.add(start)
            elif start != Path("/"):
                roots.update(path for path in visible if within(path, start))
        skipped = {str(mount.target) for mount in mounts if mount.kind in ("hide folder", "temporary", "proc", "dev")}
        skipped |= set(map(str, SYSTEM_FOLDERS))
        matches = {Path(match) for root in roots for match in self._search(str(root), skipped)}
        self.link_targets |= {real(path) for path in matches if path.is_symlink()}
        found = {path for path in matches | self.link_targets if path.exists() and not path.is_symlink()}
        return sorted(path for path in found if found.isdisjoint(path.parents) and deepest(visible, path))

    def _covers(self, path: str, *, is_folder: bool) -> bool:
        names = (path, f"{path}/{_ANY_NAME}") if is_folder else (path,)
        return any(pattern.covers(name) for name in names for pattern in self._patterns)

    def _search(self, root: str, skipped: Collection[str]) -> Iterator[str]:
        if self._covers(root, is_folder=os.path.isdir(root)):
            yield root
            return
        waiting = [root]
        while waiting:
            folder = waiting.pop()
            try:
                listing = self._listing(folder)
            except PermissionError:
                with contextlib.suppress(OSError):
                    status = os.stat(folder)
                    if status.st_uid == os.getuid() or os.access(folder, os.X_OK):  # A command could still get in.
                        yield folder
            except OSError:
                continue
            else:
                yield from listing.matches
                waiting += (each for each in listing.folders if each not in skipped)

    def _listing(self, folder: str) -> _Listing:
        changed_ns = os.stat(folder).st_ctime_ns
        if (known := self._listings.get(folder)) and known.changed_ns == changed_ns:
            return known
        listing = _Listing(changed_ns, [], [])
        with os.scandir(folder) as entries:
            for entry in entries:
                if self._covers(entry.path, is_folder=entry.is_dir(follow_symlinks=False) or entry.is_symlink()):
                    listing.matches.append(entry.path)
                elif entry.is_dir(follow_symlinks=False) and entry.name != ".git":
                    listing.folders.append(entry.path)
        if changed_ns < time.time_ns() - _SETTLED_NS:
            self._listings[folder] = listing
        return listing


def cover(layout: Layout, found: Sequence[Path], tracked: Collection[Path]) -> None:
    masks = _masks(found, tracked, layout.mounts, layout.scratch)
    places = [mask.target for mask in masks]
    layout.mounts = [*(mount for mount in layout.mounts if not deepest(places, mount.target)), *masks]
    if tracked:
        layout.users_git_settings += (("core.checkstat", "minimal"), ("core.trustctime", "false"))


def have_git_ignore(layout: Layout, found: Sequence[Path], git_entries: Collection[Path]) -> None:
    """Or `git add -A` would fail on one that is not tracked. This changes nothing for those that are."""
    tops = [entry.parent for entry in git_entries if entry.name == ".git"]
    names = [path.relative_to(top) for path in found if (top := deepest(tops, path.parent))]
    if names:
        users = read_regular(real(dict(layout.users_git_settings).get("core.excludesfile", os.devnull))) or b""
        lines = "".join(f"\n/{escaped_for_git(name)}" for name in names)
        layout.users_git_settings.append(("core.excludesfile", layout.show("gitignore", users + os.fsencode(lines))))


async def warn_of_new_ones(
    search: Callable[[], list[Path]], covered: list[Path], label: Callable[[Path], str], report: Report
) -> None:
    """While a background command runs. A mount covers a file, and not its name."""
    known = _inodes(covered)
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        now = _inodes(await asyncio.to_thread(search))
        if new := [label(path) for path in now if now[path] != known.get(path)]:
            report.warn(f"Hidden, but new since this background command began, so it can read that: {listed(new)}.")
        known = now


def _inodes(paths: list[Path]) -> dict[Path, object]:
    return {path: inode_of(path) for path in paths}


def _masks(found: Sequence[Path], tracked: Collection[Path], mounts: Sequence[Mount], scratch: Scratch) -> list[Mount]:
    """Git must not take a hidden file that it tracks for changed or deleted, or `commit -a` would record that."""
    holders = {folder for path in tracked for folder in path.parents}
    covers: list[Mount] = []
    waiting = list(found)
    while waiting:
        path = waiting.pop()
        if path in holders:
            waiting += (entry for entry in path.iterdir() if not entry.is_symlink())
        elif path in tracked and path.is_file():
            covers += (Mount("read", place, _unreadable_twin(path, scratch)) for place in shown_at(path, mounts))
        else:
            covers += (Mount(hidden(path).kind, place) for place in shown_at(path, mounts))
        if len(covers) + len(waiting) > MOST_MOUNTS:
            raise ToolError(
                f"No command can run: over {MOST_MOUNTS:,} files are hidden. The user can hide their folders instead."
            )
    return covers


def _unreadable_twin(path: Path, scratch: Scratch) -> Path:
    """An empty file with the size and the time of this one, which are all that git then compares."""
    status = path.stat()
    mode = status.st_mode & 0o100
    twin = scratch.folder / f"hidden-{status.st_size}-{status.st_mtime_ns}-{mode}"
    if not twin.exists():
        with open(twin, "wb") as file:
            file.truncate(status.st_size)
        os.utime(twin, ns=(status.st_mtime_ns, status.st_mtime_ns))
        twin.chmod(mode)
    return twin
