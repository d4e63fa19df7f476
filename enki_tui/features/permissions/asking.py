"""Puts questions to the user, and saves the rules that they want to keep."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from enki_tui.core.approvals import Answer, Question
from enki_tui.core.errors import EnkiballError
from enki_tui.core.events import Alert
from enki_tui.core.ports import User
from enki_tui.core.tool import CallContext


@dataclass
class Asker:
    """One for a session and its subagents."""

    user: User | None
    save_rules: Callable[[Sequence[str]], None]
    # Held from the last look at the permissions until the answer is applied, since that may settle the next question.
    one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    @property
    def approver(self) -> User | None:
        return self.user if self.user and self.user.can_approve else None

    async def ask(self, question: Question, context: CallContext) -> Answer:
        """For "save", the rules are saved and the answer is "always"."""
        answer = await self.approver.approve(question) if self.approver else "deny"
        if answer == "save" and question.rules:
            try:
                self.save_rules(question.rules)
                context.turn.emit(Alert("Saved in enki.json. /rules lists the rules."))
            except EnkiballError as error:
                context.turn.emit(Alert(f"The rule is not saved: {error}"))
        return "always" if answer == "save" else answer
