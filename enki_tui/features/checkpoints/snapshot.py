"""Brings the shadow index up to date with the workspace, and notes what that leaves out."""

import asyncio
import contextlib
import json
import os
import re
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from enki_tui.features.checkpoints.git import CheckpointError, ShadowGit
from enki_tui.sandbox.policy import PathPolicy, real, within
from enki_tui.sandbox.small_files import read_small
from enki_tui.tools.walk import HEAVY_FOLDERS, TOP_HEAVY

MAX_FILE_BYTES = 10_000_000
MAX_NEW_FILES = 50_000
MAX_NEW_BYTES = 1_000_000_000
_LISTING_SECONDS = 10
_EMPTY_BLOB = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_STAND_IN = ".enkiball-stand-in"


@dataclass(frozen=True)
class LeftOut:
    """What was there and not stored. Without this, a file that merely came into view would look new, and be deleted."""

    ignored: list[str]  # A folder's name ends with a slash.
    skipped: list[str]  # Too large, or unreadable.
    folders: list[str]  # With no stored file in them.
    stamps: dict[str, str]  # The size and time of each file among the ignored and the skipped.

    def lost_by(self, later: "LeftOut", stored_later: Collection[str]) -> list[str]:
        """What is no longer there, although nothing holds its content. Caches and packages can be made again."""
        folders = {f"{folder}/" for name in (*later.ignored, *stored_later) for folder in PurePosixPath(name).parents}
        still = {*stored_later, *folders, *later.folders}
        precious = (name for name in self._names if HEAVY_FOLDERS.isdisjoint(PurePosixPath(name).parts))
        return sorted(name for name in precious if name not in still and not later.covers(name))

    def covers(self, name: str) -> bool:
        return name in self._names or any(f"{folder}/" in self._names for folder in PurePosixPath(name).parents)

    @cached_property
    def _names(self) -> set[str]:
        # Git also names a folder that is not ignored itself, if all that is in it is; then it names that too.
        return {*self.ignored, *self.skipped} - {f"{f}/" for name in self.ignored for f in PurePosixPath(name).parents}


@dataclass
class _Sorted:
    stored: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    modes: dict[str, int] = field(default_factory=dict)
    size: int = 0


async def update_index(
    git: ShadowGit, policy: PathPolicy, *, opening: bool, also: Collection[str]
) -> tuple[str, LeftOut]:
    """The workspace's tree. `also` names files to store even if they are ignored.

    Only the `opening` snapshot of a turn drops what has become ignored, or refuses too many new files: a later one
    must still tell what became of the files that were stored.
    """
    rules = _ignore_rules(git, policy)

    async def listed(*kinds: str) -> list[str]:
        return await git.names("ls-files", "-z", *kinds, *rules, seconds=_LISTING_SECONDS)

    status = await git.names("diff-files", "-z", "--name-status", "--ignore-submodules")
    touched = dict(zip(status[1::2], status[::2], strict=True))
    gone = {name for name, letter in touched.items() if letter == "D"}
    if opening:
        committed = await _committed_though_ignored(git, policy)
        gone |= set(await listed("--cached", "--ignored")) - committed
        also = {*also, *committed}
    await _remove(git, gone)
    stand_ins: list[str] = []
    # Git names a nested repository and stays out of it, unless the index has something from there.
    new = await listed("--others")
    while nested := [n + _STAND_IN for n in new if n.endswith("/") and n + _STAND_IN not in stand_ins]:
        stand_ins += nested
        await git.feed("update-index", "-z", "--index-info", items=(f"100644 {_EMPTY_BLOB}\t{n}" for n in nested))
        new = await listed("--others")
    known, excess = {*also, *touched.keys() - gone}, f"{MAX_NEW_FILES:,}" * (len(new) > MAX_NEW_FILES)
    files = await asyncio.to_thread(_sort_out, policy.workspace, known if excess else {*known, *new})
    if files.size > MAX_NEW_BYTES:
        excess, files = f"{MAX_NEW_BYTES // 10**9} GB of", await asyncio.to_thread(_sort_out, policy.workspace, known)
    if excess and opening:
        raise CheckpointError(f"the workspace has over {excess} new files that are not ignored")
    files.skipped += set(new) - known if excess else ()
    await git.feed("update-index", "-z", "--add", "--remove", "--replace", "--stdin", items=files.stored)
    _keep_modes(git, files)
    await _remove(git, (name for name in files.skipped if name in touched))
    ignored, folders = await listed("--others", "--ignored", "--directory"), await listed("--others", "--directory")
    await _remove(git, stand_ins)
    stamps = await asyncio.to_thread(_stamps, policy.workspace, [*ignored, *files.skipped])
    left_out = LeftOut(ignored, sorted(files.skipped), [name for name in folders if name.endswith("/")], stamps)
    return (await git.run("write-tree")).decode().strip(), left_out


