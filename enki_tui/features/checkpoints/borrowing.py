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

from enki_tui.features.checkpoints.git import GitFailed, ShadowGit
from enki_tui.features.checkpoints.objects import ObjectFolder, blob_id
from enki_tui.sandbox.disk_usage import modified_at
from enki_tui.sandbox.git.repositories import common_folder, pointed_to
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.small_files import read_small

LEAST_INDEX_BYTES = 150_000  # About 2,000 files. Fewer are stored within a second.
_BORROWED = "borrowed"  # This file exists until they are copied. It has the tree, and the project's folder of objects.
_COPYING_SECONDS = 3_600
_EMPTY_BLOB = blob_id(b"")
_OWN_FILTER = re.compile(r"^[^#\n]*\sfilter=(?!lfs\b)", re.MULTILINE)


@dataclass
class Loan:
    objects: Path
    # By name. Git may have stored a file with other line ends, or as a pointer, and then the sizes differ.
    blob_sizes: asyncio.Task[dict[str, int]]

    def note(self, git: ShadowGit, tree: str) -> None:
        (git.folder / _BORROWED).write_bytes(os.fsencode(f"{tree} {self.objects}"))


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
        if _may_be_filtered(policy, common_folder(entry), blobs):
            ours.unlink()
            return None
        await git.feed("update-index", "-z", "--force-remove", "--stdin", items=unusable)
        os.utime(ours, (written, written))
    except GitFailed:  # It is of a kind that needs the project's settings.
        ours.unlink(missing_ok=True)
        return None
    objects = common_folder(entry) / "objects"
    return Loan(objects, asyncio.create_task(_sizes(git, blobs, objects)))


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


def _may_be_filtered(policy: PathPolicy, git_folder: Path, blobs: dict[str, str]) -> bool:
    """A filter of the project's own may change the bytes and keep the size."""
    tracked = (policy.workspace / name for name in blobs if name.endswith(".gitattributes"))
    usual = (
        policy.workspace / ".gitattributes",
        git_folder / "info/attributes",
        policy.home / ".config/git/attributes",
    )
    return any(_OWN_FILTER.search(read_small(path)) for path in (*usual, *tracked))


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
    tree, _, folder = read_small(git.folder / _BORROWED).partition(" ")
    needed = {item[12:52] for item in await git.names("ls-tree", "-r", "-z", tree)}
    if missing := needed - await asyncio.to_thread(own.ids):
        await git.run(
            *("pack-objects", "--quiet", "--window=0", "--compression=1", str(own.folder / "pack/pack")),
            stdin="".join(f"{blob}\n" for blob in missing).encode(),
            seconds=_COPYING_SECONDS,
            more_objects=Path(folder),
        )
    give_up_borrowed(git)


def give_up_borrowed(git: ShadowGit) -> None:
    (git.folder / _BORROWED).unlink(missing_ok=True)
