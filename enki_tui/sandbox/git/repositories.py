"""Finds the git repositories that a command can see, and the parts of them that the host would run."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from enki_tui.sandbox.policy import PathPolicy, real, within
from enki_tui.sandbox.small_files import read_small

_NESTED_DEPTH = 2
_MAX_ENTRIES_SEEN = 2_000
_NEVER_HOLD_PROJECTS = {"node_modules", "__pycache__", "target", "venv"}
_SETTINGS = ("config", "config.worktree", "commondir")


def git_entries(root: Path) -> list[Path]:
    """Each `.git` (folder, file or link) in `root`, in the folders near its top, and in its submodules."""
    folders = [str(root)]
    level = [str(root)]
    budget = _MAX_ENTRIES_SEEN
    for _ in range(_NESTED_DEPTH):
        found = []
        for folder in level:
            entries = _listing(folder, budget)
            budget -= len(entries)
            found += [
                entry.path
                for entry in entries
                if entry.is_dir(follow_symlinks=False)
                and not entry.name.startswith(".")
                and entry.name not in _NEVER_HOLD_PROJECTS
            ]
        folders += found
        level = found
    submodules = re.findall(r"^\s*path\s*=\s*([^\0\n]+?)\s*$", read_small(root / ".gitmodules"), re.MULTILINE)
    folders += (str(path) for name in submodules[:200] if within(path := real(root / name), root))
    return [Path(folder, ".git") for folder in dict.fromkeys(folders) if os.path.lexists(f"{folder}/.git")]


def _listing(folder: str | Path, most: int) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(islice(entries, most))
    except OSError:
        return []


def sensitive_parts(git_folder: Path) -> Iterator[Path]:
    """Hooks and settings, present or not, of a git folder and of the worktrees and submodules kept in it."""
    yield from (git_folder / name for name in ("hooks", *_SETTINGS))
    for name in ("worktrees", "modules"):
        yield from _inner_parts(git_folder / name, depth=6)


def _inner_parts(folder: Path, depth: int) -> Iterator[Path]:
    for entry in _listing(folder, _MAX_ENTRIES_SEEN):
        if os.path.lexists(f"{entry.path}/HEAD") and entry.is_dir(follow_symlinks=False):
            yield from sensitive_parts(Path(entry))
        elif entry.is_dir(follow_symlinks=False) and depth:
            yield from _inner_parts(Path(entry), depth - 1)  # A submodule's name may hold slashes.


class Repository:
    """The repository that the workspace belongs to, as it was found before any command ran."""

    def __init__(self, policy: PathPolicy) -> None:
        self.top: Path | None = None
        self.outer: list[Path] = []  # What git needs besides the workspace's own `.git`.
        self.folder: Path | None = None  # The git folder that holds its settings and hooks.
        for folder in (policy.workspace, *policy.workspace.parents):
            # A repository of dotfiles is not the project's.
            if folder != policy.workspace and within(policy.home, folder):
                return
            if os.path.lexists(entry := folder / ".git"):
                self.top = folder
                linked = [path for path in _linked_git_folders(entry) if policy.access(path) != "private"]
                self.folder = next(iter(linked), entry if entry.is_dir() and not entry.is_symlink() else None)
                self.outer = [
                    path for path in (entry, *linked) if path != policy.workspace / ".git" and path == real(path)
                ]
                return


def pointed_to(git_file: Path) -> Path | None:
    pointer = re.fullmatch(r"gitdir: ([^\0\n]+?)\s*", read_small(git_file))
    return real(git_file.parent / pointer[1]) if pointer else None


def is_worktree(entry: Path) -> bool:
    folder = pointed_to(entry)
    return folder is not None and folder.parent.name == "worktrees"


def common_folder(entry: Path) -> Path:
    """The git folder that all worktrees of this `.git` share."""
    folder = pointed_to(entry) or real(entry)
    return folder.parent.parent if folder.parent.name == "worktrees" else folder


def worktree_pointer(admin: Path) -> Path | None:
    """The `.git` file of the worktree that this folder in `worktrees` stands for, as it is registered."""
    text = read_small(admin / "gitdir").removesuffix("\n")
    return Path(os.path.normpath(admin / text)) if text and "\0" not in text else None


def _linked_git_folders(entry: Path) -> list[Path]:
    """Where a `.git` file or link leads.

    It may have come in an archive, so not if that is another checkout's folder.
    """
    folder = pointed_to(entry) or (real(entry) if entry.is_symlink() else None)
    if folder is None or not (folder / "HEAD").is_file():
        return []
    back = worktree_pointer(folder)
    if back and real(back) == entry and folder.parent.name == "worktrees":
        return [folder.parent.parent]
    worktree = re.search(r"^\s*worktree\s*=\s*([^\0\n]+?)\s*$", read_small(folder / "config"), re.MULTILINE)
    if worktree:
        return [folder] if real(folder / worktree[1]) == entry.parent else []
    is_bare = re.search(r"^\s*bare\s*=\s*true", read_small(folder / "config"), re.MULTILINE)
    return [folder] if (folder / "objects").is_dir() and folder.name != ".git" and not is_bare else []


def branch_of(top: Path) -> str:
    """Empty if none is checked out. Git is not run."""
    found = re.match(r"ref: refs/heads/(.{1,100})", read_small((pointed_to(top / ".git") or top / ".git") / "HEAD"))
    return found[1] if found else ""
