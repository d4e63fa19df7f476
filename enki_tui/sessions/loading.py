"""Makes a session hold the messages that a program gives it. The log only grows, as always."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from enki_tui.core.entries import Carried, History, Note, Prefix
from enki_tui.sessions.chat_form import ChatMessage, Importer, Messages, chat_messages, first_fault
from enki_tui.sessions.old_format import OldRecord
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import Session

_ROLES = ("system", "developer", "user", "assistant", "tool")


def messages_in(record: Record, end: int | None = None) -> Messages:
    """As they were when the log had `end` bytes. With the system prompt first, if the session has one."""
    if isinstance(record, OldRecord):
        record.header()  # Says what is wrong with a damaged file.
        return list(json.loads(record.path.read_bytes())["messages"])
    prefix = next((entry for entry in record.backwards(end) if isinstance(entry, Prefix)), None)
    system = [{"role": "system", "content": prefix.system}] if prefix else []
    return [*system, *chat_messages(record.line(end), record.blobs)]


class Loading:
    """Messages that are checked. A bad one raises ValueError before anything has changed."""

    def __init__(self, messages: Iterable[Mapping[str, Any]]) -> None:
        self._checked = [_checked(place, message) for place, message in enumerate(messages)]
        self.system_prompt: str | None = None
        if self._checked and self._checked[0].is_prompt:
            self.system_prompt = self._checked.pop(0).text

    def put_into(self, session: Session, notes: Sequence[Note]) -> bool:
        """Whether they only add to what it held, which then stays as it was sent, signatures and checkpoints too."""
        present = chat_messages(Record(session.path).line(), session.blobs)
        grows = list(map(_gist, self._checked[: len(present)])) == [_gist(ChatMessage(**m)) for m in present]
        standing: list[Carried] = [*filter(None, [session.conversation.prefix]), *notes]
        new = self._checked[len(present) * grows :]
        entries = list(Importer(session.cwd, session.blobs, "loaded/unknown").entries(new, standing)) if new else []
        if not grows:
            session.append(History(tuple(standing), "load"), 0)
        for entry in entries:
            session.append(entry)
        session.recover()
        session.sync()
        return grows


def _gist(message: ChatMessage) -> tuple[object, ...]:
    """What the model would see of it."""
    images = [part for part in message.parts if isinstance(part, dict) and "text" not in part]
    calls = message.tool_calls or [], message.tool_call_id
    return message.role, message.compact, message.text, message.reasoning_content or "", images, calls


def _checked(place: int, message: Any) -> ChatMessage:
    if not isinstance(message, Mapping):
        raise ValueError(f"messages[{place}] must be a dict with a role and content, not {type(message).__name__}.")
    try:
        checked = ChatMessage.model_validate(dict(message))
    except ValidationError as error:
        raise ValueError(f"messages[{place}].{first_fault(error)}.") from None
    if checked.role not in _ROLES:
        raise ValueError(f"messages[{place}].role must be one of {', '.join(_ROLES)}, not {checked.role[:40]!r}.")
    return checked
