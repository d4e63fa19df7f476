"""Starts a large workspace's first checkpoint from the project's own index and objects.

Reading and storing every file would make the first command wait. So the unchanged files are first only borrowed, and
copied into a pack of the store's own while the command runs. After that, the project's .git can be pruned or deleted.
"""

import asyncio
import contextlib
import json
import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from enki_tui.features.checkpoints.git import CheckpointError, GitFailed, ShadowGit
from enki_tui.features.checkpoints.objects import ObjectFolder, blob_id
from enki_tui.sandbox.disk_usage import modified_at
from enki_tui.sandbox.git.repositories import common_folder, pointed_to
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.small_files import read_small

LEAST_INDEX_BYTES = 150_000  # About 2,000 files. Fewer are stored within a second.
_BORROWED = "borrowed"  # Until they are copied. It has the loan's terms.
_COPYING_SECONDS = 3_600
_EMPTY_BLOB = blob_id(b"")
_CONVERTS = "converts"  # This file exists once a project has converted files with no sign of it.
_CONVERSION = re.compile(r"(?i)crlf|attributesfile|\[include|\s(?:text\b|eol=|ident\b|filter=)")
# A filter or an encoding may change the bytes and keep the size, and a sparse index has folders for entries.
_RULES_IT_OUT = re.compile(r"^[^#\n]*\s(?:filter=(?!lfs\b)|working-tree-encoding|sparse\s*=\s*true)", re.MULTILINE)
_POINTER_BYTES = range(100, 200)  # A pointer of LFS may be as long as its file.


class NotAsBorrowed(CheckpointError):
    """The project's git does not hold the files as they were."""


@dataclass
class Loan:
    objects: Path
    # By name, where git may have stored files with other line ends or as pointers. Then the sizes differ.
    blob_sizes: asyncio.Task[dict[str, int]] | None
    # With no sign of such a setting, only the total size of the borrowed files is checked, and later.
    total_size: int = 0
    own_files: list[str] = field(default_factory=list)  # The others, which were stored from the disk.

    def note(self, git: ShadowGit, tree: str) -> None:
        terms = [tree, str(self.objects), self.total_size, self.own_files]
        (git.folder / _BORROWED).write_text(json.dumps(terms))


def _terms(git: ShadowGit) -> tuple[str, Path, int, set[bytes]] | None:
    """None if the checkpoint was never finished."""
    with contextlib.suppress(OSError, ValueError, TypeError):
        tree, folder, total_size, own_files = json.loads((git.folder / _BORROWED).read_bytes())
        return tree, Path(folder), total_size, set(map(os.fsencode, own_files))
    return None


async def borrow(git: ShadowGit, policy: PathPolicy) -> Loan | None:
    """Make the project's index the store's, if that has none. The caller holds the lock."""
    entry = policy.workspace / ".git"
    theirs = (pointed_to(entry) or entry) / "index"
    ours = git.folder / "index"
    try:
        if ours.exists() or not theirs.is_file() or theirs.stat().st_size < LEAST_INDEX_BYTES:
            return None
        (git.folder / _BORROWED).touch()
        shutil.copy2(theirs, ours)
    except OSError:
        give_up_borrowed(git)
        return None
    written = modified_at(ours)  # Git rereads the files that changed after it.
    try:
        blobs, unusable = _entries(await git.names("ls-files", "-z", "--stage", "-v"))
        settings = _settings_of(policy, common_folder(entry), blobs) + read_small(theirs.with_name("config.worktree"))
        if _RULES_IT_OUT.search(settings):
            give_up_borrowed(git)
            return None
        await git.feed("update-index", "-z", "--force-remove", "--stdin", items=unusable)
        os.utime(ours, (written, written))
    except GitFailed:  # It is of a kind that needs the project's settings.
        give_up_borrowed(git)
        return None
    objects = common_folder(entry) / "objects"
    may_convert = _CONVERSION.search(settings) or (git.folder / _CONVERTS).exists()
    doubted = _POINTER_BYTES if "filter=lfs" in settings else range(0)
    return Loan(objects, asyncio.create_task(_sizes(git, blobs, objects, doubted)) if may_convert else None)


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


async def _sizes(git: ShadowGit, blobs: dict[str, str], objects: Path, doubted: range) -> dict[str, int]:
    """A missing blob, as in a partial clone, has -1, and so has one of a doubted size."""
    asked = "".join(f"{blob}\n" for blob in blobs.values()).encode()
    with contextlib.suppress(GitFailed):
        answer = await git.run("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=asked, more_objects=objects)
        sizes = (int(line) if line.isdigit() and int(line) not in doubted else -1 for line in answer.splitlines())
        return dict(zip(blobs, sizes, strict=True))
    return dict.fromkeys(blobs, -1)


def has_borrowed(git: ShadowGit) -> bool:
    return (git.folder / _BORROWED).exists()


async def copy_borrowed(git: ShadowGit, own: ObjectFolder) -> None:
    """The caller holds the lock. After a failure it is still due."""
    if not has_borrowed(git):
        return
    if (terms := _terms(git)) is None:
        give_up_borrowed(git)
        return
    tree, folder, total_size, own_files = terms
    listed = await git.run("ls-tree", "-rtlz", tree, seconds=_COPYING_SECONDS, more_objects=folder)
    needed, size = await asyncio.to_thread(_objects_in, listed, own_files)
    if size not in (None, total_size):
        (git.folder / _CONVERTS).touch()
        raise NotAsBorrowed("the project's git holds its files with other bytes, such as other line ends")
    if missing := {tree, *needed} - await asyncio.to_thread(own.ids):
        await git.run(
            *("pack-objects", "--quiet", "--window=0", "--compression=1", str(own.folder / "pack/pack")),
            stdin="".join(f"{blob}\n" for blob in missing).encode(),
            seconds=_COPYING_SECONDS,
            more_objects=folder,
        )
    (git.folder / _BORROWED).unlink()


def _objects_in(listed: bytes, own_files: set[bytes]) -> tuple[set[str], int | None]:
    """The ids of the borrowed ones, and the blobs' total size unless one is missing."""
    items = (item.partition(b"\t") for item in listed.split(b"\0")[:-1])
    entries = [summary.split() for summary, _, name in items if name not in own_files]
    sizes = [entry[3] for entry in entries if entry[1] == b"blob"]
    return {entry[2].decode() for entry in entries}, sum(map(int, sizes)) if all(map(bytes.isdigit, sizes)) else None


def give_up_borrowed(git: ShadowGit) -> None:
    """Its checkpoint goes too, since that would restore wrong bytes or none."""
    if terms := _terms(git):
        (git.folder / "trees" / Path(terms[0]).name).unlink(missing_ok=True)
    for name in ("index", _BORROWED):
        (git.folder / name).unlink(missing_ok=True)
