"""Starts a large workspace's first checkpoint from the project's own index and objects.

Reading and storing every file would make the first command wait. So the unchanged files are first only borrowed, and
copied into a pack of the store's own while the command runs. After that, the project's .git can be pruned or deleted.
"""

import asyncio
import contextlib
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from enki_tui.features.checkpoints.git import CheckpointError, GitFailed, ShadowGit
from enki_tui.features.checkpoints.objects import ObjectFolder, blob_id
from enki_tui.sandbox.disk_usage import modified_at
from enki_tui.sandbox.git.repositories import common_folder, pointed_to
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.small_files import read_small

LEAST_INDEX_BYTES = 150_000  # About 2,000 files. Fewer are stored within a second.
_BORROWED = "borrowed"  # Until they are copied. It has the tree, its size, and the project's folder of objects.
_COPYING_SECONDS = 3_600
_EMPTY_BLOB = blob_id(b"")
_CONVERTS = "converts"  # This file exists once a project has converted files with no sign of it.
_CONVERSION = re.compile(r"(?i)crlf|attributesfile|\[include|\s(?:text\b|eol=|ident\b|filter=|working-tree-encoding)")
_OWN_FILTER = re.compile(r"^[^#\n]*\sfilter=(?!lfs\b)", re.MULTILINE)


class NotAsBorrowed(CheckpointError):
    """The project's git does not hold the files as they were."""


@dataclass
class Loan:
    objects: Path
    # By name, where git may have stored files with other line ends or as pointers. Then the sizes differ.
    blob_sizes: asyncio.Task[dict[str, int]] | None
    total_size: int = 0  # Of the checkpoint's files. With no sign of such a setting, only this is checked, and later.

    def note(self, git: ShadowGit, tree: str) -> None:
        (git.folder / _BORROWED).write_bytes(os.fsencode(f"{tree} {self.total_size} {self.objects}"))


async def borrow(git: ShadowGit, policy: PathPolicy) -> Loan | None:
    """Make the project's index the store's, if that has none. The caller holds the lock."""
    entry = policy.workspace / ".git"
    theirs = (pointed_to(entry) or entry) / "index"
    ours = git.folder / "index"
    try:
        if ours.exists() or not theirs.is_file() or theirs.stat().st_size < LEAST_INDEX_BYTES:
            return None
        shutil.copy2(theirs, ours)
    except OSError:
        ours.unlink(missing_ok=True)
        return None
    written = modified_at(ours)  # Git rereads the files that changed after it.
    try:
        blobs, unusable = _entries(await git.names("ls-files", "-z", "--stage", "-v"))
        settings = _settings_of(policy, common_folder(entry), blobs)
        if _OWN_FILTER.search(settings):  # It may change the bytes and keep the size.
            ours.unlink()
            return None
        await git.feed("update-index", "-z", "--force-remove", "--stdin", items=unusable)
        os.utime(ours, (written, written))
    except GitFailed:  # It is of a kind that needs the project's settings.
        ours.unlink(missing_ok=True)
        return None
    objects = common_folder(entry) / "objects"
    may_convert = _CONVERSION.search(settings) or (git.folder / _CONVERTS).exists()
    return Loan(objects, asyncio.create_task(_sizes(git, blobs, objects)) if may_convert else None)


def _entries(listed: list[str]) -> tuple[dict[str, str], list[str]]:
    """The plain files' blobs. Then the names of the others: conflicts, submodules, and what git does not look at."""
    blobs = {}
    unusable = []
    for item in listed:  # Such as "H 100644 ID 0\tNAME".
        if item[:3] == "H 1" and item[3] != "6" and item[9:49] != _EMPTY_BLOB:
            blobs[item[52:]] = item[9:49]
        else:
            unusable.append(item.partition("\t")[2])
    return blobs, unusable


def _settings_of(policy: PathPolicy, git_folder: Path, blobs: dict[str, str]) -> str:
    """The text of the files that can make git convert what it stores."""
    paths = [policy.workspace / name for name in blobs if name.endswith(".gitattributes")]
    paths += (policy.workspace / ".gitattributes", git_folder / "info/attributes", git_folder / "config")
    paths += (policy.home / name for name in (".gitconfig", ".config/git/config", ".config/git/attributes"))
    return "\n".join(map(read_small, (*paths, Path("/etc/gitconfig"))))


async def _sizes(git: ShadowGit, blobs: dict[str, str], objects: Path) -> dict[str, int]:
    """A missing blob, as in a partial clone, has -1."""
    asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
    with contextlib.suppress(GitFailed):
        answer = await git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=asked, more_objects=objects)
        return dict(zip(blobs, (int(line) if line.isdigit() else -1 for line in answer.splitlines()), strict=True))
    return dict.fromkeys(blobs, -1)


def has_borrowed(git: ShadowGit) -> bool:
    return (git.folder / _BORROWED).exists()


async def copy_borrowed(git: ShadowGit, own: ObjectFolder) -> None:
    """The caller holds the lock. After a failure it is still due."""
    if not has_borrowed(git):
        return
    tree, total_size, folder = [*read_small(git.folder / _BORROWED).split(" ", 2), "", ""][:3]
    listed = await git.run("ls-tree", "-rtlz", tree, seconds=_COPYING_SECONDS, more_objects=Path(folder))
    needed, size = await asyncio.to_thread(_objects_in, listed)
    if size is not None and str(size) != total_size:
        (git.folder / _CONVERTS).touch()
        raise NotAsBorrowed("the project's git holds its files with other bytes, such as other line ends")
    if missing := {tree, *needed} - await asyncio.to_thread(own.ids):
        await git.run(
            *("pack-objects", "--quiet", "--window=0", "--compression=1", str(own.folder / "pack/pack")),
            stdin="".join(f"{blob}\n" for blob in missing).encode(),
            seconds=_COPYING_SECONDS,
            more_objects=Path(folder),
        )
    (git.folder / _BORROWED).unlink()


def _objects_in(listed: bytes) -> tuple[set[str], int | None]:
    """Their ids, and the blobs' total size unless one is missing."""
    entries = [item.partition(b"\t")[0].split() for item in listed.split(b"\0")[:-1]]
    sizes = [entry[3] for entry in entries if entry[1] == b"blob"]
    return {entry[2].decode() for entry in entries}, sum(map(int, sizes)) if all(map(bytes.isdigit, sizes)) else None


def give_up_borrowed(git: ShadowGit) -> None:
    """Its checkpoint goes too, since that would restore wrong bytes or none."""
    tree = read_small(git.folder / _BORROWED)[:40]
    for name in (f"trees/{tree}", "index") if tree.isalnum() else ("index",):
        (git.folder / name).unlink(missing_ok=True)
    (git.folder / _BORROWED).unlink(missing_ok=True)
