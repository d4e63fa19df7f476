"""What commands did where checkpoints store nothing: in ignored files and folders, and in the other grants.

Only names, sizes and times are kept. That is enough to tell a file that was moved in from one that was made.
"""

import contextlib
import os
import stat
import time
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from enki_tui.features.checkpoints.snapshot import Listing
from enki_tui.features.checkpoints.versions import Change, folders_above, is_folder, name_of, status_of
from enki_tui.sandbox.policy import PathPolicy, within
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_HEAVY

MOST_LISTED = 20_000
_CLOCK_TICK_NS = 20_000_000  # File times come from a coarse clock.
# Every build deletes files in these, which is no sign that anything precious has gone.
_REBUILT = {"build", "dist", "target", "out", "obj", "bin", "coverage", "htmlcov", "tmp", "cache", ".cache", "_build"}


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

    @classmethod
    def take(cls, policy: PathPolicy, listing: Listing) -> "Inventory":
        """Blocking."""
        workspace = policy.workspace
        grants = [path for path, writable in policy.grants.items() if writable and not within(path, workspace)]
        inventory = cls(grants=sorted(map(str, grants)), time_ns=time.time_ns() - _CLOCK_TICK_NS)
        roots = [*sorted(listing.left_out), *(f"{path}/" if path.is_dir() else str(path) for path in grants)]
        waiting = deque(name for name in roots if name != f"{TOP_HEAVY}/")
        while waiting:
            path = workspace / (name := waiting.popleft())
            if path == workspace or path.name in (*HEAVY_FOLDERS, ".enkiball") or policy.conceals(path, workspace):
                continue
            with contextlib.suppress(OSError):
                status = os.lstat(path)
                inventory.stamps[name] = stamp_of(status)
                if not stat.S_ISDIR(status.st_mode):
                    continue
                if len(inventory.stamps) + len(waiting) > MOST_LISTED:
                    inventory.unlisted.append(name)
                    continue
                with os.scandir(path) as entries:
                    for entry in entries:
                        inner = name_of(path / entry.name, workspace)
                        waiting.append(f"{inner}/" if entry.is_dir(follow_symlinks=False) else inner)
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
    imported: list[str] = field(default_factory=list)  # Each may be all that is left of a file from elsewhere.


def aftermath(
    before: Inventory, policy: PathPolicy, listing: Listing, changes: Mapping[str, Change], *, reached_further: bool
) -> Aftermath:
    """`changes` are those of stored files. With `reached_further`, commands could write beyond the grants. Blocks."""
    after, old = Inventory.take(policy, listing), before.files()
    # Looked at one by one, since a file may only have come into view, or gone out of it.
    present = _stamps(policy, old)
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
    found = Aftermath(moved=_moves(sources, arrived))
    unexplained = differing.keys() - found.moved.values()
    missing = sorted(unexplained - present.keys())
    missing += (name for name in before.unlisted if not status_of(policy.workspace, name))
    edited = [name for name in unexplained if name in present and name not in changes]
    found.changed = sorted(name for name in edited if not _is_rebuilt(name))
    found.changed += (name for name in made if not _is_rebuilt(name) and name not in found.moved)
    found.changed += (name for name in missing if _is_rebuilt(name))
    found.lost = [name for name in missing if not _is_rebuilt(name)]
    found.overwritten = {name for name in found.moved if name in old}
    # mv keeps a file's time. So does tar, which is why this counts only if the source may be out of sight.
    is_blind = reached_further or bool(before.unlisted) or before.grants != after.grants
    known = {change.old.blob for change in changes.values() if change.old}
    file_names = {PurePosixPath(name).name for name in (*missing, *(name for name in edited if not _is_rebuilt(name)))}
    sizes = {old[name].inode: old[name].size for name in unexplained if not _is_rebuilt(name)}
    for name, stamp in written.items():
        version = changes[name].new
        if name in found.moved or (version and version.blob in known):
            continue
        path = PurePosixPath(name)
        is_older = is_blind and stamp.mtime_ns < before.time_ns
        is_namesake = not changes[name].old and {path.name, path.stem} & file_names
        has_grown_from_one = 0 < sizes.get(stamp.inode, 0) <= stamp.size
        if is_older or is_namesake or has_grown_from_one:
            found.imported.append(name)
    return found


def _stamps(policy: PathPolicy, names: Iterable[str]) -> dict[str, Stamp]:
    stamps = {}
    for name in names:
        with contextlib.suppress(OSError):
            if not stat.S_ISDIR((status := os.lstat(policy.workspace / name)).st_mode):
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
