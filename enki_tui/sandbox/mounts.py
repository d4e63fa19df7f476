"""Turns the path policy into the mounts of one command."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from enki_tui.sandbox.bubblewrap import Mount
from enki_tui.sandbox.policy import SETTINGS_PATHS, PathPolicy, deepest, real, within
from enki_tui.sandbox.repositories import sensitive_parts
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.toolchains import hidden


def scratch_mounts(policy: PathPolicy, scratch: Scratch) -> list[Mount]:
    mounts = [Mount("write", Path("/tmp"), scratch.tmp), Mount("write", Path("/var/tmp"), scratch.tmp)]
    if policy.home != Path("/"):
        mounts.append(Mount("write", policy.home, scratch.home))
    return [mount for mount in mounts if not deepest(policy.grants, mount.target)]


def granted_mounts(policy: PathPolicy, *, read_only: bool) -> list[Mount]:
    return [
        Mount("write" if writable and not read_only else "read", path)
        for path, writable in policy.grants.items()
        if policy.access(path) != "private" and real(path) == path
    ]


def skill_mounts(policy: PathPolicy, *, git_writable: bool) -> Iterator[Mount]:
    """Mount skills' folders read-only. With approval for git, a project's are writable, for checkouts."""
    for folder in policy.lent:
        is_open = policy.access(folder) == "write" and (git_writable or folder in policy.grants)
        if real(folder) == folder and not is_open:
            yield Mount("read", folder)


def protected_mounts(policy: PathPolicy, git_entries: Collection[Path], *, git_writable: bool) -> Iterator[Mount]:
    """Mount `.git` and a project's settings read-only.

    With approval for git, only the hooks and settings in `.git` stay read-only.
    """
    roots = [root for root, writable in policy.grants.items() if writable]
    present = (root / name for root in roots for name in SETTINGS_PATHS if os.path.exists(f"{root}/{name}"))
    read_only = [path for path in present if policy.access(path) == "write" and real(path) == path]
    read_only += (path for path in policy.protected_link_targets() if policy.access(path) == "write")
    for entry in git_entries:
        if git_writable and entry.is_dir() and not entry.is_symlink():
            yield Mount("write", entry)
            read_only += sensitive_parts(entry)
        else:
            read_only.append(entry)
    yield from (Mount("read", path) for path in read_only if os.path.exists(path) and not path.is_symlink())


def hiding_mounts(policy: PathPolicy, visible: Sequence[Mount]) -> Iterator[Mount]:
    """Cover the home folder's dotfiles, and our own keys and sessions, wherever another mount would show them."""
    covered: list[Path] = []
    if deepest(policy.grants, policy.home):
        covered = [path for path in policy.home.glob(".*") if path not in policy.grants and not path.is_symlink()]
        covered += (
            path
            for path in policy.linked_dotfiles
            if policy.access(path) == "dotfile" and path.exists() and deepest(policy.grants, path)
        )
        covered = [path for path in covered if not deepest(covered, path.parent)]
        yield from map(hidden, covered)
    for private in sorted(filter(os.path.exists, policy.private), key=lambda path: path.parts):
        for mount in visible:
            source = mount.source or mount.target
            if mount.kind in ("read", "write") and within(private, source):
                shown_at = mount.target / private.relative_to(source)
                cover = deepest(covered, shown_at)
                if cover is None or within(mount.target, cover):
                    covered.append(shown_at)
                    yield Mount(hidden(private).kind, shown_at)


@lru_cache(maxsize=16)
def pinning_mounts(*mounts: Mount) -> tuple[Mount, ...]:
    """Make mount points of the folders above each protected path, since renaming one would move it out of its mount."""
    return tuple(_pins(mounts))


def _pins(mounts: Sequence[Mount]) -> Iterator[Mount]:
    by_target = {mount.target: mount for mount in mounts}
    for mount in mounts:
        if mount.kind != "write" and mount.target.name != ".git":
            between: list[Mount] = []
            for parent in mount.target.parents:
                if holder := by_target.get(parent):
                    if holder.kind == "write" and holder.source is None:
                        yield from between
                    break
                between.append(Mount("write", parent))
