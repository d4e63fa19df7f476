"""Replaces a session's messages with those that a program gives it, only ever by appending to the log."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import ValidationError

from enki_tui.core.entries import Carried, History, Note, Prefix
from enki_tui.sessions.chat_form import ChatMessage, Importer, Messages, chat_messages, first_validation_error
from enki_tui.sessions.old_format import OldRecord
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import Session

_ROLES = ("system", "developer", "user", "assistant", "tool")


def messages_in(record: Record, end: int | None = None) -> Messages:
    """The session's messages when the log had `end` bytes, starting with the system prompt if there is one."""
    if isinstance(record, OldRecord):
        record.header()  # Raises a helpful error if the file is damaged.
        return list(json.loads(record.path.read_bytes())["messages"])
    prefix = next((entry for entry in record.backwards(end) if isinstance(entry, Prefix)), None)
    system = [{"role": "system", "content": prefix.system}] if prefix else []
    return [*system, *chat_messages(record.line(end), record.blobs)]


class Loading:
    """Validated messages that are ready to load. A bad one raises ValueError before anything has changed."""

    def __init__(self, messages: Iterable[Mapping[str, Any]]) -> None:
        self._checked = [_checked(index, message) for index, message in enumerate(messages)]
        self.system_prompt: str | None = None
        if self._checked and self._checked[0].is_prompt:
            self.system_prompt = self._checked.pop(0).text

    def put_into(self, session: Session, notes: Sequence[Note]) -> bool:
        """Make these the session's messages, and return whether they only extend the ones that it had.

        In that case the existing entries stay as they were sent, with their signatures and checkpoints.
        """
        present = chat_messages(Record(session.path).line(), session.blobs)
        held = [_visible_parts(ChatMessage(**message)) for message in present]
        grows = [_visible_parts(message) for message in self._checked[: len(present)]] == held
        retained: list[Carried] = [*filter(None, [session.conversation.prefix]), *notes]
        new = self._checked[len(present) :] if grows else self._checked
        entries = list(Importer(session.cwd, session.blobs, "loaded/unknown").entries(new, retained)) if new else []
        if not grows:
            session.append(History(tuple(retained), "load"), 0)
        for entry in entries:
            session.append(entry)
        session.recover()
        session.sync()
        return grows


def _visible_parts(message: ChatMessage) -> tuple[object, ...]:
    """The parts of the message that the model would see, for comparing two messages."""
    images = [part for part in message.parts if isinstance(part, dict) and "text" not in part]
    calls = message.tool_calls or [], message.tool_call_id
    return message.role, message.compact, message.text, message.reasoning_content or "", images, calls


def _checked(index: int, message: Any) -> ChatMessage:
    if not isinstance(message, Mapping):
        raise ValueError(f"messages[{index}] must be a dict with a role and content, not {type(message).__name__}.")
    try:
        checked = ChatMessage.model_validate(dict(message))
    except ValidationError as error:
        raise ValueError(f"messages[{index}].{first_validation_error(error)}.") from None
    if checked.role not in _ROLES:
        raise ValueError(f"messages[{index}].role must be one of {', '.join(_ROLES)}, not {checked.role[:40]!r}.")
    return checked
