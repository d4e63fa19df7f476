"""Brings the shadow index up to date with the workspace, and lists what git's tree does not say."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath

from enki_tui.features.checkpoints.git import CannotCheckpoint, ShadowGit
from enki_tui.features.checkpoints.ignores import LISTING_SECONDS, committed_though_ignored, ignore_flags
from enki_tui.features.checkpoints.objects import blob_id
from enki_tui.features.checkpoints.versions import folders_above, is_folder
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.tools.walk import HEAVY_FOLDERS

MAX_FILE_BYTES = 10_000_000
MAX_NEW_FILES = 50_000
MAX_NEW_BYTES = 1_000_000_000
_EMPTY_BLOB = blob_id(b"")
_STAND_IN = ".enkiball-stand-in"


@dataclass(frozen=True)
class Listing:
    """What was there and not stored, and the permissions. Without it, a file that came into view would look new."""

    ignored: list[str]
    skipped: list[str]  # Too large, or unreadable.
    folders: list[str]  # With no stored file in them.
    stamps: dict[str, str] = field(default_factory=dict)  # In older checkpoints: each unstored file's size and time.
    usual_mode: int | None = None  # None in older checkpoints.
    unusual_modes: dict[str, int] = field(default_factory=dict)
    folder_modes: dict[str, int] = field(default_factory=dict)  # Of every folder that is not ignored.

    def lost_by(self, later: "Listing", stored_later: Collection[str]) -> list[str]:
        """What is no longer there, although nothing holds its content. Caches and packages can be made again."""
        folders = {folder for name in (*later.ignored, *stored_later) for folder in folders_above(name)}
        still = {*stored_later, *folders, *later.folders}
        precious = (name for name in self.left_out if HEAVY_FOLDERS.isdisjoint(PurePosixPath(name).parts))
        return sorted(name for name in precious if name not in still and not later.leaves_out(name))

    def leaves_out(self, name: str) -> bool:
        if os.path.isabs(name) or ".git" in PurePosixPath(name).parts:
            return True
        return name in self.left_out or any(folder in self.left_out for folder in folders_above(name))

    @cached_property
    def left_out(self) -> set[str]:
        # Git also names a folder that is not ignored itself, if all that is in it is; then it names that too.
        return {*self.ignored, *self.skipped} - {folder for name in self.ignored for folder in folders_above(name)}


@dataclass
class _Sorted:
    stored: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    size: int = 0


async def update_index(git: ShadowGit, policy: PathPolicy, *, opening: bool) -> tuple[str, Listing]:
    """The id of the workspace's tree, and its listing.

    Only the `opening` snapshot of a turn drops what has become ignored, or refuses too many new files: a later one
    must still tell what became of the files that were stored.
    """
    flags = await ignore_flags(git, policy)

    async def listed(*kinds: str) -> list[str]:
        return await git.names("ls-files", "-z", *kinds, *flags, seconds=LISTING_SECONDS)

    status = await git.names("diff-files", "-z", "--name-status", "--ignore-submodules")
    touched = dict(zip(status[1::2], status[::2], strict=True))
    gone = {name for name, letter in touched.items() if letter == "D"}
    committed: set[str] = set()
    if opening:
        committed = await committed_though_ignored(git, policy)
        gone |= set(await listed("--cached", "--ignored")) - committed
    await _remove(git, gone)
    stand_ins: list[str] = []
    # Git names a nested repository and stays out of it, unless the index has something from there.
    new = await listed("--others")
    while nested := [n + _STAND_IN for n in new if n.endswith("/") and n + _STAND_IN not in stand_ins]:
        stand_ins += nested
        await git.feed("update-index", "-z", "--index-info", items=(f"100644 {_EMPTY_BLOB}\t{n}" for n in nested))
        new = await listed("--others")
    known = {*committed, *touched.keys() - gone}
    excess = f"{MAX_NEW_FILES:,}" if len(new) > MAX_NEW_FILES else ""
    files = await asyncio.to_thread(_sort_out, policy.workspace, known if excess else {*known, *new})
    if files.size > MAX_NEW_BYTES:
        excess = f"{MAX_NEW_BYTES // 10**9} GB of"
        files = await asyncio.to_thread(_sort_out, policy.workspace, known)
    if excess and opening:
        raise CannotCheckpoint(f"the workspace has over {excess} new files that are not ignored")
    files.skipped += set(new) - known if excess else ()
    await git.feed("update-index", "-z", "--add", "--remove", "--replace", "--stdin", items=files.stored)
    await _remove(git, (name for name in files.skipped if name in touched))
    ignored = await listed("--others", "--ignored", "--directory")
    folders = [name for name in await listed("--others", "--directory") if is_folder(name)]
    await _remove(git, stand_ins)
    # The lock was made as any new file is, so it shows the umask.
    listing = Listing(ignored, sorted(files.skipped), folders, usual_mode=stat.S_IMODE(git.lock_file.stat().st_mode))
    stored = await git.names("ls-files", "-z")
    listing = await asyncio.to_thread(_with_modes, listing, policy.workspace, stored, stand_ins)
    return (await git.run("write-tree")).decode().strip(), listing


async def _remove(git: ShadowGit, names: Iterable[str]) -> None:
    await git.feed("update-index", "-z", "--force-remove", "--stdin", items=names)


def _sort_out(workspace: Path, names: Iterable[str]) -> _Sorted:
    files, is_direct = _Sorted(), dict[str, bool]()
    for name in sorted(names):
        path = f"{workspace}/{name}"
        if (folder := os.path.dirname(path)) not in is_direct:
            is_direct[folder] = real(folder) == Path(folder)
        try:
            status = os.lstat(path)
        except OSError:
            continue
        if stat.S_ISDIR(status.st_mode) or not is_direct[folder]:
            continue
        is_file = stat.S_ISREG(status.st_mode)
        if stat.S_ISLNK(status.st_mode) or (is_file and status.st_size <= MAX_FILE_BYTES and os.access(path, os.R_OK)):
            files.stored.append(name)
            files.size += status.st_size
        else:
            files.skipped.append(name)
    return files


def _with_modes(listing: Listing, workspace: Path, stored: list[str], stand_ins: list[str]) -> Listing:
    """Git knows only whether a file is executable, and misses a chmod in the second in which it last looked."""
    assert listing.usual_mode is not None
    unusual, folder_modes = {}, {}
    for name in stored:
        with contextlib.suppress(OSError):
            mode = os.lstat(f"{workspace}/{name}").st_mode
            if stat.S_ISREG(mode) and stat.S_IMODE(mode) != listing.usual_mode:  # Executable ones too.
                unusual[name] = stat.S_IMODE(mode)
    one_of_each_folder = {os.path.dirname(name): name for name in (*stored, *stand_ins, *listing.skipped)}.values()
    folders = {folder for name in (*one_of_each_folder, *listing.ignored) for folder in folders_above(name)}
    folders.update(_folders_without_files(workspace, listing))
    for name in sorted(folders):
        with contextlib.suppress(OSError):
            if stat.S_ISDIR(mode := os.lstat(workspace / name).st_mode):
                folder_modes[name] = stat.S_IMODE(mode)
    unreadable = [name for name in folder_modes if not os.access(f"{workspace}/{name}", os.R_OK | os.X_OK)]
    return replace(listing, skipped=[*listing.skipped, *unreadable], unusual_modes=unusual, folder_modes=folder_modes)


def _folders_without_files(workspace: Path, listing: Listing) -> Iterator[str]:
    """Git names only the outermost of them."""
    waiting = list(listing.folders)
    while waiting:
        if (name := waiting.pop()) in listing.left_out or name.endswith("/.git/"):
            continue
        yield name
        with contextlib.suppress(OSError), os.scandir(workspace / name) as entries:
            waiting += (f"{name}{entry.name}/" for entry in entries if entry.is_dir(follow_symlinks=False))
