"""Brings the shadow index up to date with the workspace, and lists what a git tree cannot record."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from enki_tui.core.waiting import together
from enki_tui.features.checkpoints.borrowing import Loan
from enki_tui.features.checkpoints.git import CannotCheckpoint, ShadowGit
from enki_tui.features.checkpoints.ignores import ignore_flags, listing_seconds, tracked_but_ignored
from enki_tui.features.checkpoints.objects import blob_id
from enki_tui.features.checkpoints.versions import folders_above, is_folder
from enki_tui.sandbox.disk_usage import modified_at
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.tools.walk import HEAVY_FOLDERS

MAX_FILE_BYTES = 10_000_000
MAX_NEW_FILES = 50_000
MAX_NEW_BYTES = 1_000_000_000
_EMPTY_BLOB = blob_id(b"")
_PLACEHOLDER = ".enkiball-stand-in"


@dataclass(frozen=True)
class Listing:
    """A checkpoint's permissions and unstored files. Without it, a file that stops being ignored would look new."""

    ignored: list[str]
    skipped: list[str]  # Too large, or unreadable.
    folders: list[str]  # Folders that contain no stored file.
    stamps: dict[str, str] = field(default_factory=dict)  # In older checkpoints: each unstored file's size and time.
    usual_mode: int | None = None  # None in older checkpoints.
    unusual_modes: dict[str, int] = field(default_factory=dict)
    folder_modes: dict[str, int] = field(default_factory=dict)  # Of every folder that is not ignored.

    def lost_by(self, later: "Listing", stored_later: Collection[str]) -> list[str]:
        """The unstored files that are gone in `later`. Caches and packages are excluded, as they can be rebuilt."""
        folders = {folder for name in (*later.ignored, *stored_later) for folder in folders_above(name)}
        remaining = {*stored_later, *folders, *later.folders}
        precious = (name for name in self.left_out if HEAVY_FOLDERS.isdisjoint(PurePosixPath(name).parts))
        return sorted(name for name in precious if name not in remaining and not later.leaves_out(name))

    def leaves_out(self, name: str) -> bool:
        if os.path.isabs(name) or ".git" in PurePosixPath(name).parts:
            return True
        return name in self.left_out or any(folder in self.left_out for folder in folders_above(name))

    @cached_property
    def left_out(self) -> set[str]:
        # Git also lists a folder that is not ignored itself when everything in it is. It lists the contents too.
        return {*self.ignored, *self.skipped} - {folder for name in self.ignored for folder in folders_above(name)}


@dataclass
class _ClassifiedFiles:
    stored: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    size: int = 0


@dataclass
class _SeenFiles:
    usual_mode: int
    since: float
    sizes: dict[str, int] = field(default_factory=dict)
    unusual_modes: dict[str, int] = field(default_factory=dict)  # Git records only the executable bit.
    recent: set[str] = field(default_factory=set)

    def look_at(self, workspace: Path, names: Iterable[str]) -> None:
        folder = os.open(workspace, os.O_RDONLY)
        try:
            for name in names:
                try:
                    status = os.lstat(name, dir_fd=folder)
                except OSError:
                    continue
                self.sizes[name] = status.st_size
                if stat.S_ISREG(status.st_mode):
                    if (mode := stat.S_IMODE(status.st_mode)) != self.usual_mode:
                        self.unusual_modes[name] = mode
                    if status.st_ctime >= self.since:
                        self.recent.add(name)
        finally:
            os.close(folder)


