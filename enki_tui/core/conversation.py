"""The live view of a log: what the next request is made from."""

from collections.abc import Iterable

from enki_tui.core.entries import (
    Carried,
    Entry,
    History,
    Message,
    Note,
    Notice,
    Prefix,
    Reply,
    ToolCall,
    ToolResult,
    TurnEnd,
)


class Conversation:
    """What the next request holds. It is built by applying the log's entries in order."""

    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        self.turn_open = False
        self.origin: History | None = None
        self._start_over()
        for entry in entries:
            self.apply(entry)

    def _start_over(self) -> None:
        self.entries: list[Entry] = []
        self.prefix: Prefix | None = None
        self.preamble: list[Notice] = []
        # Only ever appended to, and swapped for a new list otherwise: providers cache their encoding by its identity.
        self.messages: list[Message] = []
        self.told: dict[str, Notice] = {}
        self.notes: dict[str, Note] = {}  # The latest of each owner.
        self.unanswered: list[ToolCall] = []

    def apply(self, entry: Entry) -> None:
        if isinstance(entry, History):
            self._start_over()
            for carried in entry.entries:
                self.apply(carried)
            self.origin = entry
            self.turn_open = entry.in_turn
            return
        self.entries.append(entry)
        if isinstance(entry, Prefix):
            self.prefix = entry
        elif isinstance(entry, TurnEnd):
            self.turn_open = False
        elif isinstance(entry, Note):
            self.notes[entry.owner] = entry
        elif isinstance(entry, Message):
            self._add(entry)

    def _add(self, message: Message) -> None:
        if isinstance(message, Notice) and message.topic:
            self.told[message.topic] = message
            if not self.messages:
                self.preamble = list(self.told.values())
                return
        self.messages.append(message)
        self.turn_open = True
        if isinstance(message, ToolResult):
            self.unanswered = [call for call in self.unanswered if call.id != message.call_id]
        else:
            self.unanswered = message.calls if isinstance(message, Reply) else []

    def settled(self) -> tuple[Carried, ...]:
        """What a copy starts from: all but a step that is still running."""
        messages = list(self.messages)
        while self.unanswered and not isinstance(messages.pop(), Reply):
            pass
        return (*filter(None, [self.prefix]), *self.notes.values(), *self.preamble, *messages)

    @property
    def system(self) -> str:
        """The system message: the frozen prompt, then the facts as they stood before the first message."""
        prompt = [self.prefix.system] if self.prefix else []
        return "\n\n".join([*prompt, *(notice.text for notice in self.preamble)])
