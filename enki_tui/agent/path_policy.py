"""Builds the path policy that a session starts with."""

import os
from collections.abc import Callable
from pathlib import Path

from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.config.settings import SandboxSettings
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.errors import ConfigError
from enki_tui.sandbox.policy import PathPolicy, real, within
from enki_tui.sessions.repository import SessionRepository
from enki_tui.tools.worktrees.python import virtualenvs_of


def path_policy(
    options: Options,
    sandbox: SandboxSettings,
    app_paths: AppPaths,
    worktree: SessionWorktree | None,
    warn: Callable[[str], None],
) -> PathPolicy:
    """A folder that cannot be granted is an error in a flag, and only a warning in the settings."""
    workspace = options.workspace()
    private = tuple(dict.fromkeys(map(real, app_paths.private)))
    if options.session_dir and within(workspace, root := real(app_paths.sessions)):
        # A program may keep its sessions in the very folder that it works in.
        own = SessionRepository(root, workspace).own_files
        private = (*(path for path in private if path != root), *own)
    if not options.privileged and any(within(workspace, path) for path in private):
        raise ConfigError(f"{workspace} holds Enkiball's keys or sessions, so it cannot be the workspace.")
    policy = PathPolicy(workspace, real(Path.home()), private, unrestricted=options.privileged)
    policy.know_as(Path.home().absolute())
    entered = Path(os.environ.get("PWD", ""), os.path.expanduser(options.cwd or ""))
    for spelling in (os.path.abspath(entered), os.path.abspath(os.path.expanduser(options.cwd or ""))):
        if real(spelling) == workspace:
            policy.know_as(Path(spelling))

    def from_origin(name: str) -> str:
        """A name such as ../library is not beside a worktree."""
        return str(worktree.origin / name) if worktree and name.startswith("..") else name

    for environment in virtualenvs_of(worktree.origin) if worktree else ():
        policy.grant(environment, writable=False)
    for writable, flagged, kept in (
        (False, options.ro_permissions, sandbox.ro_permissions),
        (True, options.dir_permissions, sandbox.dir_permissions),
    ):
        for name in flagged:
            policy.grant_named(from_origin(name), writable=writable)
        for name in kept:
            try:
                policy.grant_named(from_origin(name), writable=writable)
            except ConfigError as error:
                warn(f"{app_paths.config}: {error}")
    return policy
