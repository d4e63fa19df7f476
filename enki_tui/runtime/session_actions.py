"""A controller's present session, and what can be done to it or to a stored one."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import get_args

from enki_tui.agent.agent import Agent
from enki_tui.agent.attachments import Attachments
from enki_tui.agent.sessions import Sessions
from enki_tui.config.settings import Mode
from enki_tui.config.worktrees import SessionWorktree
from enki_tui.core.entries import Entry, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.goals import Goal
from enki_tui.core.history import named, title_in
from enki_tui.core.text import counted, one_line
from enki_tui.core.timeline import Stretch, on_the_line, turns_of
from enki_tui.features.approved_plan import proposed_plan
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.sandbox.small_files import read_small
from enki_tui.sessions.record import Record
from enki_tui.sessions.session import Session
from enki_tui.sessions.stretches import stretches_of


class SessionActions:
    """`Controller.session`. It follows the controller when that switches to another session."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self.is_released = False
        self._reopening = asyncio.Lock()

    @property
    def id(self) -> str:
        return self._agent.session.id

    @property
    def log(self) -> Session:
        return self._agent.session

    @property
    def record(self) -> Record:
        return self._agent.record

    @property
    def store(self) -> Sessions:
        return self._agent.sessions

    @property
    def is_saved(self) -> bool:
        return self._agent.is_saved

    @property
    def can_be_resumed(self) -> bool:
        return self.is_saved and self.log.started

    @property
    def policy(self) -> PathPolicy:
        return self._agent.permissions.paths

    @property
    def workspace(self) -> Path:
        return self.policy.workspace

    @property
    def attachments(self) -> Attachments:
        """The images for the next message."""
        return self._agent.attachments

    def transcript(self) -> Iterator[Entry]:
        """The entries to show, the newest first. They are read as they are needed."""
        return on_the_line(self.record.backwards())

    def stretches(self) -> Iterator[Stretch]:
        """The same in stretches, which a search can pass over unread."""
        return stretches_of(self.record)

    def reattach_images(self, messages: Iterable[UserMessage]) -> None:
        self.attachments.give_back((image for message in messages for image in message.images), self.log.blobs)

    @property
    def worktree(self) -> SessionWorktree | None:
        return self._agent.setup.worktree

    @property
    def goal(self) -> Goal:
        return self._agent.features.goals.goal

    @property
    def mode(self) -> Mode:
        return self._agent.permissions.mode

    def next_mode(self) -> None:
        modes = get_args(Mode)
        self._agent.permissions.mode = modes[(modes.index(self.mode) + 1) % len(modes)]

    @property
    def proposed_plan(self) -> str:
        """Empty unless one waits for approval."""
        return proposed_plan(self.log.conversation) if self.mode == "plan" and not self._agent.busy else ""

    def is_withheld(self, path: Path) -> bool:
        """Whether a rule or --hide keeps the file from the model, or it holds Enkiball's own keys."""
        is_private = self.policy.access(real(path)) == "private"
        return is_private or any(map(self._agent.setup.denies_reading, (path, real(path))))

    def send_commands_to_background(self) -> bool:
        """Returns whether any was running."""
        return self._agent.features.tasks.release_foreground()

    async def sandbox_warning(self) -> str:
        """Empty unless a sandbox is wanted and does not work."""
        agent = self._agent
        if not agent.permissions.sandboxed:
            return ""
        probed = await agent.sandbox.probe()
        if probed.backend:
            return ""
        if agent.setup.options.approval:
            consequence = "you will be asked before each command runs on the host"
        else:
            consequence = "no command can run"
        return f"There is no sandbox ({probed.problem}), so {consequence}. {probed.remedy}"

    async def cost_usd(self) -> float | None:
        """Of the whole session. None if a price is unknown."""
        return (await self._agent.features.spending.session.total()).cost_usd

    async def cost_of_this_run(self) -> float | None:
        """None if a price is unknown, or no request has been made."""
        total = await self._agent.features.spending.this_run.total()
        return total.cost_usd if total.requests else None

    @property
    def structured_output(self) -> object:
        """The value that --json-schema asked for, or None."""
        feature = self._agent.features.structured_output
        return feature.value if feature else None

    async def finish_background_work(self) -> None:
        """Wait for a title or memories, and stop the tasks, so that nothing more is recorded."""
        await self._agent.leave_session()

    def release(self) -> None:
        """Unlock the log for other processes."""
        self.is_released = self.is_saved
        self.log.close()

    async def reopen(self) -> None:
        """After `release`, or the log's own `unlock`, another process may have added to the session."""
        async with self._reopening:
            if (self.is_released and self.log.started) or self.log.has_changed_elsewhere:
                self.log.close()  # A command of an embedded app may have written to it since.
                await self._agent.switch_session(self.store.resume(self.id))
            self.log.lock_again()
            self.is_released = False

    async def rename(self, session_id: str, name: str) -> None:
        title = named(name)
        if session_id == self.id:
            self._agent.as_turn().record(title)
        else:
            with contextlib.closing(await asyncio.to_thread(self.store.resume, session_id)) as session:
                session.append(title)

    async def fork(self, record: Record, turn: int | None) -> int:
        """Go on in a copy that ends with that turn, or with the last. Returns the turn's number."""
        async with self._agent.between_turns():
            outline = await asyncio.to_thread(record.outline)
            turns = turns_of(outline)
            turn = turn or len(turns)
            if not 1 <= turn <= len(turns):
                raise ConfigError(f"The session has {counted(len(turns), 'turn')}; /history lists them.")
            title = title_in(reversed(outline)) or one_line(turns[0].opening.text, 60)
            last = turns[turn - 1].entries[-1].id
            await self._agent.switch_session(await asyncio.to_thread(self.store.fork, record, last, turn))
            await self.rename(self.id, f"{title} (fork)")
        return turn

    def export(self, record: Record, name: str = "") -> Path:
        """Write it as Markdown, or as HTML if the name says so, and return the file. It blocks."""
        from enki_tui.sessions.export import HTML_SUFFIXES, as_markdown, is_export_of, write_export
        from enki_tui.sessions.html_export import as_html, mark_of

        usual = f"{record.id}.md"
        path = self.workspace / os.path.expanduser(name) if name else self._agent.setup.app_paths.exports / usual
        if name.endswith("/") or os.path.isdir(path):
            path /= usual
        if path.is_relative_to(self.workspace):
            self._agent.check_workspace()
        old = read_small(path)
        if os.path.exists(path) and not (is_export_of(old, record.id) or f"<!-- {mark_of(record.id)} -->" in old[:200]):
            raise ConfigError(f"{path} exists and is not an export of this session. Name another file.")
        is_html = path.suffix.lower() in HTML_SUFFIXES
        write_export(as_html(record, self._agent.setup.scrub) if is_html else as_markdown(record), path)
        return path

    async def title_of(self, session_id: str) -> str:
        """In quotes, or else the id."""
        listed = await asyncio.to_thread(self.store.index.listing)
        return next((f"“{one_line(item.title, 60)}”" for item in listed if item.id == session_id), session_id)

    async def delete(self, session_id: str) -> str:
        """Returns a message for the user."""
        if session_id == self.id:
            raise ConfigError("That is the session you are in. Leave it with /new first.")
        name = await self.title_of(session_id)
        await asyncio.to_thread(lambda: self.store.delete(self.store.find(session_id)))
        results = self._agent.setup.app_paths.worktree_results_of(session_id)
        await asyncio.to_thread(shutil.rmtree, results, ignore_errors=True)
        old = self.store.root / f"{session_id}.json"
        if old.exists():
            return f"Deleted {name}. Its file from 0.1.4 is still there: {old}"
        return f"Deleted {name}."
