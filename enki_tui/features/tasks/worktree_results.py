"""Keeps what a subagent left in its worktree, a folder for each run. Nothing here is ever pruned or overwritten."""

import os
import shlex
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath

from enki_tui.core.text import head, plain
from enki_tui.sandbox.policy import real
from enki_tui.sessions.storage import link_or_copy, make_private_folder
from enki_tui.tools.walk import HEAVY_FOLDERS

PATCH, COMMITS, FILES = "changes.patch", "commits.patch", "files"
_MOST_NAMED = 20
_HISTORY_BYTES = 1_000
_CACHES = HEAVY_FOLDERS - {".git", ".hg", ".svn"}


@dataclass(frozen=True)
class Results:
    folder: Path  # The session's.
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


def copy_unless_cache(tree: Path, names: Iterable[str], target: Path) -> list[str]:
    """Gives the names that were copied; a folder's ends with a slash. Blocking.

    The names come from the sandbox, so no link is followed.
    """
    target.mkdir()
    copied: dict[PurePath, str] = {}
    for name in sorted(set(map(PurePath, names))):
        path = tree / name
        is_inside = tree in path.parents and ".." not in name.parts and real(path.parent) == path.parent
        if not is_inside or any(parent in copied for parent in name.parents):
            continue
        if _CACHES.isdisjoint(name.parts) and _holds_work(path):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            if _is_folder(path):
                shutil.copytree(path, target / name, symlinks=True, copy_function=link_or_copy)
                copied[name] = f"{name}/"
            else:
                link_or_copy(path, target / name)
                copied[name] = str(name)
    return list(copied.values())


def _holds_work(path: Path) -> bool:
    if path.name in _CACHES or path.suffix == ".pyc":
        return False
    return any(map(_holds_work, path.iterdir())) if _is_folder(path) else os.path.lexists(path)


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def report(saved: Path, diff: str, history: str, files: Sequence[str]) -> str:
    """For the parent. What the patch lacks comes last, as a long report loses its middle."""
    lines = ["[The workspace is unchanged.]"]
    if diff.strip():
        command = f"git apply {shlex.quote(str(saved / PATCH))}"
        lines = [f"[The workspace is unchanged. `{command}` takes over its changes, which are:]", diff.rstrip("\n")]
    if history:
        lines.append("[It made these. A stash is in the repository's list, where git stash apply HASH finds it.")
        if (saved / COMMITS).exists():
            lines[-1] += f" The commits are saved in {saved / COMMITS}, in the form that git am takes."
        lines[-1] += "]"
        lines.append(head(history, _HISTORY_BYTES).rstrip("\n"))
    if files:
        lines.append("[No patch holds its ignored files or repositories. They are kept for you to read or copy:]")
        lines += (plain(f"{saved / FILES}/{name}") for name in files[:_MOST_NAMED])
        if len(files) > _MOST_NAMED:
            lines.append(f"… and {len(files) - _MOST_NAMED:,} more in {saved / FILES}")
    return "\n".join(lines)
