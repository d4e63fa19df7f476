"""Turns the path policy into the mounts of one command."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.git.repositories import sensitive_parts, worktree_pointer
from enki_tui.sandbox.policy import SETTINGS_PATHS, PathPolicy, deepest, real, within
from enki_tui.sandbox.scratch import Scratch
from enki_tui.sandbox.toolchains import hidden

# Hidden dot folders that must be writable for tools to work. A write to any other fails, since it would not last.
_TOOLS_WRITE_IN = (".cache", ".local", ".npm", ".cargo", ".gradle", ".m2", ".yarn")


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


def protected_mounts(
    policy: PathPolicy, git_entries: Collection[Path], writable: Collection[Path], unguarded: Collection[Path]
) -> Iterator[Mount]:
    """Mount `.git` and a project's settings read-only.

    Of the git entries that are to be `writable`, only the hooks and settings stay read-only. Those of a worktree that
    is `unguarded` or gone are left to the tripwire, so that git can remove it.
    """

    def is_removable(folder: Path) -> bool:
        pointer = worktree_pointer(folder) if folder.parent.name == "worktrees" else None
        return pointer is not None and (pointer in unguarded or not os.path.lexists(pointer))

    roots = [root for root, writable in policy.grants.items() if writable]
    present = (root / name for root in roots for name in SETTINGS_PATHS if os.path.exists(f"{root}/{name}"))
    read_only = [path for path in present if policy.access(path) == "write" and real(path) == path]
    targets = (path for path in policy.protected_link_targets() if path not in git_entries)
    read_only += (path for path in targets if policy.access(path) == "write")
    for entry in git_entries:
        if entry in writable and entry.is_dir() and not entry.is_symlink():
            yield Mount("write", entry)
            read_only += (part for part in sensitive_parts(entry) if not is_removable(part.parent))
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
        for path in covered:
            yield Mount("temporary", path) if path.name in _TOOLS_WRITE_IN and path.is_dir() else hidden(path)
    yield from covering_mounts(policy.private, visible, covered)


def covering_mounts(paths: Iterable[Path], visible: Sequence[Mount], covered: Sequence[Path] = ()) -> Iterator[Mount]:
    """Hide these paths wherever a mount shows them, unless that is in a folder that is `covered` already."""
    covered = list(covered)
    for path in sorted(filter(os.path.exists, paths), key=lambda path: path.parts):
        for mount in visible:
            for place in shown_at(path, [mount]):
                cover = deepest(covered, place)
                if cover is None or within(mount.target, cover):
                    covered.append(place)
                    yield Mount(hidden(path).kind, place)


def shown_at(path: Path, mounts: Sequence[Mount]) -> set[Path]:
    """Where in the sandbox this path of the host appears."""
    showing = (
        mount for mount in mounts if mount.kind in ("read", "write") and within(path, mount.source or mount.target)
    )
    return {mount.target / path.relative_to(mount.source or mount.target) for mount in showing}


def holder_of(path: Path, mounts: Sequence[Mount]) -> Mount | None:
    """The mount that decides about this path in the sandbox."""
    by_target = {mount.target: mount for mount in mounts}
    return by_target.get(deepest(by_target, path) or path)


def with_links(mounts: list[Mount], links: dict[Path, Path], scratch: Scratch) -> list[Mount]:
    """Add the host's symlinks that no mount shows. bubblewrap cannot mount through one, so those mounts are moved."""
    for link, destination in links.items():
        holder = holder_of(link, mounts)
        is_in_scratch = holder and holder.source in (scratch.tmp, scratch.home) and holder.target != link
        if holder and not is_in_scratch:
            continue
        moved = [mount for mount in mounts if within(mount.target, link)]
        mounts = [mount for mount in mounts if mount not in moved]
        mounts += (
            Mount(each.kind, destination / each.target.relative_to(link), each.source or each.target) for each in moved
        )
        if holder and holder.source:
            scratch.link(holder.source, link.relative_to(holder.target), destination)
        else:
            mounts.append(Mount("link", link, destination))
    return mounts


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
