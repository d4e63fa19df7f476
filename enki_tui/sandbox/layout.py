"""Decides what one command sees: its mounts, and the variables that go with them."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from enki_tui.sandbox import environment, mounts, toolchains
from enki_tui.sandbox.backends.box import identity_of
from enki_tui.sandbox.backends.interface import Mount
from enki_tui.sandbox.disk_usage import modified_at
from enki_tui.sandbox.git.config_files import Settings, as_file
from enki_tui.sandbox.git.repositories import Repository, common_folder
from enki_tui.sandbox.git.user_settings import UserGit, needed_by_hooks, without_secrets
from enki_tui.sandbox.git.worktrees import worktree_mounts
from enki_tui.sandbox.policy import OWN_FILES, SYSTEM_FOLDERS, PathPolicy, deepest, real, within
from enki_tui.sandbox.scratch import Scratch

# safe.directory is needed because the workspace may belong to a user who is not mapped in the sandbox. A detached `git
# gc` would be killed half way.
_GIT_SETTINGS = [
    ("include.path", "/etc/gitconfig"),
    ("safe.directory", "*"),
    ("gc.autodetach", "false"),
    ("maintenance.autodetach", "false"),
]


@dataclass(frozen=True)
class Access:
    """What one command may do."""

    policy: PathPolicy
    read_only: bool
    git: bool
    network: Literal["none", "proxy", "host"]
    is_weaker: bool  # The back end has no mounts: every path is where the host has it.


@dataclass
class Layout:
    """The parts of the file system and the environment that are gathered for one command."""

    access: Access
    scratch: Scratch
    mounts: list[Mount]
    env: dict[str, str]
    project_folders: list[Path]  # Those that hold the user's own files, as opposed to tools.
    git_settings: Settings = field(default_factory=lambda: list(_GIT_SETTINGS))
    users_git_settings: Settings = field(default_factory=list)

    def show(self, name: str, content: bytes) -> str:
        """Give the command a read-only file. Returns its path there."""
        file = self.scratch.file_with(content)
        target = file if self.access.is_weaker else OWN_FILES / name
        self.mounts.append(Mount("read", target, file))
        return str(target)

    def finish(self) -> None:
        """Add what depends on all the rest."""
        policy = self.access.policy
        self.env["GIT_CONFIG_SYSTEM"] = self.show("gitconfig", as_file(self.git_settings))
        users = as_file(self.users_git_settings)
        if self.access.is_weaker or deepest(policy.grants, policy.home) or policy.home == Path("/"):
            self.env["GIT_CONFIG_GLOBAL"] = self.show("user.gitconfig", users)
        else:  # In its usual place, so that a test suite which sets HOME is rid of it.
            self.mounts.append(Mount("read", policy.home / ".gitconfig", self.scratch.file_with(users)))
        if self.access.is_weaker:
            for mount in self.mounts:  # Toolchains look for themselves in the home folder.
                if (
                    mount.kind == "read"
                    and within(mount.target, policy.home)
                    and not within(mount.target, self.scratch.folder)
                ):
                    self.scratch.link(
                        self.scratch.home, mount.target.relative_to(policy.home), mount.source or mount.target
                    )
        else:
            self.mounts = mounts.with_links(self.mounts, policy.links, self.scratch)
            self.mounts[:0] = mounts.pinning_mounts(*self.mounts)
            self.scratch.remove_mount_point_links(self.mounts)


class Layouts:
    """Makes a session's layouts, and keeps what is slow to find."""

    def __init__(self, policy: PathPolicy, repository: Repository) -> None:
        self._policy = policy
        self._repository = repository
        self._toolchains: list[Path] | None = None
        self._user_git: UserGit | None = None
        self._hooks_need: tuple[object, list[Path]] = (None, [])
        self._included: dict[object, bytes | None] = {}

    def user_git(self) -> UserGit:
        if self._user_git is None or self._user_git.is_outdated():
            self._user_git = UserGit.read(self._policy)
            self._policy.global_hooks = self._user_git.hooks_folder(self._repository.top or self._policy.workspace)
        return self._user_git

    def _needed_by_hooks(self, user: UserGit, git_entries: Collection[Path]) -> list[Path]:
        folders = [common_folder(entry) / "hooks" for entry in git_entries]
        folders += user.hooks_folders(self._repository.top or self._policy.workspace)
        folders += self._policy.configured_by_git("hookspath")
        state = [(folder, modified_at(folder)) for folder in folders]
        if state != self._hooks_need[0]:
            self._hooks_need = state, [path for folder in folders for path in needed_by_hooks(folder)]
        return self._hooks_need[1]

    def _included_by_repository(self, access: Access, scratch: Scratch) -> Iterator[Mount]:
        """Git passes over a missing file without a word, and that may be the one that asks for signing."""
        policy = access.policy
        for path in policy.configured_by_git("path"):
            file = real(path)
            if policy.access(file) in ("outside", "dotfile") and file.is_file() and not deepest(SYSTEM_FOLDERS, file):
                key = file, identity_of(file)
                if key not in self._included:
                    self._included[key] = without_secrets(file, policy)
                content = self._included[key]
                if content is None or not access.is_weaker:
                    source = file if content is None else scratch.file_with(content)
                    yield Mount("read", Path(os.path.normpath(path)), source)

    def new(
        self, access: Access, scratch: Scratch, repositories: Collection[Path], guarded: Collection[Path]
    ) -> Layout:
        """`guarded` are those of the `.git` entries that no command has made."""
        policy = access.policy
        top = self._repository.top
        user = self.user_git()
        needed_by_git = [*user.named_files(), *self._needed_by_hooks(user, guarded)]
        if self._toolchains is None:
            self._toolchains = toolchains.of_user(self._policy)
        project_folders = toolchains.on_search_paths(policy)
        if access.git and top:
            project_folders.append(top)  # Or `git commit -a` would record all that it cannot see as deleted.
        wanted = [*self._toolchains, *toolchains.of_project(policy, top), *needed_by_git, *project_folders]
        extra = toolchains.read_only_mounts(
            policy, wanted + (environment.network_files(policy.home) if access.network != "none" else [])
        )
        if access.git and top and policy.access(top) == "outside":
            extra.append(Mount("read", top))  # It may be too near the root for the others.
        extra += self._included_by_repository(access, scratch)
        granted = [
            *mounts.granted_mounts(policy, read_only=access.read_only),
            *mounts.skill_mounts(policy, git_writable=access.git),
        ]

        mounted = list(toolchains.system_mounts())
        if access.is_weaker:
            mounted += (Mount("write", scratch.tmp), Mount("write", scratch.home))
        else:
            mounted += mounts.scratch_mounts(policy, scratch)
        mounted += [*mounts.hiding_mounts(policy, [*mounted, *extra, *granted]), *extra, *granted]
        cannot_be_closed = access.is_weaker and not access.read_only
        writable = [entry for entry in guarded if access.git or (cannot_be_closed and policy.access(entry) == "write")]
        mounted += mounts.protected_mounts(policy, guarded, writable, set(repositories) - set(guarded))
        if not access.is_weaker:
            mounted += list(worktree_mounts(policy, repositories, mounted, scratch))

        shown = [path for path in map(real, project_folders) if mounts.shown_at(path, extra)]
        layout = Layout(access, scratch, mounted, {}, [*policy.grants, *shown])
        layout.users_git_settings = user.for_commands(layout.show)
        tmp = scratch.tmp if access.is_weaker else Path("/tmp")
        if access.is_weaker:
            layout.env |= {"HOME": str(scratch.home), "TMPDIR": str(tmp)}
        if access.read_only:
            layout.env |= environment.for_read_only_workspace(tmp)
        for entry in (entry for entry in guarded if entry not in writable):
            if os.path.isdir((folder := common_folder(entry)) / "lfs"):
                # Its filter stores each changed file even for `git status`, and would fail on a read-only `.git`.
                elsewhere = layout.show("lfs.gitconfig", as_file([("lfs.storage", f"{tmp}/.lfs")]))
                layout.git_settings += (
                    (f"includeIf.gitdir:{escaped_for_git(folder)}{end}.path", elsewhere) for end in ("", "/")
                )
        return layout


def escaped_for_git(path: Path) -> str:
    """For git's globs."""
    return "".join(f"\\{character}" if character in "*?[\\" else character for character in str(path))
