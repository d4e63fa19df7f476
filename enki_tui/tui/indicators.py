"""Shows a session's status: in the status line, the activity line and the terminal's title, and with the bell."""

import time
from pathlib import Path

from enki_tui.core.events import Event, Retrying, Summarising
from enki_tui.runtime.controller import Controller
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.widgets import Status


class Indicators:
    """Draws the controller's status snapshot whenever `refresh` is called."""

    def __init__(self, controller: Controller, chat: ChatScreen) -> None:
        self._controller = controller
        self._chat = chat
        self._cost_usd: float | None = None
        self._waiting_for_user = False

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

    def show_activity(self, latest: Event) -> None:
        activity = self._chat.activity
        activity.retry_at = time.monotonic() + latest.seconds if isinstance(latest, Retrying) else 0
        activity.doing = "Summarising" if isinstance(latest, Summarising) else "Working"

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
