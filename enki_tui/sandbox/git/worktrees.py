"""Protects the git worktrees that a command cannot reach. Git would think them deleted, and unregister them."""

import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.git.repositories import common_folder, sensitive_parts, worktree_pointer
from enki_tui.sandbox.mounts import holder_of
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.scratch import Scratch

_STAND_INS = Path("/dev/outside-the-sandbox")  # Whatever is granted, /dev is the sandbox's own.
_LEFT_WRITABLE = ("HEAD", "logs", "reftable")  # `git branch -m` replaces HEAD, and `git gc` rewrites the others.


def worktree_mounts(
    policy: PathPolicy, git_entries: Collection[Path], mounted: Sequence[Mount], scratch: Scratch
) -> Iterator[Mount]:
    """Show each unreachable worktree at a stand-in path. Git still reads its HEAD and index, and keeps their objects.

    `prune` and `gc` spare it because the stand-in exists. `remove` and `move` refuse it, even when forced, because the
    stand-in's `.git` is a folder. A `locked` file would not do: mounting one would leave it behind on the host.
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
        stand_in = _STAND_INS / real(pointer).relative_to("/")
        yield Mount("hide folder", stand_in)
        for path in sorted(admin.glob("*")):
            if path.name not in (*_LEFT_WRITABLE, "gitdir") and path.suffix != ".lock" and not path.is_symlink():
                yield Mount("read", path)
        yield Mount("read", admin / "gitdir", scratch.file_with(os.fsencode(stand_in) + b"\n"))


def _writable_admin_folders(policy: PathPolicy, git_entries: Collection[Path], mounted: Sequence[Mount]) -> list[Path]:
    """The folders in `worktrees` of each repository and its submodules, where the command could change them."""

    def is_writable(path: Path) -> bool:
        mount = holder_of(path, mounted)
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
