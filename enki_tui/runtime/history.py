"""Changes to the conversation that a program makes, and the moves between a draft and a saved session."""

import asyncio
from pathlib import Path

from enki_tui.core.errors import ConfigError
from enki_tui.core.feature import Feature
from enki_tui.core.history import named, session_notes
from enki_tui.features.compaction.summary import summary_prompt
from enki_tui.runtime import rewind
from enki_tui.runtime.controller import Controller
from enki_tui.sessions.loading import Loading
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import Session

DEFAULT_COMPACT_PROMPT = summary_prompt()


class HistoryActions:
    """Run each coroutine as a job in the controller's queue. Only `save_name` is safe during a turn."""

    def __init__(self, controller: Controller) -> None:
        self._agent = controller.agent

    @property
    def system_prompt(self) -> str:
        return self._agent.system_prompt

    def choose_system_prompt(self, prompt: str | None) -> None:
        """None keeps the one that the session has frozen, and "" goes back to that of the settings."""
        self._agent.chosen_prompt = prompt

    @property
    def chosen_system_prompt(self) -> str | None:
        return self._agent.chosen_prompt

    async def compact(self, focus: str, outer: Feature) -> str:
        """Returns the summary, whose text is also streamed."""
        async with self._agent.between_turns() as turn:
            turn.features = [outer, *turn.features]
            history = await self._agent.features.compaction.compact(turn, focus, insist=True, aloud=True)
        return str(history.data["summary"]) if history else ""

    async def reset(self) -> None:
        async with self._agent.between_turns() as turn:
            if self._agent.session.started:
                await rewind.reset(self._agent, turn)

    async def revert(self, count: int, *, files: bool) -> tuple[int, str]:
        """Returns how many turns were taken back, and a warning about any files that were not."""
        agent = self._agent
        if files and agent.features.checkpoints.store is None:
            raise ConfigError("revert(files=True) needs Enkiball(checkpoints=True).")
        if count < 1 or not await agent.turns():
            return 0, ""
        async with agent.between_turns() as turn:
            plan = await rewind.plan_revert(agent, turn, count)
            await rewind.revert(agent, turn, plan, files=files)
        left = plan.what_is_left(files=True) if files else ""
        return len(plan.turns), f"{left} {plan.problem}" if left else ""

    async def load(self, loading: Loading) -> bool:
        """Replace the conversation. Returns whether the new one only adds to the old."""
        agent = self._agent
        async with agent.between_turns() as turn:
            await agent.features.checkpoints.close_open_span(turn)
            if loading.system_prompt not in (None, agent.system_prompt):
                agent.chosen_prompt = loading.system_prompt
            return await asyncio.to_thread(loading.put_into, agent.session, await session_notes(turn))

    async def save_name(self, name: str) -> None:
        """Record the name and the present prefix, so that the log is complete on disk."""
        agent = self._agent
        if not agent.busy and (prefix := agent.new_prefix()):
            agent.session.append(prefix)
        if name != agent.session.title:
            agent.session.append(named(name))
        agent.session.sync()

    @property
    def drafts_folder(self) -> Path:
        return self._agent.temporary.path / "sessions"

    async def switch_to(self, session: Session, root: Path | None = None) -> None:
        """A draft that is left is deleted. With `root`, the agent keeps its sessions there from now on."""
        agent = self._agent
        left = agent.session
        was_draft = not agent.is_saved
        await agent.switch_session(session)
        if was_draft and left.path != session.path and left.started:
            agent.sessions.delete(Record(left.path))
        if root:
            agent.sessions.move_to(root)
