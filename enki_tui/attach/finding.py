"""Finds the running session that a command means."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Any

from enki_tui.attach.viewer import Viewer
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.errors import ConfigError, EnkiballError
from enki_tui.sessions.running import COMMANDS_LEFT, WAITING, Running, session_named, sessions_in

ENDING_SECONDS = 10


def to_attach(options: Options, name: str) -> Running | None:
    """With no name, the one that the user most likely means. None if `name` may be a stored session's."""
    listed = [each for each in sessions_in(AppPaths.find().running) if each.state != COMMANDS_LEFT]
    if name:
        return session_named(listed, name)
    workspace = options.workspace()

    def likelihood(each: Running) -> tuple[bool, ...]:
        worktree = SessionWorktree.around(Path(each.workspace))
        in_its_project = replace(each, workspace=str(worktree.origin)) if worktree else each
        is_near = each.shares_files_with(workspace) or in_its_project.shares_files_with(workspace)
        return is_near, each.is_live, not each.is_watched, each.state == WAITING

    if found := max((each for each in listed if each.token), key=likelihood, default=None):
        return found
    raise ConfigError("No session of the app is running. --resume opens a saved one.")


def to_resume(options: Options) -> Running | None:
    """The live session of the app that --resume ID or --continue would open."""
    app_paths = AppPaths.find(options.config)
    live = {each.session_id: each for each in sessions_in(app_paths.running) if each.is_live and each.token}
    if options.resume is not None or not (live and options.continue_newest):
        return live.get(options.resume or "")
    from enki_tui.sessions.repository import SessionRepository

    workspaces = [options.workspace()]
    if options.worktree is not None:
        workspaces = [each.workspace for each in SessionWorktree.all_of(workspaces[0]) if each.name == options.worktree]
    for workspace in workspaces:
        with contextlib.suppress(EnkiballError):
            if newest := SessionRepository(app_paths.sessions, workspace).newest():
                return live.get(newest.id)
    return None


def attach(viewer: Viewer, running: Running, options: Options, prompt: str) -> bool:
    """False if it has ended, so that it must be resumed."""
    if not running.is_live:
        return False
    if not running.token:
        raise ConfigError(f"Session {running.session_id} runs in {running.front_end} mode, which cannot be attached.")
    # A --deny or a --mode plan that is dropped in silence would be worse than a refusal.
    if differing := [name for name, value in options.given().items() if running.flags.get(name) != value]:
        raise ConfigError(
            f"Session {running.session_id} is running, and keeps the flags that it began with, so these cannot apply: "
            f"{', '.join(differing)}. Use --attach without them, or end it first with --stop {running.session_id}."
        )
    try:
        viewer.attach(running.socket, running.token, prompt)
    except OSError as error:
        if running.wait_for_its_end(ENDING_SECONDS):
            return False
        where = f"on {running.host}, as process {running.pid}"
        raise ConfigError(f"Session {running.session_id} runs {where}, but cannot be reached: {error}.") from None
    return True


def resuming(ended: Running, options: Options) -> Options:
    """With the flags that it had, and those that are given now."""
    config = Path(ended.config) if ended.config else None
    given = options.given()
    restored: dict[str, Any] = {}
    for name, value in ended.flags_to_restore().items():
        if isinstance(value, list | tuple):
            restored[name] = list(dict.fromkeys((*value, *getattr(options, name))))
        elif name not in given:
            restored[name] = value
    return replace(
        replace(options, **restored),
        worktree=None,
        resume=ended.session_id,
        continue_newest=False,
        cwd=Path(ended.workspace),
        config=options.config or config,
    )