async def _committed_though_ignored(git: ShadowGit, policy: PathPolicy) -> set[str]:
    theirs, listing = policy.workspace / ".git/index", b""
    with contextlib.suppress(CheckpointError):  # It may be of a kind that needs the project's settings.
        if theirs.is_file():
            listing = await git.run("ls-files", "-z", "--cached", "--ignored", "--exclude-standard", index=str(theirs))
    paths = {name: real(policy.workspace / name) for name in os.fsdecode(listing).split("\0")[:-1]}
    return {name for name, path in paths.items() if policy.access(path) == "write" and not policy.is_protected(path)}


def _stamps(workspace: Path, names: Iterable[str]) -> dict[str, str]:
    stamps = {}
    for name in (name for name in names if not name.endswith("/")):
        with contextlib.suppress(OSError):
            status = os.lstat(f"{workspace}/{name}")
            stamps[name] = f"{status.st_size} {status.st_mtime_ns}"
    return stamps


def private_modes(git: ShadowGit) -> dict[str, int]:
    """Git knows only whether a file is executable, and a key that is put back must not become readable by all."""
    return dict(json.loads(path.read_bytes())) if (path := git.folder / "modes").exists() else {}


def _keep_modes(git: ShadowGit, files: _Sorted) -> None:
    stored, old = set(files.stored), private_modes(git)
    if (new := {name: mode for name, mode in old.items() if name not in stored} | files.modes) != old:
        (draft := git.folder / "modes.new").write_text(json.dumps(new))
        draft.replace(git.folder / "modes")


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
            if not status.st_mode & stat.S_IROTH:
                files.modes[name] = stat.S_IMODE(status.st_mode)
        else:
            files.skipped.append(name)
    for folder in {str(folder) for name in files.stored for folder in PurePosixPath(name).parents[:-1]}:
        with contextlib.suppress(OSError):
            if not (mode := os.lstat(workspace / folder).st_mode) & stat.S_IROTH:
                files.modes[f"{folder}/"] = stat.S_IMODE(mode)
    return files


def _ignore_rules(git: ShadowGit, policy: PathPolicy) -> list[str]:
    workspace = policy.workspace
    usual = [
        *(f"{name}/" for name in sorted(HEAVY_FOLDERS)),
        f"/{TOP_HEAVY}/",
        read_small(workspace / ".git/info/exclude"),
    ]
    (git.folder / "info/exclude").write_bytes(os.fsencode("\n".join(usual)))
    # Given as flags, these hold even against a "!" in a .gitignore.
    hidden = [
        _pattern(path.relative_to(workspace)) for path in (*policy.private, git.folder) if within(path, workspace)
    ]
    if within(policy.home, workspace):
        hidden.append(_pattern(policy.home.relative_to(workspace)) + "/.*")
        hidden += (_pattern(path.relative_to(workspace)) for path in policy.linked_dotfiles if within(path, workspace))
    return ["--exclude-standard", *(f"--exclude={pattern}" for pattern in (".enkiball", *hidden))]


def _pattern(path: Path) -> str:
    return "".join("/" + re.sub(r"[*?\[\\ ]", r"\\\g<0>", part) for part in path.parts)
