"""Checks after a command what its mounts could not prevent."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from enki_tui.sandbox import mounts
from enki_tui.sandbox.backends.box import identity_of
from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.git.history import History
from enki_tui.sandbox.git.repositories import Repository, git_entries, pointed_to
from enki_tui.sandbox.git.repository_settings import is_settings_file
from enki_tui.sandbox.layout import Layout
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.sandbox.protected_files import ProtectedFiles
from enki_tui.sandbox.report import Report, listed
from enki_tui.sandbox.tripwire import Tripwire

CLOCK_TICK_NS = 20_000_000  # File times come from a coarse clock.
WATCH_SECONDS = 1


@dataclass(eq=False)
class _Running:
    """A command, and what has run at the same time."""

    has_git: bool
    is_alone: bool
    beside_git: bool = False


class Guards:
    """What a session knows of its repositories, and the checks around each command that may write."""

    def __init__(self) -> None:
        self._since_ns = time.time_ns() - CLOCK_TICK_NS
        self._made_by_commands: set[Path] = set()  # Repositories and worktrees, which the model may delete again.
        self._histories: dict[Path, History] = {}
        self._running: list[_Running] = []

    def users_own(self, repositories: Collection[Path]) -> list[Path]:
        return sorted(set(repositories) - self._made_by_commands)

    @contextlib.asynccontextmanager
    async def around(
        self,
        layout: Layout,
        repository: Repository,
        repositories: set[Path],
        report: Report,
        *,
        in_background: Callable[[], bool],
    ) -> AsyncIterator[None]:
        """The checks also run after an interrupt, and for a background command every second."""
        access = layout.access
        policy = access.policy
        tripwire = Tripwire(policy, layout.mounts, repositories, self._since_ns)
        protected = read_only_within_writable(layout.mounts)
        # The file tools may edit a project's skills, so putting those back would undo the model's own work.
        protected = [path for path in protected if policy.is_protected(path) or path not in policy.lent]
        # If the user replaces a file while the command runs, the kernel takes the mount off it.
        files = ProtectedFiles(protected if access.is_weaker else filter(is_settings_file, protected), policy)
        backups = []
        if access.is_weaker:
            for folder in self.users_own(repositories):
                if Mount("write", folder) in layout.mounts:
                    history = self._histories.setdefault(folder, History(folder, layout.scratch.backups, policy))
                    backups.append((history, await asyncio.to_thread(history.back_up)))

        unwatched = [] if access.is_weaker else [path for path in protected if not is_settings_file(path)]
        inodes = {path: inode_of(path) for path in unwatched if policy.is_protected(path)}
        running = _Running(access.git, is_alone=not in_background())
        for other in self._running:
            running.is_alone = other.is_alone = False
            running.beside_git |= other.has_git
            other.beside_git |= running.has_git

        def check() -> set[Path]:
            files.restore(report)
            now = visible_git_entries(policy, repository)
            if blocked := tripwire.block_new_files(now):
                report.undone(
                    f"Renamed to *.blocked: {listed(map(policy.label, blocked))}. It appeared during a command, and "
                    "the host could run or obey it. The user can rename it back if it is theirs."
                )
            return now

        async def watch() -> None:
            while True:
                await asyncio.sleep(WATCH_SECONDS)
                if not in_background():  # The user may yet send it there.
                    continue
                running.is_alone = False
                check()
                if replaced := [path for path, inode in inodes.items() if inode_of(path) not in (inode, None)]:
                    report.warn(
                        "Replaced since this background command began, so that it can now write there: "
                        f"{listed(map(policy.label, replaced))}. Restart the command to protect that again."
                    )

        watching = asyncio.create_task(watch())
        self._running.append(running)
        try:
            yield
        finally:
            self._running.remove(running)
            watching.cancel()
            for history, before in backups:
                history.check(before, report, may_change=access.git or running.beside_git, ran_alone=running.is_alone)
            self._note_new_repositories(check(), repositories, policy)

    def _note_new_repositories(self, now: set[Path], earlier: set[Path], policy: PathPolicy) -> None:
        for entry in now - earlier - {policy.workspace / ".git"}:
            with contextlib.suppress(OSError):
                admin = pointed_to(entry)
                made_with_it = admin / "commondir" if admin else entry / "config"
                if earlier <= now and made_with_it.stat().st_ctime_ns >= self._since_ns:
                    self._made_by_commands.add(entry)  # Otherwise it is the user's own, moved or newly in view.


def inode_of(path: Path) -> object:
    identity = identity_of(path)
    return identity[:2] if identity else None


def visible_git_entries(policy: PathPolicy, repository: Repository) -> set[Path]:
    entries = {entry for root, writable in policy.grants.items() if writable for entry in git_entries(root)}
    return {entry for entry in entries if policy.access(entry) == "write"} | set(repository.outer)


def read_only_within_writable(mounted: list[Mount]) -> list[Path]:
    """The host's files that only a mount of their own keeps from being written."""
    writable = [mount for mount in mounted if mount.kind == "write" and mount.source is None]
    own = (mount.target for mount in mounted if mount.kind == "read" and mount.source is None)
    return [path for path in dict.fromkeys(own) if mounts.shown_at(path, writable)]
