"""Keeps what a subagent left in its worktree, a folder for each run. It stays until the session is deleted."""

import os
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from enki_tui.core.text import head, plain
from enki_tui.sandbox.policy import real
from enki_tui.sessions.storage import link_or_copy, make_private_folder
from enki_tui.tools.worktrees.furnishing import CACHES

PATCH = "changes.patch"
COMMITS = "commits.patch"
FILES = "files"
NAMES = "changed-names"
TREES = "git-objects"  # What it started from and what it ended with, for a merge.
_MOST_NAMED = 20
_HISTORY_BYTES = 1_000
_ENVIRONMENTS = (".venv", ".tox")  # They hold the worktree's path, so they would work nowhere else.


@dataclass(frozen=True)
class Results:
    """The saved results of one task's runs."""

    folder: Path  # Shared by all tasks of the session.
    task_id: str

    def latest(self) -> Path | None:
        number = self._last_run()
        return self._of_run(number) if number else None

    def add(self, staged: Path) -> Path:
        make_private_folder(self.folder)
        target = self._of_run(self._last_run() + 1)
        shutil.move(staged, target)
        return target

    def _of_run(self, number: int) -> Path:
        return self.folder / f"{self.task_id}-run{number}"

    def _last_run(self) -> int:
        numbers = (path.name.rpartition("-run")[2] for path in self.folder.glob(f"{self.task_id}-run*"))
        return max((int(number) for number in numbers if number.isdecimal()), default=0)


def copy_unless_cache(tree: Path, names: Iterable[str], target: Path) -> tuple[list[str], list[str]]:
    """Returns the names that were copied and those that were dropped. A folder's name ends with a slash.

    The names come from the sandbox, so no link is followed. Does blocking I/O.
    """
    target.mkdir()
    copied: list[str] = []
    dropped: list[str] = []
    handled: set[PurePath] = set()
    for name in sorted(set(map(PurePath, names))):
        path = tree / name
        is_inside = tree in path.parents and ".." not in name.parts and real(path.parent) == path.parent
        if not is_inside or not handled.isdisjoint(name.parents):
            continue
        handled.add(name)
        label = f"{name}/" if _is_folder(path) else str(name)
        if CACHES.isdisjoint(name.parts) and _holds_work(path):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            if _is_folder(path):
                shutil.copytree(path, target / name, symlinks=True, copy_function=link_or_copy)
            else:
                link_or_copy(path, target / name)
            copied.append(label)
        elif _holds_a_file(path):
            dropped.append(label)
    return copied, dropped


def _holds_work(path: Path) -> bool:
    if not _is_folder(path):
        return os.path.lexists(path)
    return path.name not in (*CACHES, *_ENVIRONMENTS) and any(map(_holds_work, path.iterdir()))


def has_changed_since(path: Path, moment_ns: int) -> bool:
    if not _is_folder(path):
        return os.path.lexists(path) and path.lstat().st_ctime_ns > moment_ns
    return path.name not in CACHES and any(has_changed_since(inner, moment_ns) for inner in path.iterdir())


def _holds_a_file(path: Path) -> bool:
    return any(map(_holds_a_file, path.iterdir())) if _is_folder(path) else os.path.lexists(path)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def empty_report(dropped: Sequence[str]) -> str:
    if dropped:
        return f"[It left no work in its worktree.]\n{_dropped_line(dropped)}"
    return "[It changed no file of its worktree.]"


def _dropped_line(dropped: Sequence[str]) -> str:
    # Sort environments before caches, so that they are always named and never just counted.
    names = sorted(dropped, key=lambda name: not CACHES.isdisjoint(PurePath(name).parts))
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return plain(f"[Deleted, as they held only caches or Python environments: {', '.join(names[:_MOST_NAMED])}{more}]")


def report(task_id: str, saved: Path, diff: str, history: str, files: Sequence[str], dropped: Sequence[str]) -> str:
    """The report for the parent. What the patch lacks comes last, because a long report is cut in the middle."""
    lines = ["[The workspace is unchanged.]"]
    if diff.strip():
        how = f'task(action="merge", id="{task_id}") merges its changes, also after others\''
        lines = [f"[The workspace is unchanged. {how}. They are saved as {saved / PATCH}, and are:]", diff.rstrip("\n")]
    if history:
        lines.append("[It made these. A stash is in the repository's list, where git stash apply HASH finds it.")
        if (saved / COMMITS).exists():
            lines[-1] += f" The commits are saved in {saved / COMMITS}, in the form that git am takes."
        lines[-1] += "]"
        lines.append(head(history, _HISTORY_BYTES).rstrip("\n"))
    if dropped:
        lines.append(_dropped_line(dropped))
    if files:
        lines.append("[No patch holds its ignored files or repositories. They are kept for you to read or copy:]")
        lines += (plain(f"{saved / FILES}/{name}") for name in files[:_MOST_NAMED])
        if len(files) > _MOST_NAMED:
            lines.append(f"… and {len(files) - _MOST_NAMED:,} more in {saved / FILES}")
    return "\n".join(lines)
