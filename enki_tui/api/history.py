"""Reading and changing an Enkiball's conversation, and saving it."""

from typing import Any

from enki_tui.agent import rewind
from enki_tui.api.arguments import check_text_or_none
from enki_tui.api.driver import Driver, log
from enki_tui.api.own_store import OwnStore
from enki_tui.api.store import GivenMessages, SessionRecord, SessionStore
from enki_tui.core.entries import Entry, Reply
from enki_tui.core.errors import ConfigError
from enki_tui.core.timeline import on_the_line, turns_of
from enki_tui.features.checkpoints import Checkpoints
from enki_tui.sessions.chat_form import Messages, chat_messages


class Remembering:
    _driver: Driver
    _store: OwnStore
    _own_prompt: str | None

    @property
    def messages(self) -> Messages:
        """A copy of the whole conversation in Chat Completions form, with what was compacted. The prompt is first."""
        return self._as_messages(self._driver.settled().record.line())

    def _as_messages(self, entries: list[Entry]) -> Messages:
        agent = self._driver.agent
        return [{"role": "system", "content": agent.system_prompt}, *chat_messages(entries, agent.session.blobs)]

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
        entries = on_the_line(self._driver.settled().record.backwards())
        return next((entry.text for entry in entries if isinstance(entry, Reply) and entry.text), "")

    def user_turn_count(self) -> int:
        return len(turns_of(self._driver.settled().record.outline()))

    def fork_at_turn(self, user_turn_index: int) -> Messages:
        """The messages up to the end of that turn, counted from 1; none if there is no such turn."""
        line = self._driver.settled().record.line()
        if not 1 <= user_turn_index <= len(turns := turns_of(line)):
            return []
        turn = turns[user_turn_index - 1]
        return self._as_messages([entry for entry in line if entry.id <= (turn.end or turn.entries[-1]).id])

    def load_messages(self, messages: GivenMessages) -> None:
        """Replace the conversation. A system message in first place becomes the prompt, until `reset`."""
        self._store.load_conversation(messages)

    def reset(self) -> None:
        agent = self._driver.agent

        async def work() -> None:
            async with agent.between_turns() as turn:
                if agent.session.started:
                    await rewind.reset(agent, turn)
            if agent.chosen_prompt != self._own_prompt:
                agent.chosen_prompt = self._own_prompt or ""
            self._store.leave_saved_session()

        self._driver.do(work)

    def revert(self, steps: int = 1, *, files: bool = False) -> int:
        """Take back so many turns, and say how many there were. `files` also undoes what they did to the workspace."""
        agent = self._driver.agent
        if files and agent.feature(Checkpoints).store is None:
            raise ConfigError("revert(files=True) needs Enkiball(checkpoints=True).")

        async def work() -> int:
            if steps < 1 or not await agent.turns():
                return 0
            async with agent.between_turns() as turn:
                plan = await rewind.plan_revert(agent, turn, steps)
                await rewind.revert(agent, turn, plan, files=files)
            if files and (left := plan.what_is_left(files=True)):
                log.warning("%s %s", left, plan.trouble)
            return len(plan.turns)

        return self._driver.do(work)

    @property
    def session_store(self) -> SessionStore:
        return self._store

    @property
    def persist(self) -> bool:
        """Whether every step is saved as it happens."""
        return self._driver.agent.is_saved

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
        self._store.take_up(session_id)
        return self._store.load(session_id)

    def list_sessions(self) -> list[SessionRecord]:
        return self._store.list_sessions()
