"""A run's options and settings, and what a front end may have to ask before a session can start."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from enki_tui.agent.setup import Setup
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.endpoints import Endpoint
from enki_tui.config.options import Options
from enki_tui.config.project import Project
from enki_tui.config.settings import Settings, State
from enki_tui.core.views import Offer
from enki_tui.sessions.repository import SessionRepository


class Configuration:
    """Front ends leave `setup` alone. It is for the use cases in this package."""

    def __init__(self, options: Options) -> None:
        """Reads the settings from disk, after making the worktree if one is asked for."""
        warnings: list[str] = []
        if options.worktree is not None or (options.resume and not options.in_library):
            from enki_tui.agent.entering_worktree import in_its_worktree

            options, warnings = in_its_worktree(options)
        self.setup = Setup.load(options)
        self.setup.warn(*warnings)

    @property
    def options(self) -> Options:
        return self.setup.options

    @property
    def settings(self) -> Settings:
        return self.setup.settings

    @property
    def state(self) -> State:
        return self.setup.state

    @property
    def app_paths(self) -> AppPaths:
        return self.setup.app_paths

    @property
    def project(self) -> Project:
        return self.setup.project

    @property
    def plugin_themes(self) -> list[Path]:
        return [path for plugin in self.setup.plugins for path in plugin.themes]

    def remember(self, **choices: Any) -> None:
        self.setup.remember(**choices)

    def warn(self, *texts: str) -> None:
        """Tell the session's subscribers, once for each text."""
        self.setup.warn(*texts)

    @property
    def held_warnings(self) -> list[str]:
        return self.setup.events.held_warnings

    def scrub(self, text: str) -> str:
        """Without the user's keys, and what looks like one."""
        return self.setup.scrub(text)

    def take_warnings(self) -> list[str]:
        """Those that no subscriber has had."""
        return self.setup.events.take_held_warnings()

    def endpoint(self) -> Endpoint:
        """The model that a session would start with. Raises NoUsableModel."""
        return self.setup.endpoint()

    def check_permissions(self) -> None:
        """Raises what a session would about the workspace, the grants and the sandbox's flags."""
        self.setup.permissions()

    def trust_offer(self) -> Offer | None:
        """What to ask if the project's configuration is not trusted yet."""
        if not self.setup.awaits_trust:
            return None
        from enki_tui.runtime.trust import trust_offer

        return trust_offer(self.setup.project_parts)

    def trust(self) -> None:
        """Trust the project's configuration for good, and read the settings again with it."""
        self.setup.trust()
        self.setup = Setup.load(self.options)

    def adoption_offer(self) -> Offer | None:
        """What to ask if --continue finds no session here, and the project may have moved. It reads from disk."""
        options = self.options
        if not (options.continue_newest and options.save_session) or options.resume is not None:
            return None
        sessions = SessionRepository(self.app_paths.sessions, options.workspace())
        if sessions.newest():
            return None
        from enki_tui.agent.adoption import adoption_offer

        return adoption_offer(sessions)

    def start_with(self, session_id: str | None) -> None:
        """Open that session in place of the newest, or with None a new one."""
        self.setup.options = replace(self.options, resume=session_id or None, continue_newest=False)
