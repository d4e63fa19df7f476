"""What commands did where checkpoints store nothing: in ignored files and folders, and in the other grants.

Only names, sizes and times are kept. That is enough to tell a file that was moved in from one that was made.
"""

import contextlib
import os
import stat
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from enki_tui.features.checkpoints.snapshot import Listing
from enki_tui.features.checkpoints.versions import Change, folders_above, is_folder, status_of
from enki_tui.sandbox.policy import PathPolicy, within
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_LEVEL_VENV

MOST_LISTED = 20_000
CLOCK_TICK_NS = 10_000_000  # File times come from a coarse clock.
# Builds routinely delete files in these folders, so a deletion there does not mean that anything is lost.
_REBUILT = {"build", "dist", "target", "out", "obj", "bin", "coverage", "htmlcov", "tmp", "cache", ".cache", "_build"}
_INSTALLED = ("node_modules", ".venv", TOP_LEVEL_VENV)


class Stamp(NamedTuple):
    """The metadata by which an unstored file is recognised after a move or a change."""

    size: int
    mtime_ns: int
    inode: int
    permissions: int


@dataclass
class Inventory:
    """A listing of the files that checkpoints do not store, for comparison with a later one."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)  # The folders that were skipped once the limit was reached.
    grants: list[str] = field(default_factory=list)
    time_ns: int = 0
    repositories: list[str] = field(default_factory=list)  # The folders that hold a .git.

    @classmethod
    def take(cls, policy: PathPolicy, listing: Listing, earlier_grants: Iterable[str] = ()) -> "Inventory":
        """List the unstored files of the workspace and of the writable grants. Does blocking I/O.

        `earlier_grants` are listed too: a session that is resumed after a kill may no longer have them.
        """
        workspace = policy.workspace
        writable = [path for path, is_writable in policy.grants.items() if is_writable and not within(path, workspace)]
        grants = sorted({*writable, *map(Path, earlier_grants)})
        inventory = cls(grants=sorted(map(str, grants)), time_ns=time.time_ns() - CLOCK_TICK_NS)
        roots = [*sorted(listing.left_out), *(f"{path}/" if path.is_dir() else str(path) for path in grants)]
        pending = deque(roots)
        while pending:
            name = pending.popleft()
            path = os.path.join(workspace, name).rstrip("/")
            folder, own_name = os.path.split(name.rstrip("/"))
            if own_name == ".git":
                inventory.repositories.append(folder)
            # The policy check is slow, and a concealed path is always outside the workspace or one of the roots.
            may_be_concealed = name in listing.left_out or os.path.isabs(name)
            if path == str(workspace) or (may_be_concealed and policy.conceals(Path(path), workspace)):
                continue
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if own_name in (*HEAVY_FOLDERS, ".enkiball") or name == f"{TOP_LEVEL_VENV}/":
                    if own_name in _INSTALLED:
                        inventory.stamps[name] = stamp_of(status)
                    continue
                inventory.stamps[name] = stamp_of(status)
                if not stat.S_ISDIR(status.st_mode):
                    continue
                if len(inventory.stamps) + len(pending) > MOST_LISTED:
                    inventory.unlisted.append(name)
                    continue
                with os.scandir(path) as entries:
                    pending += (name + e.name + ("/" if e.is_dir(follow_symlinks=False) else "") for e in entries)
        return inventory

    def files(self) -> dict[str, Stamp]:
        return {name: stamp for name, stamp in self.stamps.items() if not is_folder(name)}


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino, stat.S_IMODE(status.st_mode))


@dataclass
class UnstoredChanges:
    """What commands did to unstored files."""

    moved: dict[str, str] = field(default_factory=dict)  # From each file's new name to its old one.
    overwritten: set[str] = field(default_factory=set)  # The targets of moves that replaced an unstored file.
    changed: list[str] = field(default_factory=list)  # Changed or created, and not stored.
    lost: list[str] = field(default_factory=list)  # Deleted, with no copy.
    removed: list[str] = field(default_factory=list)  # Deleted, but a build or an install recreates them.
    imported: list[str] = field(default_factory=list)  # Possibly moved in from elsewhere, and so the only copy.


def compare_inventories(
    before: Inventory,
    after: Inventory,
    policy: PathPolicy,
    changes: Mapping[str, Change],
    *,
    is_blind: bool,
    command_times: Sequence[tuple[int, int]],
) -> UnstoredChanges:
    """Compare two inventories to find what commands did to unstored files. Does blocking I/O.

    `changes` are the changes to stored files. `is_blind` says that commands could have moved files in from outside
    the inventory. `command_times` holds the start and end time of each command.
    """
    old = before.files()
    # Check each missing file on disk: it may only have left the inventory, as when it is no longer ignored.
    present = _stamps(policy, old.keys() - after.stamps.keys()) | {n: after.stamps[n] for n in old if n in after.stamps}
    # A file that differs may have been moved away and replaced by another.
    differing = {name: stamp for name, stamp in old.items() if present.get(name) != stamp}
    unseen = {*before.unlisted, *(f"{grant}/" for grant in after.grants if grant not in before.grants)}
    made = {
        name: stamp
        for name, stamp in after.files().items()
        if name not in old and unseen.isdisjoint(folders_above(name))
    }
    written = _stamps(policy, (name for name, change in changes.items() if change.new and not is_folder(name)))
    sources = {name: stamp for name, stamp in differing.items() if present.get(name, stamp)[:2] != stamp[:2]}
    sources |= {name: stamp for name, stamp in differing.items() if name not in present}
    arrived = made | written | {name: present[name] for name in sources if name in present}
    moves = _moves(sources, arrived)
    by_the_user = [new for new in moves if not _was_moved_during(command_times, policy.workspace, new, before)]
    found = UnstoredChanges({new: moves[new] for new in moves.keys() - by_the_user}, imported=by_the_user)
    unexplained = differing.keys() - moves.values()
    missing = sorted(unexplained - present.keys())
    missing += (name for name in before.unlisted if not status_of(policy.workspace, name))
    edited = [name for name in unexplained if name in present and name not in changes]
    found.changed = sorted(name for name in edited if not _is_rebuilt(name))
    found.changed += (name for name in made if not _is_rebuilt(name) and name not in moves)
    gone_folders = {name for name in before.stamps.keys() - after.stamps.keys() if is_folder(name)}
    gone_folders = {name for name in gone_folders if not status_of(policy.workspace, name)}
    found.removed = [name for name in gone_folders if name.split("/")[-2] in _INSTALLED]
    for name in missing:
        # A build deletes some of its files, but a folder that is gone as a whole may have been packed up.
        is_routine = _is_rebuilt(name) and name.partition("/")[0] + "/" not in gone_folders
        if is_routine:
            found.removed.append(name)
        else:
            found.lost.append(name)
    found.overwritten = {name for name in found.moved if name in old}
    # An old mtime suggests `mv`. But tar keeps mtimes too, so it counts only if the source may be unlisted.
    is_blind = is_blind or bool(before.unlisted) or before.grants != after.grants
    known = {change.old.blob for change in changes.values() if change.old}
    file_names = {PurePosixPath(name).name for name in (*missing, *(name for name in edited if not _is_rebuilt(name)))}
    sizes = {old[name].inode: old[name].size for name in unexplained if not _is_rebuilt(name)}
    for name, stamp in written.items():
        version = changes[name].new
        if name in moves or (version and version.blob in known):
            continue
        path = PurePosixPath(name)
        is_older = is_blind and stamp.mtime_ns < before.time_ns
        has_same_name = not changes[name].old and {path.name, path.stem} & file_names
        reuses_inode = 0 < sizes.get(stamp.inode, 0) <= stamp.size
        if is_older or has_same_name or reuses_inode:
            found.imported.append(name)
    return found


def _was_moved_during(times: Sequence[tuple[int, int]], workspace: Path, name: str, before: Inventory) -> bool:
    """A rename sets the ctime of what is renamed, which is the file or else a folder above it."""
    statuses = filter(None, (status_of(workspace, each) for each in (name, *folders_above(name))))
    recent = [status.st_ctime_ns for status in statuses if status.st_ctime_ns >= before.time_ns]
    return not recent or any(start <= recent[0] <= end for start, end in times)


def _stamps(policy: PathPolicy, names: Iterable[str]) -> dict[str, Stamp]:
    stamps = {}
    for name in names:
        with contextlib.suppress(OSError):
            if not stat.S_ISDIR((status := os.lstat(os.path.join(policy.workspace, name))).st_mode):
                stamps[name] = stamp_of(status)
    return stamps


def _moves(gone: Mapping[str, Stamp], arrived: Mapping[str, Stamp]) -> dict[str, str]:
    """Match files by size and mtime, which a move keeps. The inode or the file name breaks a tie."""
    sources = _by_size_and_time(gone)
    targets = _by_size_and_time(arrived)
    moves = {}
    for key, names in sources.items():
        if len(names) == 1 and len(targets[key]) == 1:
            moves[targets[key][0]] = names[0]
            continue
        by_inode = {arrived[name].inode: name for name in targets[key]}
        by_file_name = defaultdict(list)
        for name in targets[key]:
            by_file_name[os.path.basename(name)].append(name)
        for name in names:
            same_name = by_file_name[os.path.basename(name)]
            target = by_inode.get(gone[name].inode) or (same_name[0] if len(same_name) == 1 else None)
            if target and target not in moves:
                moves[target] = name
    return moves


def _by_size_and_time(stamps: Mapping[str, Stamp]) -> dict[tuple[int, int], list[str]]:
    groups = defaultdict(list)
    for name, stamp in stamps.items():
        groups[stamp.size, stamp.mtime_ns].append(name)
    return groups


def _is_rebuilt(name: str) -> bool:
    """Whether the file is in a build folder. Paths outside the workspace never are: a grant may lie under /tmp."""
    return not os.path.isabs(name) and not _REBUILT.isdisjoint(name.split("/")[:-1])


def summarised(names: Collection[str], limit: int) -> list[str]:
    """At most `limit` names. If there are more, the deepest are replaced by their folders."""
    shown = sorted(set(names))
    depth = max((name.rstrip("/").count("/") for name in shown), default=0)
    while len(shown) > limit and depth:
        shown = sorted({_cut_to_depth(name, depth) for name in shown})
        depth -= 1
    return shown[:limit]


def _cut_to_depth(name: str, depth: int) -> str:
    parts = name.split("/")
    is_deeper = parts[depth:] not in ([], [""])
    return "/".join(parts[:depth]) + "/" if is_deeper else name
