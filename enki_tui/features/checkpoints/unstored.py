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
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_HEAVY

MOST_LISTED = 20_000
CLOCK_TICK_NS = 10_000_000  # File times come from a coarse clock.
# Every build deletes files in these, which is no sign that anything precious has gone.
_REBUILT = {"build", "dist", "target", "out", "obj", "bin", "coverage", "htmlcov", "tmp", "cache", ".cache", "_build"}
_INSTALLED = ("node_modules", ".venv", TOP_HEAVY)


class Stamp(NamedTuple):
    size: int
    mtime_ns: int
    inode: int
    permissions: int


@dataclass
class Inventory:
    stamps: dict[str, Stamp] = field(default_factory=dict)
    unlisted: list[str] = field(default_factory=list)  # The folders that there was no room for.
    grants: list[str] = field(default_factory=list)
    time_ns: int = 0
    repositories: list[str] = field(default_factory=list)  # The folders that hold a .git.

    @classmethod
    def take(cls, policy: PathPolicy, listing: Listing) -> "Inventory":
        """Blocking."""
        workspace = policy.workspace
        grants = [path for path, writable in policy.grants.items() if writable and not within(path, workspace)]
        inventory = cls(grants=sorted(map(str, grants)), time_ns=time.time_ns() - CLOCK_TICK_NS)
        roots = [*sorted(listing.left_out), *(f"{path}/" if path.is_dir() else str(path) for path in grants)]
        waiting = deque(roots)
        while waiting:
            name = waiting.popleft()
            path = os.path.join(workspace, name).rstrip("/")
            folder, own_name = os.path.split(name.rstrip("/"))
            if own_name == ".git":
                inventory.repositories.append(folder)
            # Asking the policy is slow, and what it conceals lies either outside or among the roots.
            is_doubtful = name in listing.left_out or os.path.isabs(name)
            if path == str(workspace) or (is_doubtful and policy.conceals(Path(path), workspace)):
                continue
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                if own_name in (*HEAVY_FOLDERS, ".enkiball") or name == f"{TOP_HEAVY}/":
                    inventory.stamps |= {name: stamp_of(status)} if own_name in _INSTALLED else {}
                    continue
                inventory.stamps[name] = stamp_of(status)
                if not stat.S_ISDIR(status.st_mode):
                    continue
                if len(inventory.stamps) + len(waiting) > MOST_LISTED:
                    inventory.unlisted.append(name)
                    continue
                with os.scandir(path) as entries:
                    waiting += (name + e.name + ("/" if e.is_dir(follow_symlinks=False) else "") for e in entries)
        return inventory

    def files(self) -> dict[str, Stamp]:
        return {name: stamp for name, stamp in self.stamps.items() if not is_folder(name)}


def stamp_of(status: os.stat_result) -> Stamp:
    return Stamp(status.st_size, status.st_mtime_ns, status.st_ino, stat.S_IMODE(status.st_mode))


@dataclass
class Aftermath:
    moved: dict[str, str] = field(default_factory=dict)  # From each file's new name to its old one.
    overwritten: set[str] = field(default_factory=set)  # Those new names where an unstored file was before.
    changed: list[str] = field(default_factory=list)  # Or made, and not stored.
    lost: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)  # Like those, but a build or an install makes them again.
    imported: list[str] = field(default_factory=list)  # Each may be all that is left of a file from elsewhere.


def aftermath(
    before: Inventory,
    after: Inventory,
    policy: PathPolicy,
    changes: Mapping[str, Change],
    *,
    is_blind: bool,
    busy: Sequence[tuple[int, int]],
) -> Aftermath:
    """Blocking.

    `changes` are those of stored files. `is_blind` says that commands could have taken files from where nothing is
    listed. `busy` are the times at which a command ran.
    """
    old = before.files()
    # Looked at one by one, since a file may only have come into view, or gone out of it.
    present = _stamps(policy, old.keys() - after.stamps.keys()) | {n: after.stamps[n] for n in old if n in after.stamps}
    # One that differs may have been moved away, and another put in its place.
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
    by_the_user = [new for new in moves if not _was_placed_within(busy, policy.workspace, new, before)]
    found = Aftermath({new: moves[new] for new in moves.keys() - by_the_user}, imported=by_the_user)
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
        (found.removed if is_routine else found.lost).append(name)
    found.overwritten = {name for name in found.moved if name in old}
    # mv keeps a file's time. So does tar, which is why this counts only if the source may be out of sight.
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
        is_namesake = not changes[name].old and {path.name, path.stem} & file_names
        has_grown_from_one = 0 < sizes.get(stamp.inode, 0) <= stamp.size
        if is_older or is_namesake or has_grown_from_one:
            found.imported.append(name)
    return found


def _was_placed_within(times: Sequence[tuple[int, int]], workspace: Path, name: str, before: Inventory) -> bool:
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
    """A move keeps a file's size and time. Among files that share both, the inode or the name must tell."""
    sources, targets = _by_size_and_time(gone), _by_size_and_time(arrived)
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
            namesakes = by_file_name[os.path.basename(name)]
            target = by_inode.get(gone[name].inode) or (namesakes[0] if len(namesakes) == 1 else None)
            if target and target not in moves:
                moves[target] = name
    return moves


def _by_size_and_time(stamps: Mapping[str, Stamp]) -> dict[tuple[int, int], list[str]]:
    groups = defaultdict(list)
    for name, stamp in stamps.items():
        groups[stamp.size, stamp.mtime_ns].append(name)
    return groups


def _is_rebuilt(name: str) -> bool:
    """Only within the workspace: a grant may well lie under /tmp."""
    return not os.path.isabs(name) and not _REBUILT.isdisjoint(name.split("/")[:-1])


def summarised(names: Collection[str], most: int) -> list[str]:
    """At most so many names: where there are more, their folders stand for them."""
    shown = sorted(set(names))
    depth = max((name.rstrip("/").count("/") for name in shown), default=0)
    while len(shown) > most and depth:
        parts = (name.split("/") for name in shown)
        shown = sorted({"/".join(part[:depth]) + "/" if part[depth:] > [""] else "/".join(part) for part in parts})
        depth -= 1
    return shown[:most]
