"""Saved sessions, as records of messages."""

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enki_tui.api.arguments import check_text, check_text_or_none
from enki_tui.api.exchange import PathLike
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.core.entries import Prefix
from enki_tui.core.errors import ConfigError
from enki_tui.core.history import is_of_the_session, named, title_in
from enki_tui.runtime.stored_sessions import Sessions
from enki_tui.sessions.chat_form import Messages
from enki_tui.sessions.export import as_markdown, write_export
from enki_tui.sessions.loading import Loading, messages_in
from enki_tui.sessions.old_format import UNTITLED
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import new_id, record_of
from enki_tui.sessions.session import now

GivenMessages = Iterable[Mapping[str, Any]]


@dataclass
class SessionRecord:
    """A saved session. Its `messages` are read from disk when they are first used."""

    session_id: str
    name: str
    created_at: str
    updated_at: str
    messages: Messages = field(repr=False)
    cwd: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "SessionRecord":
        created, updated = (str(data.get(key) or "") for key in ("created_at", "updated_at"))
        name = str(data.get("name") or UNTITLED)
        messages = list(data.get("messages") or ())
        return cls(str(data["session_id"]), name, created, updated, messages, data.get("cwd"))

    if not TYPE_CHECKING:  # Or no misspelt attribute would be found.

        def __getattr__(self, name: str) -> Messages:
            if name != "messages" or "_load" not in vars(self):
                raise AttributeError(f"'SessionRecord' object has no attribute {name!r}")
            self.messages = self._load()
            return self.messages


def _lazy(session_id: str, name: str, times: Iterable[str], cwd: str, load: Callable[[], Messages]) -> SessionRecord:
    created, updated = (time.replace("Z", "+00:00") for time in times)
    record = SessionRecord(session_id, name or UNTITLED, created, updated, [], cwd or None)
    del record.messages
    vars(record)["_load"] = load
    return record


def _messages_of(root: Path, cwd: Path, session_id: str) -> Messages:
    return messages_in(_found(Sessions(root, cwd), session_id))


def _messages_then(path: Path, size: int) -> Messages:
    return messages_in(record_of(path), size)


def _found(sessions: Sessions, session_id: str) -> Record:
    try:
        return sessions.find(session_id)
    except ConfigError as error:
        raise FileNotFoundError(str(error)) from None


class SessionStore:
    """The sessions that began in `cwd` or a folder above it, and a pointer to the current one."""

    def __init__(self, cwd: PathLike | None = None, *, session_dir: PathLike | None = None) -> None:
        app_paths = AppPaths.find(sessions=Path(session_dir) if session_dir else None)
        self._open(app_paths, Options(cwd=Path(cwd) if cwd else None, in_library=True).workspace())

    def _open(self, app_paths: AppPaths, cwd: Path) -> None:
        self.base_dir = app_paths.sessions
        self.export_dir = app_paths.exports
        self.cwd = cwd
        self._sessions = Sessions(self.base_dir, cwd)
        self._current_id = new_id()
        self._current_name = ""

    @property
    def current_session_id(self) -> str:
        return self._current_id

    @property
    def current_session_name(self) -> str:
        return self._current_name or UNTITLED

    @property
    def current_session_persisted(self) -> bool:
        return self._exists(self.current_session_id)

    def begin_new(
        self, name: str | None = None, initial_messages: GivenMessages | None = None, persisted: bool = False
    ) -> SessionRecord:
        check_text_or_none(name=name)
        messages = [dict(message) for message in initial_messages or ()]
        time = now().replace("Z", "+00:00")
        record = SessionRecord(new_id(), name or UNTITLED, time, time, messages, str(self.cwd))
        if persisted:
            self.save(record)
        self.switch_to(record)
        return record

    def create(self, name: str | None = None, initial_messages: GivenMessages | None = None) -> SessionRecord:
        return self.begin_new(name, initial_messages, persisted=True)

    def list_sessions(self) -> list[SessionRecord]:
        """The newest first. A record's messages are read when they are first used."""
        load = partial(_messages_of, self.base_dir, self.cwd)
        listed = self._sessions.index.listing()
        return [_lazy(s.id, s.name, (s.created, s.updated), s.cwd, partial(load, s.id)) for s in listed]

    def load(self, session_id: str) -> SessionRecord:
        record = self._find(session_id)
        header = record.header()
        last = next(record.backwards(), None)
        created = str(header.get("time", ""))
        title = title_in(reversed(record.outline()))
        load = partial(_messages_then, record.path, record.path.stat().st_size)
        return _lazy(session_id, title, (created, last.time if last else created), record.folder(), load)

    def save(self, record: SessionRecord) -> None:
        self._write(record.session_id, record.messages, record.name, record.created_at)

    def save_messages(self, session_id: str, messages: GivenMessages) -> None:
        self._write(self._find(session_id).id, messages, None)

    def save_current_messages(self, messages: GivenMessages, force: bool = False) -> None:
        """Unless forced, a session is not created before its first user message."""
        messages = list(messages)
        if force or self.current_session_persisted or self.has_user_turn(messages):
            self._write(self.current_session_id, messages, self.current_session_name)

    def rename_current(self, name: str) -> None:
        check_text(name=name)
        if self.current_session_persisted:
            self._write(self.current_session_id, None, name)
        self._current_name = name

    def switch_to(self, record: SessionRecord) -> None:
        self._current_id = record.session_id
        self._current_name = record.name

    def resolve(self, raw: str | int) -> str | None:
        """The id of the session with that id, or that place in the listing, from 1."""
        try:
            return self._sessions.resolve(str(raw).strip()).id
        except ConfigError:
            return None

    def export_session(self, session_id: str, out_path: PathLike | None = None) -> Path:
        path = Path(os.path.expanduser(out_path)) if out_path else self.export_dir / f"{session_id}.md"
        write_export(as_markdown(self._find(session_id)), path)
        return path

    @staticmethod
    def has_user_turn(messages: GivenMessages) -> bool:
        return any(message.get("role") == "user" for message in messages)

    def _find(self, session_id: str) -> Record:
        return _found(self._sessions, session_id)

    def _exists(self, session_id: str) -> bool:
        try:
            return bool(self._sessions.find(session_id))
        except ConfigError:
            return False

    def _write(self, session_id: str, messages: GivenMessages | None, name: str | None, created: str = "") -> None:
        loading = None if messages is None else Loading(messages)
        opened = (self._sessions.resume if self._exists(session_id) else self._sessions.new)(session_id)
        with contextlib.closing(opened) as session:
            session.created = created
            if (name is not None and name != (session.title or UNTITLED)) or not session.started:
                session.append(named("" if name in (None, UNTITLED) else str(name)))
            if loading:
                frozen = session.conversation.prefix
                prompt = loading.system_prompt
                if prompt is not None and prompt != (frozen and frozen.system):
                    session.append(Prefix(prompt, (), frozen.model if frozen else "", "system prompt"))
                loading.put_into(session, list(filter(is_of_the_session, session.conversation.notes.values())))
            session.sync()
