"""One session, as a thread of the editor's: it runs each prompt as a message, a slash command or a shell command."""

import asyncio
import contextlib
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar, cast

from acp import schema
from acp.agent.connection import AgentSideConnection

from enki_tui.acp.commands import as_markdown, editor_commands
from enki_tui.acp.outbox import Outbox
from enki_tui.acp.prompts import Message, read_prompt
from enki_tui.acp.questions import Questions
from enki_tui.acp.sidebar import Sidebar
from enki_tui.acp.updates import Updates
from enki_tui.commands.lines import shell_command_in
from enki_tui.commands.planning import as_approval
from enki_tui.config.options import Options
from enki_tui.core.approvals import Question
from enki_tui.core.entries import Note, Reply, Stamped, TurnEnd, UserMessage
from enki_tui.core.errors import ConfigError
from enki_tui.core.events import Event, ToolStarted
from enki_tui.core.forms import Form, ModelQuestion
from enki_tui.core.markdown import fenced
from enki_tui.core.views import Draft, Offer, Open, Quit, Redraw, Said, Send, View
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.prompt import Prompt
from enki_tui.runtime.reloading import Reloader
from enki_tui.sessions.running import EDITOR

Result = TypeVar("Result")
_DONE = TurnEnd("done")
_REPLAYED_AT_A_TIME = 200
_WITH_FILES = ("plan", "btw")


