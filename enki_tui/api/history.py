"""Reading and changing an Enkiball's conversation, and saving it."""

from typing import Any

from enki_tui.api.arguments import check_text_or_none
from enki_tui.api.client import Client
from enki_tui.api.log import log
from enki_tui.api.own_store import OwnStore
from enki_tui.api.store import GivenMessages, SessionRecord, SessionStore
from enki_tui.core.entries import Entry, Reply
from enki_tui.core.timeline import on_the_line, turns_of
from enki_tui.runtime.history import HistoryActions
from enki_tui.sessions.chat_form import Messages, chat_messages


class WithHistory:
    """The part of `Enkiball` that reads, changes and saves its conversation."""

    _client: Client
    _history: HistoryActions
    _store: OwnStore
    _own_prompt: str | None

    @property
    def messages(self) -> Messages:
        """A copy of the whole conversation in Chat Completions form, with what was compacted. The prompt is first."""
        return self._as_messages(self._client.settled_session().record.line())

    def _as_messages(self, entries: list[Entry]) -> Messages:
        blobs = self._client.controller.session.log.blobs
        return [{"role": "system", "content": self._history.system_prompt}, *chat_messages(entries, blobs)]

    def history(self, include_system: bool = False, include_tool_messages: bool = False) -> Messages:
        def is_shown(message: dict[str, Any]) -> bool:
            if message["role"] == "system":
                return include_system
            only_calls = "tool_calls" in message and not message["content"]
            return include_tool_messages or not (message["role"] == "tool" or only_calls)

        hidden = "" if include_tool_messages else "tool_calls"
        return [{key: value for key, value in m.items() if key != hidden} for m in self.messages if is_shown(m)]

    def last_reply(self) -> str:
        """The text of the latest reply that has some."""
        entries = on_the_line(self._client.settled_session().record.backwards())
        return next((entry.text for entry in entries if isinstance(entry, Reply) and entry.text), "")

    def user_turn_count(self) -> int:
        return len(turns_of(self._client.settled_session().record.outline()))

    def fork_at_turn(self, user_turn_index: int) -> Messages:
        """The messages up to the end of that turn, counted from 1; none if there is no such turn."""
        line = self._client.settled_session().record.line()
        if not 1 <= user_turn_index <= len(turns := turns_of(line)):
            return []
        turn = turns[user_turn_index - 1]
        return self._as_messages([entry for entry in line if entry.id <= (turn.end or turn.entries[-1]).id])

    def load_messages(self, messages: GivenMessages) -> None:
        """Replace the conversation. A system message in first place becomes the prompt, until `reset`."""
        self._store.load_conversation(messages)

    def reset(self) -> None:
        async def work() -> None:
            await self._history.reset()
            if self._history.chosen_system_prompt != self._own_prompt:
                self._history.choose_system_prompt(self._own_prompt or "")
            self._store.leave_saved_session()

        self._client.change(work)

    def revert(self, steps: int = 1, *, files: bool = False) -> int:
        """Take back so many turns, and say how many there were. `files` also undoes what they did to the workspace."""
        count, warning = self._client.change(lambda: self._history.revert(steps, files=files))
        if warning:
            log.warning("%s", warning)
        return count

    @property
    def session_store(self) -> SessionStore:
        return self._store

    @property
    def persist(self) -> bool:
        """Whether every step is saved as it happens."""
        return self._client.controller.session.is_saved

    @persist.setter
    def persist(self, wanted: bool) -> None:
        if wanted and not self.persist:
            self._store.start_persisting(lambda: self.messages)
        elif self.persist and not wanted:
            self._store.stop_persisting()

    def save_session(self, name: str | None = None) -> SessionRecord:
        """Save the conversation as it is now. Saving again updates that session, unless the name is another."""
        check_text_or_none(name=name)
        return self._store.load(self._store.save_conversation(name, lambda: self.messages))

    def load_session(self, session_id: str) -> SessionRecord:
        self._store.load_into_agent(session_id)
        return self._store.load(session_id)

    def list_sessions(self) -> list[SessionRecord]:
        return self._store.list_sessions()
