"""Connects the chat screen with a session: what is typed goes in, and its events go to the transcript."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from textual import on
from textual.message import Message
from textual.widget import Widget

from enki_tui.api.host import Host
from enki_tui.commands.app import app_commands
from enki_tui.commands.completion import Completer
from enki_tui.commands.debug import ONLY_WHEN_TYPED, is_debug
from enki_tui.commands.images import attach
from enki_tui.commands.lines import as_meant, shell_command_in, taken_back
from enki_tui.commands.planning import as_approval
from enki_tui.config.input_history import add_to_history, load_history
from enki_tui.core.approvals import Question
from enki_tui.core.entries import Reply, SideRequest
from enki_tui.core.errors import ConfigError, failure_of
from enki_tui.core.events import Alert, Idle, RequestClosed, TextDelta, ThinkingDelta
from enki_tui.core.forms import Form
from enki_tui.core.text import one_line
from enki_tui.core.views import Draft, Offer, Open, Quit, Redraw, Said, Send, View
from enki_tui.runtime.controller import Controller, FrontEnd
from enki_tui.runtime.presence import LONG_TURN_SECONDS
from enki_tui.runtime.welcome import title_of, welcome
from enki_tui.tui.drafts import save_draft, take_draft
from enki_tui.tui.event_batches import EventBatch, EventBatcher
from enki_tui.tui.hosted import Hosted
from enki_tui.tui.indicators import Indicators
from enki_tui.tui.other_sessions import OtherSessions
from enki_tui.tui.pasting import dropped_images
from enki_tui.tui.reloading import AppReloader
from enki_tui.tui.request_dialogs import RequestDialogs
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.screens.offer import OfferScreen
from enki_tui.tui.viewers import Viewers
from enki_tui.tui.widgets import Transcript
from enki_tui.tui.widgets.editor import FOLDED_LINES
from enki_tui.tui.widgets.working import is_at_work, start

_WARM_UP_SECONDS = 0.3  # Importing the provider's client or the prices at once would hold up the first keys.
_RELOAD_SECONDS = 2
_NEWS_SECONDS = 10

Work = Callable[[], Awaitable[View]]


@dataclass
class _WorkDone(Message):
    view: View


class ChatController(Widget):
    """The app's front end of one session. It is an invisible widget, so as to have workers and messages of its own."""

    DEFAULT_CSS = "ChatController { display: none; }"

    def __init__(
        self,
        controller: Controller,
        chat: ChatScreen,
        first_prompt: str = "",
        host: Host | None = None,
        viewers: Viewers | None = None,
    ) -> None:
        super().__init__()
        self.controller = controller
        self.session = controller.session
        self.chat = chat
        self.prompt = chat.prompt
        self.transcript = chat.shown or Transcript()
        self.host = host or Host()
        self.commands = app_commands(controller, lambda: sorted(self.app.available_themes), in_browser=chat.app.is_web)
        self.commands.overriding = self.host.commands.as_commands
        self.prompt.completer = Completer(controller, self.commands)
        self.prompt.takes_up = self._take_back_queued
        self.prompt.takes_paste = self._attach_dropped_images
        self._hosted = Hosted(controller, self.host, chat, self._draw_session)
        self._indicators = Indicators(controller, chat)
        self._dialogs = RequestDialogs(controller, chat, self._indicators)
        self._reloader = AppReloader(controller, chat)
        self._others = OtherSessions(controller, viewers)
        self._first_prompt = first_prompt
        self._returned_text = ""  # What a revert has put back in the prompt.

    def on_mount(self) -> None:
        self._draw_transcript()
        front_end = FrontEnd(EventBatcher(self).add, self.host.turn_features, self._hosted.turn_lock)
        self._leave_controller = self.controller.attach(front_end)
        self._indicators.refresh()
        self._dialogs.update()
        self.set_timer(_WARM_UP_SECONDS, self.controller.warm_up)
        self.set_timer(_WARM_UP_SECONDS, self._count_cost)
        self.set_interval(_RELOAD_SECONDS, partial(self._reload, thoroughly=False))
        if self.controller.presence.folder:
            self.call_later(self._report_on_others)
            self.set_interval(_RELOAD_SECONDS, self._report_on_others)
        self._reload(thoroughly=False)
        self._run(self._check_sandbox)
        self._run(self._load_history)
        if self.session.is_saved and (draft := take_draft(self.session)):
            self.prompt.restore([draft])
        if self.controller.config.options.browse:
            if self._first_prompt:
                self.prompt.restore([self._first_prompt])
            self.open("sessions")
        elif self.session.proposed_plan and not self._first_prompt:
            self.start_command("/plan")
        else:
            self.submit(self._first_prompt)

    def submit(self, text: str) -> None:
        """A prompt from the command line."""
        if is_debug(text):
            self.transcript.present(Said(ONLY_WHEN_TYPED, failed=True))
        elif text.strip():
            self._submit(text, is_typed=False)

    def keep_draft(self) -> None:
        if self.session.is_saved and self.prompt.value.strip():
            add_to_history(self.host.history_file(self.controller), self.prompt.value)
            save_draft(self.session, self.prompt.value)

    def on_unmount(self) -> None:
        self._leave_controller()

    def _reload(self, *, thoroughly: bool) -> None:
        if messages := self._reloader.check(thoroughly=thoroughly):
            for text in messages:
                self.transcript.show(Alert(text))
            self._indicators.refresh()

    async def _report_on_others(self) -> None:
        for text in await self._others.news():
            self.chat.activity.flash(f"{one_line(text, 60)} · /sessions", _NEWS_SECONDS)
            self.controller.presence.on_notice(text)

    def _count_cost(self) -> None:
        start(self, partial(self._run_and_present, self._indicators.count_cost), "cost")

    async def _check_sandbox(self) -> None:
        if warning := await self.session.sandbox_warning():
            self.transcript.show(Alert(warning))

    async def _load_history(self) -> None:
        earlier = await asyncio.to_thread(load_history, self.host.history_file(self.controller))
        self.prompt.earlier = [*earlier, *(text for text in self.prompt.earlier if text not in earlier[-1:])]

    def _draw_transcript(self) -> None:
        heading = Said(title_of(self.controller) if self.host.banner is None else self.host.banner)
        self.transcript.start_over(self.session.stretches(), heading)
        if self.host.banner is None and not self.session.log.started:
            self._run(self._welcome, "welcome")

    async def _welcome(self) -> None:
        session_id = self.session.id
        heading = await welcome(self.controller)
        if self.session.id == session_id:
            self.transcript.replace_heading(heading)

    def _draw_session(self) -> None:
        self._draw_transcript()
        self.controller.presence.change()
        self._count_cost()
        self._run(self._hosted.report_session_change)

    def open(self, what: str, argument: str = "") -> None:
        async def opening() -> View:
            return Open(what, argument)

        if what in ("paste", "selection") or not is_at_work(self, what):  # A key pressed twice opens one.
            self._run(opening, what)

    def interrupt(self) -> None:
        self.controller.interrupt_all()

    def switch_mode(self) -> None:
        self.session.next_mode()
        self._indicators.refresh()

    def send_to_background(self) -> bool:
        return self.session.send_commands_to_background()

    def attach_image(self, content: bytes, name: str) -> None:
        self._run(partial(asyncio.to_thread, self.session.attachments.add, content, one_line(name, 100)))

    def drop_images(self) -> bool:
        had_some = bool(self.session.attachments)
        self.session.attachments.clear()
        self._indicators.refresh()
        return had_some

    def _attach_dropped_images(self, pasted: str) -> bool:
        paths = [] if self.prompt.text.startswith(("/", "!")) else dropped_images(pasted)
        for path in paths:
            self._run(partial(attach, self.session, [path]))
        if not paths and pasted.count("\n") > FOLDED_LINES:
            self.chat.activity.flash("Tab or a click opens the paste")
        return bool(paths)

    def typed(self, text: str) -> None:
        text = as_meant(text, self._returned_text)
        self._returned_text = ""
        if self.session.is_saved:
            add_to_history(self.host.history_file(self.controller), text)
        self._submit(as_approval(text, self.session), is_typed=True)

    def _submit(self, text: str, *, is_typed: bool) -> None:
        self.transcript.follow()
        self._reload(thoroughly=True)
        if self.commands.is_command(text):
            self.start_command(text.strip())
        elif shell_command_in(text):
            self._run_interruptibly(partial(self._run_shell_command, text, is_typed))
        elif self.host.input_transform:
            self._run(partial(self._send_transformed, text))
        else:
            self._send(text, typed=text)
        self.chat.call_after_refresh(self._indicators.refresh)

    def _send(self, text: str, context: str = "", *, typed: str) -> None:
        """If the message is refused, `typed` goes back to the prompt."""
        try:
            self.controller.send(text, context)
        except Exception as error:
            self.prompt.restore([typed])
            self.transcript.present(Said(failure_of(error).message, failed=True))

    async def _send_transformed(self, typed: str) -> None:
        try:
            text, context = await self._hosted.transformed(typed)
        except Exception:
            self.prompt.restore([typed])
            raise
        self._send(text, context, typed=typed)

    def _take_back_queued(self) -> bool:
        texts = taken_back(self.session, self.controller.take_back())
        self.prompt.restore(texts)
        self._indicators.refresh()
        return bool(texts)

    async def _run_shell_command(self, line: str, is_typed: bool) -> None:
        try:
            await self.controller.run_user_command(shell_command_in(line), is_typed=is_typed)
        except ConfigError:
            self.prompt.restore([line])
            raise

    def start_command(self, line: str | None) -> None:
        if not line:
            return
        command = self.commands.named_in(line)
        if command is None and " " in line:
            self.prompt.restore([line])  # It may have been a message, such as "/tmp is full".
        run = self._run_interruptibly if command and command.interruptible else self._run
        run(partial(self.commands.run, line))

    def _run(self, work: Work, group: str = "commands") -> None:
        start(self, partial(self._run_and_present, work), group, alone=False)

    def _run_interruptibly(self, work: Work) -> None:
        async def under_the_controller() -> View:
            try:
                return await self.controller.run_command(partial(self._run_and_open, work))
            except asyncio.CancelledError:
                return Said("Interrupted.")

        self._run(under_the_controller)

    async def _run_and_present(self, work: Work) -> None:
        try:
            view = await self._run_and_open(work)
        except Exception as error:
            view = Said(failure_of(error).message, failed=True)
        self.post_message(_WorkDone(view))  # So that it comes after the events that the work caused.

    async def _run_and_open(self, work: Work) -> View:
        view = await work()
        if not isinstance(view, Open):
            return view

        from enki_tui.tui.openers import Openers

        openers = Openers(
            self.controller,
            self.chat,
            self.commands,
            self._hosted,
            self._others,
            self.start_command,
            self._run_interruptibly,
        )
        return await openers.open(view)

    @on(_WorkDone)
    def _present(self, message: _WorkDone) -> None:
        match view := message.view:
            case Quit():
                self.app.exit()
            case Send():
                self._send(view.text, typed="")
            case Offer():
                self.app.push_screen(OfferScreen(view, self.chat), self.start_command)
            case Draft():
                self.prompt.restore([view.text])
            case Redraw() if view.then_send:
                self._draw_session()
                self._send(view.then_send, typed="")
            case Redraw():
                self._draw_session()
                if view.text:
                    self.transcript.present(Said(view.text))
                texts = taken_back(self.session, view.returned)
                self.prompt.restore(texts)
                self._returned_text = "\n".join(texts)
            case None | Open():
                pass
            case _:
                self.transcript.present(view)
        self._indicators.refresh()

    @on(EventBatch)
    def _show_events(self, batch: EventBatch) -> None:
        for event in batch.events:
            if isinstance(event, Question | Form | RequestClosed):
                self._dialogs.update()
            elif isinstance(event, Idle):
                self._became_idle(event)
            else:
                self.transcript.show(event)
        self._indicators.note_calls(batch.events)
        self._indicators.show_activity(batch.events[-1])
        if any(isinstance(event, Reply | SideRequest) for event in batch.events):
            self._count_cost()
        if not all(isinstance(event, TextDelta | ThinkingDelta) for event in batch.events):
            self._indicators.refresh()

    def _became_idle(self, idle: Idle) -> None:
        if self.controller.has_turn:  # The user has started another since.
            return
        self._take_back_queued()
        if self.session.proposed_plan and not idle.interrupted and self.app.screen is self.chat:
            self.start_command("/plan")
        if idle.seconds > LONG_TURN_SECONDS and not idle.interrupted:
            self._indicators.ring()
