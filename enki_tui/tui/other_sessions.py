"""What the app does about the other sessions of the machine: it goes to them, starts them, and reports on them."""

import asyncio
import os
import sys
from typing import Any

from enki_tui.attach.process import AS_SESSION
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.controller import Controller
from enki_tui.sessions.running import COMMANDS_LEFT, WAITING, WORKING, Running, session_named
from enki_tui.tui.viewers import Viewers


class OtherSessions:
    """Each session is a process of its own, so switching is the viewer's work. This one goes on meanwhile."""

    def __init__(self, controller: Controller, viewers: Viewers | None) -> None:
        self._controller = controller
        self._viewers = viewers
        self._states: dict[str, str] = {}

    async def listed(self) -> list[Running]:
        return await asyncio.to_thread(self._controller.presence.others)

    async def named(self, name: str) -> Running:
        if found := session_named(await self.listed(), name):
            return found
        raise ConfigError(f"No other session {name} is running. /sessions lists them.")

    def detachable(self) -> Viewers:
        if not (self._viewers and self._viewers.can_detach):
            raise ConfigError("This app is tied to its terminal, so it cannot detach or show another session.")
        return self._viewers

    def switch_to(self, other: Running) -> None:
        if not other.is_live or other.state == COMMANDS_LEFT:  # This session's flags may not suit that one's folder.
            arguments = [f"--resume={other.session_id}", *([f"--config={other.config}"] if other.config else [])]
            self.detachable().tell(
                "start", arguments=arguments, changes=other.flags_to_restore(), folder=other.workspace
            )
        elif other.token:
            self.detachable().tell("switch", socket=str(other.socket), token=other.token)
        else:
            raise ConfigError(f"That session runs in {other.front_end} mode, which cannot be shown here.")

    def start(self, prompt: str) -> None:
        """With this one's flags."""
        options = self._controller.config.options
        changes: dict[str, Any] = dict.fromkeys(("resume", "attach", "until", "goal"))
        changes |= dict.fromkeys(("continue_newest", "browse", "detached", "web"), False)
        changes |= {"prompt": prompt, "images": [], "cwd": str(self._controller.session.workspace), "worktree": None}
        if worktree := self._controller.session.worktree:
            changes |= {"cwd": str(worktree.origin), "worktree": ""}
        arguments = [argument for argument in sys.argv[1:] if argument != AS_SESSION]
        if options.config:
            arguments.append(f"--config={self._controller.config.app_paths.config}")
        self.detachable().tell("start", arguments=arguments, changes=changes, folder=os.getcwd())

    async def news(self) -> list[str]:
        """Of the sessions that nobody watches, those that have stopped working since the last call."""
        before = self._states
        others = await self.listed()
        self._states = {each.session_id: each.standing for each in others}
        return [
            f"{each.title or each.session_id} {'needs you' if each.standing == WAITING else 'has ended its turn'}: "
            f"{each.last_line}"
            for each in others
            if before.get(each.session_id) == WORKING and each.standing != WORKING and not each.is_watched
        ]
