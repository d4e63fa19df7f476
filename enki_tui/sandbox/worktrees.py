"""Protects the git worktrees that a command cannot reach. Git would take them for deleted, and unregister them."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from enki_tui.sandbox.bubblewrap import Mount
from enki_tui.sandbox.policy import PathPolicy, deepest, real
from enki_tui.sandbox.repositories import common_folder, sensitive_parts, worktree_pointer
from enki_tui.sandbox.scratch import Scratch

_LOCK_REASON = "It is outside the sandbox, and in use. Leave it as it is.\n"
_REWRITTEN_BY_GC = ("logs", "reftable")


def worktree_mounts(
    policy: PathPolicy, git_entries: Collection[Path], mounted: Sequence[Mount], scratch: Scratch
) -> Iterator[Mount]:
    """Show each as locked, with its files read-only. Git still reads its HEAD and index, and so keeps their objects.

    Its folder in `.git/worktrees` cannot simply be read-only, as `git gc` takes locks there.
    """
    for admin in _writable_admin_folders(policy, git_entries, mounted):
        pointer = worktree_pointer(admin)
        if pointer is None or _is_missing(pointer):
            continue  # Git on the host would prune it too, or a command made it in the sandbox's own /tmp.
        is_in_reach = real(pointer) in git_entries or policy.access(real(pointer)) == "write"
        if is_in_reach and pointer == real(pointer):
            continue
        if real(pointer) in git_entries and policy.access(pointer) == "outside":
            yield Mount("read", pointer, real(pointer))  # It is registered by way of a link that the sandbox lacks.
            continue
        lock = scratch.folder / "worktree-lock"
        if not lock.exists():
            lock.write_text(_LOCK_REASON)
        yield Mount("hide folder", admin)
        # With a read-only file first and last, `git worktree remove` gives up before it gets to the reflog.
        for path in sorted(admin.glob("*")):
            if path.name != "locked" and not path.is_symlink():
                yield Mount("write" if path.name in _REWRITTEN_BY_GC else "read", path)
        yield Mount("read", admin / "locked", lock)


def _writable_admin_folders(policy: PathPolicy, git_entries: Collection[Path], mounted: Sequence[Mount]) -> list[Path]:
    """The folders in `worktrees` of each repository and its submodules, where the command could change them."""
    by_target = {mount.target: mount for mount in mounted}

    def is_writable(path: Path) -> bool:
        mount = by_target.get(deepest(by_target, path) or path)
        return mount is not None and mount.kind == "write" and mount.source is None

    repositories = set(map(common_folder, git_entries))
    if os.path.lexists(policy.workspace / "HEAD"):  # It is a bare repository itself.
        repositories.add(policy.workspace)
    folders = {part.parent for folder in filter(is_writable, repositories) for part in sensitive_parts(folder)}
    return sorted(
        path for path in folders if path.parent.name == "worktrees" and path == real(path) and is_writable(path)
    )


def _is_missing(path: Path) -> bool:
    try:
        path.lstat()
    except OSError as error:
        return not isinstance(error, PermissionError)
    return False
