"""An Enkiball's ways to put several agents on one message."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Unpack

from enki_tui.api.chatting import Chatting
from enki_tui.api.exchange import TurnOptions
from enki_tui.api.results import ChatResult
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.tasks import AnyPattern, Consensus, Delegation, Handoff, Replication, TaskActions, Team

_NO_WISHES = "Go on."


class Delegating(Chatting):
    """The part of `Enkiball` that starts subagents."""

    def team(self, task: str, **options: Unpack[TurnOptions]) -> ChatResult:
        """The model splits the task among subagents, and concludes."""
        with self._following(task, Team):
            return self._client.turn(task, None, options).finish()

    async def ateam(self, task: str, **options: Unpack[TurnOptions]) -> ChatResult:
        with self._following(task, Team):
            return await self.achat(task, **options)

    def handoff(self, role: str, wishes: str = _NO_WISHES, **options: Unpack[TurnOptions]) -> ChatResult:
        """The model writes a brief, and that role goes on from it. Its report is the result's `final_text`."""
        with self._following(wishes, lambda delegation: Handoff(delegation, role)):
            return self._client.turn(wishes, None, options).finish()

    async def ahandoff(self, role: str, wishes: str = _NO_WISHES, **options: Unpack[TurnOptions]) -> ChatResult:
        with self._following(wishes, lambda delegation: Handoff(delegation, role)):
            return await self.achat(wishes, **options)

    def replicate(self, question: str, count: int = 3, **options: Unpack[TurnOptions]) -> Consensus | None:
        """So many read-only runs, and how far they agree. None if the turn was ended first."""
        with self._following(question, lambda delegation: Replication(delegation, count)) as pattern:
            self._client.turn(question, None, options).finish()
        return pattern.result

    async def areplicate(self, question: str, count: int = 3, **options: Unpack[TurnOptions]) -> Consensus | None:
        with self._following(question, lambda delegation: Replication(delegation, count)) as pattern:
            await self.achat(question, **options)
        return pattern.result

    @contextlib.contextmanager
    def _following(self, message: str, make: Callable[[Delegation], AnyPattern]) -> Iterator[AnyPattern]:
        with contextlib.ExitStack() as planned:
            try:
                pattern = planned.enter_context(TaskActions(self._controller).pattern_for(message, make))
            except ConfigError as error:
                raise ValueError(str(error)) from None
            yield pattern
