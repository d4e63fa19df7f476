"""Shows how the agent stands: in the status line, the activity line and the terminal's title, and with the bell."""

import time
from itertools import islice

from enki_tui.agent.agent import Agent
from enki_tui.core.entries import Reply
from enki_tui.core.events import Alert, Event, Retrying, Summarising
from enki_tui.features.compaction import Compaction
from enki_tui.features.tasks import Tasks
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.widgets import Status
from enki_tui.tui.worker import TurnWorker

_MESSAGES_LOOKED_AT = 100


class Indicators:
    def __init__(self, agent: Agent, chat: ChatScreen, worker: TurnWorker) -> None:
        self._agent, self._chat, self._worker = agent, chat, worker
        self._warned: set[str] = set()
        self._cost_usd: float | None = None
        self._waiting_for_user = False

    def refresh(self) -> None:
        agent, chat, activity = self._agent, self._chat, self._chat.activity
        for warning in (warning for warning in agent.setup.warnings if warning not in self._warned):
            self._warned.add(warning)
            chat.transcript.show(Alert(warning))
        activity.busy = self._worker.busy or agent.busy
        activity.queued = tuple(waiting.text for waiting in agent.inbox.from_user()) * agent.busy
        activity.tasks = len(agent.feature(Tasks).live())
        activity.images = tuple(image.name for image in agent.attachments)
        chat.transcript.show_thinking = agent.setup.state.show_thinking
        chat.status.status = self._status()
        mark = "? " if self._waiting_for_user else "● " * activity.busy
        chat.app.title = f"{mark}{agent.session.title or agent.permissions.paths.workspace.name} · Enkiball"

    def follow(self, latest: Event) -> None:
        activity = self._chat.activity
        activity.retry_at = time.monotonic() + latest.seconds if isinstance(latest, Retrying) else 0
        activity.doing = "Summarising" if isinstance(latest, Summarising) else "Working"

    async def count_cost(self) -> None:
        self._cost_usd = (await self._agent.spending.session.total()).cost_usd

    def call_attention(self, *, waiting: bool) -> None:
        self._waiting_for_user = waiting
        if waiting:
            self.ring()
        self.refresh()

    def ring(self) -> None:
        if self._agent.setup.settings.bell:
            self._chat.app.bell()

    def _status(self) -> Status:
        agent, permissions = self._agent, self._agent.permissions
        latest = islice(reversed(agent.session.conversation.messages), _MESSAGES_LOOKED_AT)
        return Status(
            model=agent.model.name,
            mode=permissions.mode,
            risk=permissions.risk,
            sandboxed=permissions.sandboxed and not agent.sandbox.is_broken,
            network=permissions.host_network and not permissions.read_only,
            window=agent.model.window,
            used=agent.feature(Compaction).used(agent.aside(), agent.model),
            usage=next((message.usage for message in latest if isinstance(message, Reply) and message.usage), None),
            cost_usd=self._cost_usd,
        )
