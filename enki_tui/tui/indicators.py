"""Shows a session's status: in the status line, the activity line and the terminal's title, and with the bell."""

import asyncio
import time
from collections.abc import Iterable
from pathlib import Path

from enki_tui.core.entries import ToolResult
from enki_tui.core.events import Event, Retrying, ToolStarted, activity_after
from enki_tui.runtime.controller import Controller
from enki_tui.tui.keys import label
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.widgets import Status
from enki_tui.tui.widgets.working import is_at_work, start

_OWN_STATUS_SECONDS = 0.3


class Indicators:
    """Draws the controller's status snapshot whenever `refresh` is called."""

    def __init__(self, controller: Controller, chat: ChatScreen) -> None:
        self._controller = controller
        self._chat = chat
        self._cost_usd: float | None = None
        self._waiting_for_user = False
        self._running_commands: set[str] = set()
        self._own_status_for = ("", "")

    def refresh(self) -> None:
        status = self._controller.status()
        chat = self._chat
        chat.activity.busy = status.busy
        chat.activity.queued = status.queued
        chat.activity.tasks = status.live_tasks
        chat.activity.images = status.images
        chat.transcript.show_thinking = self._controller.config.state.show_thinking
        chat.status.status = Status(
            model=status.model,
            mode=status.mode,
            risk=status.risk,
            sandboxed=status.sandboxed,
            network=status.network,
            window=status.window,
            used=status.used,
            usage=status.usage,
            cost_usd=self._cost_usd,
            weaker_sandbox=status.weaker_sandbox,
            goal=f"until {status.goal.until}" if status.goal.until else status.goal.text and f"goal {status.goal.text}",
        )
        title = f"{status.title or Path(status.workspace).name} · Enkiball"
        if self._waiting_for_user:
            title = f"? {title}"
        elif status.busy:
            title = f"● {title}"
        chat.app.title = title
        chat.activity.background_key = label(chat.keys["background"]) if self._running_commands and status.busy else ""
        command = self._controller.config.settings.status_line
        chat.own_status.display = bool(command)
        if command and not is_at_work(chat, "status_line"):
            start(chat, self._follow_with_own_status, "status_line")

    async def _follow_with_own_status(self) -> None:
        """Run the user's command, and again for as long as what it is given has changed meanwhile."""
        from enki_tui.tui.own_status import as_json, line_from

        controller = self._controller
        while command := controller.config.settings.status_line:
            status = controller.status()
            given = as_json(status, controller.session.log.path, self._cost_usd)
            if (command, given) == self._own_status_for:
                return
            self._own_status_for = command, given
            self._chat.own_status.update(await line_from(command, given, status.workspace))
            await asyncio.sleep(_OWN_STATUS_SECONDS)

    def note_calls(self, events: Iterable[Event]) -> None:
        for event in events:
            if isinstance(event, ToolStarted) and event.name == "run_command":
                self._running_commands.add(event.call_id)
            elif isinstance(event, ToolResult):
                self._running_commands.discard(event.call_id)

    def show_activity(self, latest: Event) -> None:
        activity = self._chat.activity
        activity.retry_at = time.monotonic() + latest.seconds if isinstance(latest, Retrying) else 0
        activity.doing = activity_after(latest)

    async def count_cost(self) -> None:
        self._cost_usd = await self._controller.session.cost_usd()

    def set_waiting_for_user(self, waiting: bool) -> None:
        self._waiting_for_user = waiting
        if waiting:
            self.ring()
        self.refresh()

    def ring(self) -> None:
        if self._controller.config.settings.bell:
            self._chat.app.bell()
