"""An Enkiball's own store, which also knows where the conversation in hand is kept.

Without `persist` that is a draft in a temporary folder, which saving copies. With it, it is the saved log itself.
"""

import asyncio
from collections.abc import Callable
from pathlib import Path

from enki_tui.api.arguments import check_text
from enki_tui.api.driver import Driver, log
from enki_tui.api.store import GivenMessages, SessionRecord, SessionStore
from enki_tui.core.history import named, session_notes
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.sessions.drafts import Mirror, draft_of
from enki_tui.sessions.loading import Loading
from enki_tui.sessions.old_format import UNTITLED
from enki_tui.sessions.record import Record
from enki_tui.sessions.repository import SessionRepository, new_id
from enki_tui.sessions.session import Session


class OwnStore(SessionStore):
    def __init__(self, driver: Driver) -> None:
        self._driver, self._agent = driver, driver.agent
        self._open(self._agent.setup.app_paths, self._agent.sessions.cwd)
        self._current_id = self._agent.session.id
        self._mirror: Mirror | None = None  # While the saved log is the start of the draft, byte for byte.
        self._size_seen = 0  # Otherwise this tells whether somebody else has written to it.
        self._holds_conversation = False

    @property
    def current_session_id(self) -> str:
        return self._agent.session.id if self._agent.is_saved else self._current_id

    @property
    def current_session_name(self) -> str:
        return (self._agent.session.title if self._agent.is_saved else self._current_name) or UNTITLED

    def rename_current(self, name: str) -> None:
        check_text(name=name)
        if self._agent.is_saved:
            self._write(self.current_session_id, None, name)
        else:
            super().rename_current(name)

    def switch_to(self, record: SessionRecord) -> None:
        if not self._agent.is_saved:
            if record.session_id != self._current_id:
                self._point_at(record.session_id, record.name)
        elif self._exists(record.session_id):
            self.take_up(record.session_id)
        else:
            self._driver.do(lambda: self._switch(self._sessions.new(record.session_id)))
            self.save(record)

    def _write(self, session_id: str, messages: GivenMessages | None, name: str | None, created: str = "") -> None:
        if not (self._agent.is_saved and session_id == self._agent.session.id):
            is_as_seen = self._size() == self._size_seen
            super()._write(session_id, messages, name, created)
            if session_id == self._current_id:
                self._mirror, self._size_seen = None, self._size() if is_as_seen or messages is not None else -1
                self._holds_conversation |= messages is not None
            return
        if messages is not None:
            self.load_conversation(messages)
        if name is not None and name != self.current_session_name:
            self._driver.aside(lambda: self._label(name))

    def _point_at(self, session_id: str, name: str, mirror: Mirror | None = None) -> None:
        self._current_id, self._current_name, self._mirror = session_id, name, mirror
        self._size_seen, self._holds_conversation = mirror.size if mirror else self._size(), mirror is not None

    def _size(self) -> int:
        record = self._find(self._current_id) if self._exists(self._current_id) else None
        return record.path.stat().st_size if record and record.path.suffix == ".jsonl" else 0

    async def _put(self, loading: Loading) -> bool:
        agent = self._agent
        async with agent.between_turns() as turn:
            await agent.feature(Checkpoints).settle(turn)
            if loading.system_prompt not in (None, agent.system_prompt):
                agent.chosen_prompt = loading.system_prompt
            return await asyncio.to_thread(loading.put_into, agent.session, await session_notes(turn))

    def load_conversation(self, messages: GivenMessages) -> None:
        loading = Loading(messages)
        if not self._driver.do(lambda: self._put(loading)):
            self.leave_saved_session()

    def leave_saved_session(self) -> None:
        """What is saved next must not take its place."""
        if not self._agent.is_saved and self._holds_conversation:
            self._point_at(new_id(), "")

    def save_conversation(self, name: str | None, messages: Callable[[], GivenMessages]) -> str:
        agent = self._driver.settled()
        if agent.is_saved:
            self._driver.aside(lambda: self._label(name or agent.session.title))
            return agent.session.id
        if name and self.current_session_persisted and self.current_session_name not in (name, UNTITLED):
            self._point_at(new_id(), name)
        self._current_name = name or self._current_name
        if self._mirror is None and self.current_session_persisted and self._size() == self._size_seen:
            self.save_current_messages(messages())  # The program chose that session, or wrote to it.
        else:
            self._driver.aside(self._copy_draft)
        return self._current_id

    async def _label(self, name: str) -> None:
        agent, name = self._agent, "" if name == UNTITLED else name
        if not agent.busy and (prefix := agent.new_prefix()):
            agent.session.append(prefix)
        if name != agent.session.title:
            agent.session.append(named(name))
        agent.session.sync()

    async def _copy_draft(self) -> None:
        """On the engine's loop, so that no entry is written meanwhile."""
        await self._label(self._current_name)
        mirror = self._mirror or Mirror(self._sessions.path_for(self._current_id))
        if not mirror.catch_up(self._agent.session):
            log.warning("Session %s is open or was changed elsewhere, so this is saved as a new one.", self._current_id)
            mirror = Mirror(self._sessions.path_for(new_id()))
            mirror.catch_up(self._agent.session)
        self._point_at(mirror.path.stem, self._current_name, mirror)

    def take_up(self, session_id: str) -> None:
        agent = self._agent
        record, news = self._sessions.adopt_if_stranded(self._find(session_id))
        for text in news:
            log.warning("%s", text)

        async def work() -> None:
            if not agent.is_saved:
                draft, mirror = await asyncio.to_thread(draft_of, record, self._sessions, agent.sessions)
                await self._switch(draft)
                self._point_at(record.id, draft.title, mirror)
            elif record.id != agent.session.id:
                await self._switch(await asyncio.to_thread(self._sessions.resume, record.id))

        self._driver.do(work)

    async def _switch(self, session: Session, root: Path | None = None) -> None:
        agent, left, was_draft = self._agent, self._agent.session, not self._agent.is_saved
        await agent.switch_session(session)
        if was_draft and left.path != session.path and left.started:
            agent.sessions.delete(Record(left.path))
        if root:
            agent.sessions.move_to(root)
        for warning in session.warnings:
            log.warning("%s", warning)

    def start_persisting(self, messages: Callable[[], GivenMessages]) -> None:
        if self._agent.session.conversation.messages:
            self.save_conversation(None, messages)
        opening = self._sessions.resume if self.current_session_persisted else self._sessions.new
        self._driver.do(lambda: self._switch(opening(self._current_id), self.base_dir))

    def stop_persisting(self) -> None:
        agent = self._agent

        async def work() -> None:
            drafts, saved = SessionRepository(agent.temporary.path / "sessions", self.cwd), agent.session
            draft, mirror = draft_of(agent.record, self._sessions, drafts) if saved.started else (drafts.new(), None)
            await self._switch(draft, drafts.root)
            self._point_at(draft.id, draft.title, mirror)

        self._driver.do(work)
