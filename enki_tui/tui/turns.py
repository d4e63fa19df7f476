"""When a turn starts, and what becomes of the messages that are still queued when it ends."""

import time
from collections.abc import Sequence

from enki_tui.agent.agent import Agent
from enki_tui.commands.lines import taken_back
from enki_tui.core.errors import failure_of
from enki_tui.core.events import Event
from enki_tui.core.views import Said
from enki_tui.features.tasks.reports import is_worth_a_turn
from enki_tui.tui.indicators import Indicators
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.worker import TurnOver, TurnWorker

_LONG_TURN_SECONDS = 10


class Turns:
    def __init__(self, agent: Agent, chat: ChatScreen, worker: TurnWorker, indicators: Indicators) -> None:
        self._agent, self._chat, self._worker, self._indicators = agent, chat, worker, indicators
        self._began = 0.0
        self._has_report = False

    def send(self, typed: str, text: str, context: str = "") -> None:
        """If `text` is refused, `typed` goes back to the prompt."""
        try:
            self._agent.send(text, context)
        except Exception as error:
            self._chat.prompt.restore([typed])
            self._chat.transcript.present(Said(failure_of(error).message, failed=True))
        else:
            self._start()

    def _start(self) -> None:
        if not self._worker.busy:
            self._began = time.monotonic()
            self._worker.start()

    def answer_reports(self, heard: Sequence[Event] = ()) -> None:
        """A task's report that comes during /compact or a command of the user's waits for its end."""
        self._has_report |= not self._worker.busy and any(map(is_worth_a_turn, heard))
        if self._has_report and not self._agent.busy:
            self._has_report = False
            if self._agent.inbox and not self._worker.busy:
                self._start()
                self._indicators.refresh()

    def take_back_queued(self) -> bool:
        self._chat.prompt.restore(queued := taken_back(self._agent, self._agent.inbox.take_back()))
        self._indicators.refresh()
        return bool(queued)

    def end(self, over: TurnOver) -> None:
        if over.completed and self._agent.inbox:
            self._worker.start()
        elif not self._worker.busy:
            self.take_back_queued()
            if time.monotonic() - self._began > _LONG_TURN_SECONDS and not over.interrupted:
                self._indicators.ring()
        self._indicators.refresh()
