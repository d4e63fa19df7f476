"""An Enkiball's own store, which also knows where the conversation in hand is kept.

Without `persist` that is a draft in a temporary folder, which saving copies. With it, it is the saved log itself.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

from enki_tui.api.arguments import check_text
from enki_tui.api.client import Client
from enki_tui.api.log import log
from enki_tui.api.store import GivenMessages, SessionRecord, SessionStore
from enki_tui.runtime.history import HistoryActions
from enki_tui.sessions.drafts import Mirror, draft_of
from enki_tui.sessions.loading import Loading
from enki_tui.sessions.old_format import UNTITLED
from enki_tui.sessions.repository import SessionRepository, new_id
from enki_tui.sessions.session import Session


class OwnStore(SessionStore):
    """`Enkiball.session_store`."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._live = client.controller.session
        self._history = HistoryActions(client.controller)
        self._open(client.controller.config.app_paths, self._live.store.cwd)
        self._current_id = self._live.id
        self._mirror: Mirror | None = None  # While the saved log is the start of the draft, byte for byte.
        self._size_seen = 0  # Otherwise this tells whether somebody else has written to it.
        self._holds_conversation = False

    @property
    def current_session_id(self) -> str:
        return self._live.id if self._live.is_saved else self._current_id

    @property
    def current_session_name(self) -> str:
        return (self._live.log.title if self._live.is_saved else self._current_name) or UNTITLED

    def rename_current(self, name: str) -> None:
        check_text(name=name)
        if self._live.is_saved:
            self._write(self.current_session_id, None, name)
        else:
            super().rename_current(name)

    def switch_to(self, record: SessionRecord) -> None:
        if not self._live.is_saved:
            if record.session_id != self._current_id:
                self._point_at(record.session_id, record.name)
        elif self._exists(record.session_id):
            self.load_into_agent(record.session_id)
        else:
            self._client.change(lambda: self._switch(self._sessions.new(record.session_id)))
            self.save(record)

    def _write(self, session_id: str, messages: GivenMessages | None, name: str | None, created: str = "") -> None:
        if not (self._live.is_saved and session_id == self._live.id):
            is_as_seen = self._size() == self._size_seen
            super()._write(session_id, messages, name, created)
            if session_id == self._current_id:
                self._mirror = None
                self._size_seen = self._size() if is_as_seen or messages is not None else -1
                self._holds_conversation |= messages is not None
            return
        if messages is not None:
            self.load_conversation(messages)
        if name is not None and name != self.current_session_name:
            self._client.run_without_queueing(lambda: self._save_name(name))

    def _point_at(self, session_id: str, name: str, mirror: Mirror | None = None) -> None:
        self._current_id = session_id
        self._current_name = name
        self._mirror = mirror
        self._size_seen = mirror.size if mirror else self._size()
        self._holds_conversation = mirror is not None

    def _size(self) -> int:
        record = self._find(self._current_id) if self._exists(self._current_id) else None
        return record.path.stat().st_size if record and record.path.suffix == ".jsonl" else 0

    def load_conversation(self, messages: GivenMessages) -> None:
        loading = Loading(messages)
        only_adds = self._client.change(lambda: self._history.load(loading))
        if not only_adds:
            self.leave_saved_session()

    def leave_saved_session(self) -> None:
        """So that the next save makes a new session, and does not overwrite this one."""
        if not self._live.is_saved and self._holds_conversation:
            self._point_at(new_id(), "")

    def save_conversation(self, name: str | None, messages: Callable[[], GivenMessages]) -> str:
        live = self._client.settled_session()
        if live.is_saved:
            self._client.run_without_queueing(lambda: self._save_name(name or live.log.title))
            return live.id
        if name and self.current_session_persisted and self.current_session_name not in (name, UNTITLED):
            self._point_at(new_id(), name)
        self._current_name = name or self._current_name
        if self._mirror is None and self.current_session_persisted and self._size() == self._size_seen:
            self.save_current_messages(messages())  # The program chose that session, or wrote to it.
        else:
            self._client.run_without_queueing(self._copy_draft)
        return self._current_id

    async def _save_name(self, name: str) -> None:
        await self._history.save_name("" if name == UNTITLED else name)

    async def _copy_draft(self) -> None:
        """On the engine's loop, so that no entry is written meanwhile."""
        await self._save_name(self._current_name)
        mirror = self._mirror or Mirror(self._sessions.path_for(self._current_id))
        if not mirror.catch_up(self._live.log):
            log.warning("Session %s is open or was changed elsewhere, so this is saved as a new one.", self._current_id)
            mirror = Mirror(self._sessions.path_for(new_id()))
            mirror.catch_up(self._live.log)
        self._point_at(mirror.path.stem, self._current_name, mirror)

    def load_into_agent(self, session_id: str) -> None:
        record, warnings = self._sessions.adopt_if_stranded(self._find(session_id))
        for warning in warnings:
            log.warning("%s", warning)

        async def work() -> None:
            if not self._live.is_saved:
                draft, mirror = await asyncio.to_thread(draft_of, record, self._sessions, self._live.store)
                await self._switch(draft)
                self._point_at(record.id, draft.title, mirror)
            elif record.id != self._live.id:
                await self._switch(await asyncio.to_thread(self._sessions.resume, record.id))

        self._client.change(work)

    async def _switch(self, session: Session, root: Path | None = None) -> None:
        await self._history.switch_to(session, root)
        for warning in session.warnings:
            log.warning("%s", warning)

    def start_persisting(self, messages: Callable[[], GivenMessages]) -> None:
        if self._live.log.conversation.messages:
            self.save_conversation(None, messages)
        open_log = self._sessions.resume if self.current_session_persisted else self._sessions.new
        self._client.change(lambda: self._switch(open_log(self._current_id), self.base_dir))

    def stop_persisting(self) -> None:
        async def work() -> None:
            drafts = SessionRepository(self._history.drafts_folder, self.cwd)
            mirror = None
            if self._live.log.started:
                draft, mirror = draft_of(self._live.record, self._sessions, drafts)
            else:
                draft = drafts.new()
            await self._switch(draft, drafts.root)
            self._point_at(draft.id, draft.title, mirror)

        self._client.change(work)
