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

_OWNER = f"{OF_THE_SESSION}method"
_TOPIC = "method"
_LABELS = "Ids of evidence:"  # A frozen format marker: it identifies the label notices in stored logs.
_MOST_LABELLED = 100


def switch(turn: Turn, *, on: bool) -> None:
    turn.record(Note(_OWNER, {"on": on}))


def evidence(record: Record, number: int) -> ToolResult | None:
    """The tool result with this id, unless its call was denied or never ran. Reads the log, so it blocks."""
    entry = record.entry(number)
    return entry if isinstance(entry, ToolResult) and entry.id == number and entry.status in ("ok", "failed") else None


@dataclass
class Method(Feature):
    """The investigation mode of /method: adds its prompt, labels tool results and checks citations."""

    by_default: Callable[[], bool]
    own_prompt: Callable[[], str]

    def beside(self) -> None:
        """Disabled in subagents and side turns: only the main log has ids that the user can look up."""

    def is_on(self, conversation: Conversation) -> bool:
        note = conversation.notes.get(_OWNER)
        return bool(note.data.get("on")) if note else self.by_default()

    async def facts(self, turn: Turn) -> Mapping[str, str]:
        conversation = turn.log.conversation
        if not self.is_on(conversation):
            return {_TOPIC: "The method is off now: answer as usual."} if _TOPIC in conversation.told else {}
        if labels := _new_labels(conversation):
            turn.record(Notice(inside_notice("\n".join([_LABELS, *labels]))))
        default_prompt = resources.files(__package__).joinpath("method_prompt.md")
        facts = {_TOPIC: self.own_prompt() or default_prompt.read_text("utf-8").strip()}
        if note := conversation.notes.get(UNFOUNDED):
            facts[UNFOUNDED] = str(note.data.get("text"))
        return facts

    async def wrap_turn(self, turn: Turn, proceed: RunTurn) -> None:
        await proceed()
        if self.is_on(turn.log.conversation):
            await self._check_citations(turn)

    async def _check_citations(self, turn: Turn) -> None:
        latest = takewhile(
            lambda message: not isinstance(message, UserMessage), reversed(turn.log.conversation.messages)
        )
        cited = sorted({number for reply in latest if isinstance(reply, Reply) for number in cited_in(reply.text)})
        if not cited:
            return
        record = Record(turn.log.path)
        unfounded = await asyncio.to_thread(lambda: [number for number in cited if not evidence(record, number)])
        if unfounded:
            names = ", ".join(f"[E{number}]" for number in unfounded)
            text = f"No stored result has the id {names}. Claims that cite it have no evidence."
            turn.log.append(Note(UNFOUNDED, {"ids": unfounded, "text": text}))  # For when the session is shown again.
            turn.emit(Alert(text))


def _new_labels(conversation: Conversation) -> list[str]:
    """A label for each tool result since the last label notice, oldest first."""

    def is_new(message: object) -> bool:
        return not (isinstance(message, Notice) and message.text.startswith(_LABELS))

    labels: list[str] = []
    results: dict[str, ToolResult] = {}
    for message in takewhile(is_new, reversed(conversation.messages)):
        if isinstance(message, ToolResult) and message.id and message.status in ("ok", "failed"):
            results[message.call_id] = message
        elif isinstance(message, Reply):
            for call in reversed(message.calls):
                if result := results.pop(call.id, None):
                    title = one_line(f"{call.name} {call.main_argument}", 80)
                    labels.append(f"[E{result.id}] {title}")
            if len(labels) >= _MOST_LABELLED:
                break
    return labels[::-1]
