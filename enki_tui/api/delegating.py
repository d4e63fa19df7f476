"""An Enkiball's ways to put several agents on one message."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar, Unpack

from enki_tui.api.chatting import Chatting
from enki_tui.api.exchange import TurnOptions
from enki_tui.api.results import ChatResult
from enki_tui.core.errors import ConfigError
from enki_tui.core.text import well_formed
from enki_tui.features.tasks import Delegation
from enki_tui.features.tasks.patterns import Handoff, Pattern, Patterns, Replication, Team
from enki_tui.features.tasks.replicas import Consensus

AnyPattern = TypeVar("AnyPattern", bound=Pattern)
_NO_WISHES = "Go on."


class Delegating(Chatting):
    def team(self, task: str, **options: Unpack[TurnOptions]) -> ChatResult:
        """The model splits the task among subagents, and concludes."""
        with self._following(task, Team):
            return self._turn(task, None, options).finish()

    async def ateam(self, task: str, **options: Unpack[TurnOptions]) -> ChatResult:
        with self._following(task, Team):
            return await self.achat(task, **options)

    def handoff(self, role: str, wishes: str = _NO_WISHES, **options: Unpack[TurnOptions]) -> ChatResult:
        """The model writes a brief, and that role goes on from it. Its report is the result's `final_text`."""
        with self._following(wishes, lambda delegation: Handoff(delegation, role)):
            return self._turn(wishes, None, options).finish()

    async def ahandoff(self, role: str, wishes: str = _NO_WISHES, **options: Unpack[TurnOptions]) -> ChatResult:
        with self._following(wishes, lambda delegation: Handoff(delegation, role)):
            return await self.achat(wishes, **options)

    def replicate(self, question: str, count: int = 3, **options: Unpack[TurnOptions]) -> Consensus | None:
        """So many read-only runs, and how far they agree. None if the turn was ended first."""
        with self._following(question, lambda delegation: Replication(delegation, count)) as pattern:
            self._turn(question, None, options).finish()
        return pattern.result

    async def areplicate(self, question: str, count: int = 3, **options: Unpack[TurnOptions]) -> Consensus | None:
        with self._following(question, lambda delegation: Replication(delegation, count)) as pattern:
            await self.achat(question, **options)
        return pattern.result

    @contextlib.contextmanager
    def _following(self, message: str, make: Callable[[Delegation], AnyPattern]) -> Iterator[AnyPattern]:
        agent = self._driver.agent
        try:
            pattern = make(agent.feature(Delegation))
        except ConfigError as error:
            raise ValueError(str(error)) from None
        call_off = agent.feature(Patterns).plan(well_formed(message), pattern)
        try:
            yield pattern
        finally:
            call_off()