async def update_index(
    git: ShadowGit, policy: PathPolicy, *, opening: bool, loan: Loan | None = None
) -> tuple[str, Listing]:
    """Returns the id of the workspace's tree, and its listing.

    Only the `opening` snapshot of a turn drops newly ignored files, or refuses too many new files. A later snapshot
    must still show what happened to the files that were stored. With a `loan`, the index is a borrowed one.
    """
    flags = await ignore_flags(git, policy)
    last_update = modified_at(git.folder / "index")
    seconds = listing_seconds(git)

    async def listed(*kinds: str) -> list[str]:
        return await git.names("ls-files", "-z", *kinds, *flags, seconds=seconds)

    listings = [git.names("diff-files", "-z", "--name-status", "--ignore-submodules")]
    if opening:
        listings += (tracked_but_ignored(git, policy), listed("--cached", "--ignored"))
    status, committed, now_ignored = [*await together(listings), [], []][:3]
    touched = dict(zip(status[1::2], status[::2], strict=True))
    gone = {name for name, letter in touched.items() if letter == "D"} | (set(now_ignored) - set(committed))
    await _remove(git, gone)
    placeholders: list[str] = []
    # Git does not enter a nested repository unless the index has an entry inside it, so add a placeholder entry.
    new = await listed("--others")
    while True:
        nested = [name + _PLACEHOLDER for name in new if is_folder(name) and name + _PLACEHOLDER not in placeholders]
        if not nested:
            break
        placeholders += nested
        entries = (f"100644 {_EMPTY_BLOB}\t{name}" for name in nested)
        await git.feed("update-index", "-z", "--index-info", items=entries)
        new = await listed("--others")
    known = {*committed, *touched.keys() - gone}
    excess = f"{MAX_NEW_FILES:,}" if len(new) > MAX_NEW_FILES else ""
    files = await asyncio.to_thread(_classify, policy.workspace, known if excess else {*known, *new})
    if files.size > MAX_NEW_BYTES:
        excess = f"{MAX_NEW_BYTES // 10**9} GB of"
        files = await asyncio.to_thread(_classify, policy.workspace, known)
    if excess and opening:
        raise CannotCheckpoint(f"the workspace has over {excess} new files that are not ignored")
    if excess:
        files.skipped += set(new) - known
    if loan:  # Git would keep a borrowed entry whose file it takes for unchanged.
        await _remove(git, files.stored)
    await git.feed("update-index", "-z", "--add", "--remove", "--replace", "--stdin", items=files.stored)
    await _remove(git, (name for name in files.skipped if name in touched))
    # The lock file was created with the default mode, so it reveals the umask.
    usual_mode = stat.S_IMODE(git.lock_file.stat().st_mode)
    seen = _SeenFiles(usual_mode, last_update)

    async def look_at_stored() -> list[str]:
        names = await git.names("ls-files", "-z")
        await asyncio.to_thread(seen.look_at, policy.workspace, names)
        return names

    stored, ignored, unstored = await together(
        [look_at_stored(), listed("--others", "--ignored", "--directory"), listed("--others", "--directory")]
    )
    folders = list(filter(is_folder, unstored))
    await _remove(git, placeholders)
    # Git compares times in whole seconds, so it misses a quick `cp -p` of a file with the same size.
    missed = seen.recent
    if loan:
        sizes = await loan.blob_sizes if loan.blob_sizes else {}
        unfit = (name for name, size in seen.sizes.items() if size > MAX_FILE_BYTES or sizes.get(name, size) != size)
        missed.update(unfit)
    missed.difference_update(files.stored)
    await _remove(git, missed)
    again = await asyncio.to_thread(_classify, policy.workspace, missed)
    await git.feed("update-index", "-z", "--add", "--remove", "--stdin", items=again.stored)
    listing = Listing(ignored, sorted([*files.skipped, *again.skipped]), folders, {}, usual_mode, seen.unusual_modes)
    listing = await asyncio.to_thread(_with_folder_modes, listing, policy.workspace, stored)
    if loan:
        loan.own_files = [*files.stored, *again.stored]
        not_borrowed = {*files.stored, *missed}
        loan.total_size = sum(size for name, size in seen.sizes.items() if name not in not_borrowed)
    tree = await git.run("write-tree", *(["--missing-ok"] if loan else []), more_objects=loan.objects if loan else None)
    return tree.decode().strip(), listing


async def _remove(git: ShadowGit, names: Iterable[str]) -> None:
    await git.feed("update-index", "-z", "--force-remove", "--stdin", items=names)


def _classify(workspace: Path, names: Iterable[str]) -> _ClassifiedFiles:
    files = _ClassifiedFiles()
    has_no_symlink: dict[str, bool] = {}
    for name in sorted(names):
        path = f"{workspace}/{name}"
        if (folder := os.path.dirname(path)) not in has_no_symlink:
            has_no_symlink[folder] = real(folder) == Path(folder)
        try:
            status = os.lstat(path)
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode) or not has_no_symlink[folder]:
            continue
        is_file = stat.S_ISREG(status.st_mode)
        if stat.S_ISLNK(status.st_mode) or (is_file and status.st_size <= MAX_FILE_BYTES and os.access(path, os.R_OK)):
            files.stored.append(name)
            files.size += status.st_size
        else:
            files.skipped.append(name)
    return files


def _with_folder_modes(listing: Listing, workspace: Path, indexed: list[str]) -> Listing:
    folder_modes = {}
    one_of_each_folder = {name.rpartition("/")[0]: name for name in (*indexed, *listing.skipped)}.values()
    folders = {folder for name in (*one_of_each_folder, *listing.ignored) for folder in folders_above(name)}
    folders.update(_folders_without_files(workspace, listing))
    for name in sorted(folders):
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(mode := os.lstat(workspace / name).st_mode):
                folder_modes[name] = stat.S_IMODE(mode)
    unreadable = [name for name in folder_modes if not os.access(f"{workspace}/{name}", os.R_OK | os.X_OK)]
    return replace(listing, skipped=[*listing.skipped, *unreadable], folder_modes=folder_modes)


def _folders_without_files(workspace: Path, listing: Listing) -> Iterator[str]:
    """All folders without stored files. Git lists only the outermost ones."""
    pending = list(listing.folders)
    while pending:
        name = pending.pop()
        if name in listing.left_out or name.endswith("/.git/"):
            continue
        yield name
        with contextlib.suppress(OSError), os.scandir(workspace / name) as entries:
            pending += (f"{name}{entry.name}/" for entry in entries if entry.is_dir(follow_symlinks=False))