class Thread:
    """Make it on any thread, and use it on the controller's loop."""

    def __init__(
        self, controller: Controller, connection: AgentSideConnection, capabilities: schema.ClientCapabilities
    ) -> None:
        self.controller = controller
        self._session = controller.session
        self._outbox = Outbox(connection, self._session.id)
        self._updates = Updates(self._session.workspace, self._outbox.put)
        self._commands = editor_commands(controller)
        self._reloader = Reloader(controller)
        self.sidebar = Sidebar(controller, self._commands, self._outbox)
        self._prompts: set[asyncio.Task[TurnEnd]] = set()
        self._one_at_a_time = asyncio.Lock()
        self._offer: Offer | None = None
        self._listing: asyncio.Task[None] | None = None
        self._is_subscribed = False
        self._last_shown = self._session.log.last_id
        questions = Questions(connection, capabilities, self._outbox, self._updates, self._session.workspace)
        controller.report_between_turns()
        controller.requests.add_handler(Question, questions.approve)
        controller.requests.add_handler(ModelQuestion, questions.ask)
        controller.requests.add_handler(Form, questions.fill_in)

    async def open(self, *, replay: bool = False) -> None:
        """Once the editor knows the session's id."""

        async def list_models() -> None:
            await self.sidebar.choices.ask_the_server()
            self.sidebar.refresh()

        if replay:
            await self._replay(after=0)
        self.sidebar.refresh()
        if self._listing is None:
            self._listing = asyncio.create_task(list_models())
            self.controller.presence.start(EDITOR)
            self.controller.warm_up()
        await self.sidebar.count_cost()
        self._unlock_if_idle()
        await self._outbox.flush()

    def must_be_rebuilt_for(self, options: Options) -> bool:
        """For other servers or folders, or for what another process has added. If it cannot be, the user is told."""
        own = self.controller.config.options
        differs = (own.mcp_servers, own.dir_permissions) != (options.mcp_servers, options.dir_permissions)
        if self._session.can_be_resumed and not (self._prompts or self.controller.has_work):
            return differs or self._session.log.has_changed_elsewhere
        if differs:
            self.controller.config.warn("This thread keeps its folders and MCP servers. A new one gets the new ones.")
        return False

    async def restore(self, chosen: Mapping[str, str]) -> None:
        """The menus of the thread that this one replaces."""
        for name, value in chosen.items():
            if value != self.sidebar.choices.current[name]:
                await self._commands.run(shlex.join([f"/{name}", value]))

    def leave(self) -> None:
        self.cancel()
        if self._listing:
            self._listing.cancel()

    def cancel(self) -> None:
        for task in self._prompts:
            task.cancel()

    async def choose(self, name: str, value: object) -> None:
        """Also during a turn."""
        self.sidebar.choices.check(name, value)
        view = await self._commands.run(shlex.join([f"/{name}", str(value)]))
        if isinstance(view, Said) and view.failed:
            raise ConfigError(view.text)
        self.sidebar.refresh()
        await self._outbox.flush()

    async def prompt(self, blocks: Sequence[Any]) -> TurnEnd:
        """One that comes during another waits for that."""
        task = asyncio.create_task(self._answer(read_prompt(blocks, self._session)))
        self._prompts.add(task)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            self._prompts.discard(task)
        self.sidebar.refresh()
        await self.sidebar.count_cost()
        self._unlock_if_idle()
        await self._outbox.flush()
        return TurnEnd("interrupted") if task.cancelled() else task.result()

    async def _answer(self, message: Message) -> TurnEnd:
        async with self._one_at_a_time:
            has_moved_on = await self._catch_up()
            for text in (*message.warnings, *self._reloader.check(thoroughly=True)):
                self._updates.remark(text)
            commands = {option.key: option.command for option in self._offer.options} if self._offer else {}
            self._offer = None
            line = commands.get(message.typed.strip().lower()) or as_approval(message.typed, self._session)
            if line == message.typed:
                return await self._run(self._line_of(message), message)
            if has_moved_on:
                self._updates.remark("Your answer was to what stood here before, so it is not carried out.")
                return await self._run("/plan" if self._session.proposed_plan else "", message)
            return await self._run(line, message)

    def _line_of(self, message: Message) -> str:
        """Some editors attach whatever file is open, and that must not become part of a command."""
        typed = message.typed
        named = self._commands.named_in(typed) if self._commands.is_command(typed) else None
        if not shell_command_in(typed) and (not named or named.name in _WITH_FILES or named.sends):
            return message.text
        if typed != message.text:
            self._updates.remark("The attached files are left out of this command. Type a path if it needs one.")
        return typed

    async def _catch_up(self) -> bool:
        """Returns whether another process has added to the session."""
        await self._session.reopen()
        has_moved_on = self._session.log.last_id > self._last_shown
        if has_moved_on:
            self._updates.remark("This session has gone on elsewhere:")
            await self._replay(after=self._last_shown)
        if not self._is_subscribed:  # Only now, since editors show the held warnings only within a turn.
            self._is_subscribed = True
            if warning := await self._session.sandbox_warning():
                self.controller.config.warn(warning)
            self.controller.subscribe(self._on_event)
        return has_moved_on

    async def _run(self, line: str, message: Message) -> TurnEnd:
        if not (line.strip() or message.images):
            return _DONE
        if command := shell_command_in(line):
            await self._job(partial(self.controller.run_user_command, command))
            return _DONE
        if not self._commands.is_command(line):
            return await self._converse(line, message)
        named = self._commands.named_in(line)
        run = partial(self._commands.run, line.strip())
        return await self._act_on(await self._job(run, interruptible=bool(named and named.interruptible)), message)

    async def _act_on(self, view: View, message: Message) -> TurnEnd:
        match view:
            case Send():
                return await self._converse(view.text, message)
            case Redraw() if view.then_send:
                return await self._converse(view.then_send, message)
            case Open("btw", question):
                ask = partial(self.controller.run_side_question, _prompt_of(question, message), self._updates.take)
                return await self._job(ask)
            case Said(failed=True):
                raise ConfigError(view.text)
            case Open("login"):
                self._updates.say("Run `enkiball --login` in a terminal, and then choose the model here.")
            case Open() | Quit():
                raise ConfigError("That needs the full-screen app.")
            case Redraw():
                returned = [fenced(each.text) for each in view.returned]
                self._updates.say("\n\n".join([as_markdown(Said(view.text)), *returned]))
            case Draft():
                self._updates.say(f"Edit this, and send it:\n\n{fenced(view.text)}")
            case None:
                pass
            case _:
                # An offer is answered in words. As a request, an editor that allows everything would trust a project.
                self._offer = view if isinstance(view, Offer) else None
                self._updates.say(as_markdown(view))
        return _DONE

    async def _converse(self, text: str, message: Message) -> TurnEnd:
        prompt = await asyncio.to_thread(_prompt_of, text, message)
        end = await self._job(partial(self.controller.run_prompt, prompt))
        if self._session.proposed_plan:
            await self._act_on(await self._commands.run("/plan"), message)
        return end

    async def _job(self, work: Callable[[], Awaitable[Result]], *, interruptible: bool = True) -> Result:
        """A cancel waits for the work's end, so that the editor hears of each call's result before the response."""
        job = self.controller.new_job(work, interruptible=interruptible)
        self.controller.queue.add(job, wait=True)
        job.start()
        try:
            await job.wait()
        except asyncio.CancelledError:
            while not job.ended.done():
                job.stop(again=True)
                with contextlib.suppress(asyncio.CancelledError):
                    await job.wait()
            if interruptible:
                raise
        if job.was_cancelled:
            raise asyncio.CancelledError
        return cast(Result, job.result())

    async def _replay(self, *, after: int) -> None:
        log = self._session.log
        newest_first = takewhile(lambda entry: entry.id > after, self._session.transcript() if log.started else ())
        for number, entry in enumerate(reversed(await asyncio.to_thread(list, newest_first))):
            self._updates.replay(entry, log.blobs)
            if number % _REPLAYED_AT_A_TIME == 0:
                await self._outbox.flush()
        self._last_shown = log.last_id

    def _on_event(self, event: Event) -> None:
        self._updates.take(event)
        if isinstance(event, Reply):
            self.sidebar.refresh_usage()
        elif isinstance(event, Note):
            self.sidebar.refresh_title()
        elif isinstance(event, UserMessage | ToolStarted):  # An approval may have changed the mode.
            self.sidebar.refresh_menus()
        if isinstance(event, Stamped):
            self._last_shown = self._session.log.last_id
            if not self._prompts:  # A title or a task's end has locked the log again.
                self.controller.loop.call_later(1, self._unlock_if_idle)

    def _unlock_if_idle(self) -> None:
        """An editor keeps its threads open, and the user may want to go on with one in a terminal."""
        if self._session.is_saved and not (self._prompts or self.controller.has_work):
            self._session.log.unlock()


def _prompt_of(text: str, message: Message) -> Prompt:
    prompt = Prompt("\n\n".join([text, *message.files]))
    for content, name in message.images:
        prompt.images.add(content, name)
    return prompt
