"""Has the model investigate by the scientific method, gives its evidence ids, and checks what it cites."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import resources
from itertools import takewhile

from enki_tui.core.citations import UNFOUNDED, cited_in
from enki_tui.core.conversation import Conversation
from enki_tui.core.entries import Note, Notice, Reply, ToolResult, UserMessage
from enki_tui.core.events import Alert
from enki_tui.core.feature import Feature, RunTurn
from enki_tui.core.history import OF_THE_SESSION
from enki_tui.core.text import inside_notice, one_line
from enki_tui.core.turn import Turn
from enki_tui.sessions.record import Record

_OWNER, _TOPIC = f"{OF_THE_SESSION}method", "method"
_LABELS = "Ids of evidence:"
_MOST_LABELLED = 100


def switch(turn: Turn, *, on: bool) -> None:
    turn.record(Note(_OWNER, {"on": on}))


def evidence(record: Record, number: int) -> ToolResult | None:
    """Blocking. A call that was refused or never ran has shown nothing."""
    entry = record.entry(number)
    return entry if isinstance(entry, ToolResult) and entry.id == number and entry.status in ("ok", "failed") else None


@dataclass
class Method(Feature):
    by_default: Callable[[], bool]
    own_prompt: Callable[[], str]

    def beside(self) -> None:
        """Only the conversation's own log has ids that the user can look up."""

    def is_on(self, conversation: Conversation) -> bool:
        return bool(note.data.get("on")) if (note := conversation.notes.get(_OWNER)) else self.by_default()

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        conversation = turn.log.conversation
        if not self.is_on(conversation):
            return {_TOPIC: "The method is off now: answer as usual."} if _TOPIC in conversation.told else {}
        if labels := _labels(conversation):
            turn.record(Notice(inside_notice("\n".join([_LABELS, *labels]))))
        usual = resources.files(__package__).joinpath("method_prompt.md")
        flagged = {UNFOUNDED: str(note.data.get("text"))} if (note := conversation.notes.get(UNFOUNDED)) else {}
        return {_TOPIC: self.own_prompt() or usual.read_text("utf-8").strip(), **flagged}

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await proceed()
        if self.is_on(turn.log.conversation):
            await self._check(turn)

    async def _check(self, turn: Turn) -> None:
        latest = takewhile(
            lambda message: not isinstance(message, UserMessage), reversed(turn.log.conversation.messages)
        )
        cited = sorted({number for reply in latest if isinstance(reply, Reply) for number in cited_in(reply.text)})
        record = Record(turn.log.path)
        if unfounded := cited and await asyncio.to_thread(lambda: [n for n in cited if not evidence(record, n)]):
            names = ", ".join(f"[E{number}]" for number in unfounded)
            text = f"No stored result has the id {names}. What is cited to it rests on nothing."
            turn.log.append(Note(UNFOUNDED, {"ids": unfounded, "text": text}))  # For when the session is shown again.
            turn.emit(Alert(text))


def _labels(conversation: Conversation) -> list[str]:
    """For the results since the last that were labelled."""

    def is_new(message: object) -> bool:
        return not (isinstance(message, Notice) and message.text.startswith(_LABELS))

    labels, results = list[str](), dict[str, ToolResult]()
    for message in takewhile(is_new, reversed(conversation.messages)):
        if isinstance(message, ToolResult) and message.id and message.status in ("ok", "failed"):
            results[message.call_id] = message
        elif isinstance(message, Reply):
            calls = [call for call in reversed(message.calls) if call.id in results]
            labels += (f"[E{results.pop(c.id).id}] {one_line(f'{c.name} {c.main_argument}', 80)}" for c in calls)
            if len(labels) >= _MOST_LABELLED:
                break
    return labels[::-1]
