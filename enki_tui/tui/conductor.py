"""Stands between the chat screen and the agent: what is typed goes in, and what comes back goes to the transcript."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from textual import on
from textual.message import Message
from textual.widget import Widget

from enki_tui import __version__
from enki_tui.agent.agent import Agent
from enki_tui.agent.beside import run_for_user
from enki_tui.commands.completion import Completer
from enki_tui.commands.debug import ONLY_WHEN_TYPED, is_debug
from enki_tui.commands.host import Host
from enki_tui.commands.images import attach
from enki_tui.commands.lines import as_meant, shell_command_in, taken_back
from enki_tui.config.input_history import add_to_history, load_history
from enki_tui.core.entries import Reply, SideRequest
from enki_tui.core.errors import ConfigError, failure_of
from enki_tui.core.events import Alert, TextDelta, ThinkingDelta
from enki_tui.core.timeline import on_the_line
from enki_tui.core.views import Offer, Open, Quit, Redraw, Said, Send, View
from enki_tui.features.tasks import Tasks
from enki_tui.tui.app_commands import app_commands
from enki_tui.tui.hosted import Hosted
from enki_tui.tui.indicators import Indicators
from enki_tui.tui.pasting import dropped_images
from enki_tui.tui.reloading import AppReloader
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.screens.offer import OfferScreen
from enki_tui.tui.turns import Turns
from enki_tui.tui.widgets import Transcript
from enki_tui.tui.widgets.working import is_at_work, start
from enki_tui.tui.worker import Heard, TurnOver, TurnWorker

_WARM_UP_SECONDS = 0.3  # Importing the provider's client or the prices at once would hold up the first keys.
_RELOAD_SECONDS = 2
INTERRUPTIBLE = "interruptible"


@dataclass
class _Answered(Message):
    view: View


class Conductor(Widget):
    """Not seen. It is a widget so as to have workers and messages of its own."""

    DEFAULT_CSS = "Conductor { display: none; }"

    def __init__(self, agent: Agent, chat: ChatScreen, first_prompt: str = "", host: Host | None = None) -> None:
        super().__init__()
        self.agent, self.chat, self.host = agent, chat, host or Host()
        self.hosted: Hosted = Hosted(self)
        self.transcript, self.prompt = chat.shown or Transcript(), chat.prompt
        self.worker = TurnWorker(self.hosted.take_turn, self)
        self.indicators = Indicators(agent, chat, self.worker)
        self.turns = Turns(agent, chat, self.worker, self.indicators)
        agent.listener, agent.feature(Tasks).keeps_agents = self.worker.hear, True
        self.commands = app_commands(agent, lambda: sorted(self.app.available_themes), in_browser=chat.app.is_web)
        self.commands.overriding = self.host.commands.as_commands
        self.prompt.completer, self.prompt.takes_up = Completer(agent, self.commands), self.turns.take_back_queued
        self.prompt.takes_paste = self._takes_paste
        self._first_prompt, self._returned = first_prompt, ""
        self._reloader: AppReloader = AppReloader(self)

    def on_mount(self) -> None:
        self._draw_transcript()
        self.indicators.refresh()
        self.set_timer(_WARM_UP_SECONDS, self.agent.warm_up)
        self.set_timer(_WARM_UP_SECONDS, self._count_cost)
        self.set_interval(_RELOAD_SECONDS, partial(self._reload, thoroughly=False))
        self._reload(thoroughly=False)
        self.attempt(self._check_sandbox)
        self.attempt(self._load_history)
        if self.agent.setup.options.browse:
            self.prompt.restore([self._first_prompt] * bool(self._first_prompt))
            self.open("sessions")
        elif is_debug(self._first_prompt):
            self.transcript.present(Said(ONLY_WHEN_TYPED, failed=True))
        elif self._first_prompt.strip():
            self._submit(self._first_prompt)

    def _reload(self, *, thoroughly: bool) -> None:
        if said := self._reloader.check(thoroughly=thoroughly):
            self._warn(*said)

    def _warn(self, *texts: str) -> None:
        for text in texts:
            self.transcript.show(Alert(text))
        self.indicators.refresh()

    def _count_cost(self) -> None:
        self.attempt(self.indicators.count_cost, "cost")

    async def _check_sandbox(self) -> None:
        if self.agent.permissions.sandboxed and (probed := await self.agent.sandbox.probe()).problem:
            offer = "you will be asked before each command runs on the host"
            instead = offer if self.agent.setup.options.approval else "no command can run"
            self._warn(f"There is no sandbox ({probed.problem}), so {instead}. {probed.cure}")

    async def _load_history(self) -> None:
        earlier = await asyncio.to_thread(load_history, self.host.history_file(self.agent))
        self.prompt.earlier = [*earlier, *(text for text in self.prompt.earlier if text not in earlier[-1:])]

    def open(self, what: str, argument: str = "") -> None:
        async def opening() -> View:
            return Open(what, argument)

        if what in ("paste", "selection") or not is_at_work(self, what):  # A key pressed twice opens one.
            self.attempt(opening, what)

    def _takes_paste(self, text: str) -> bool:
        paths = [] if self.prompt.text.startswith(("/", "!")) else dropped_images(text)
        for path in paths:
            self.attempt(partial(attach, self.agent, [path]))
        return bool(paths)

    def drop_images(self) -> bool:
        had_some = bool(self.agent.attachments)
        self.agent.attachments.clear()
        self.indicators.refresh()
        return had_some

    def switch_mode(self) -> None:
        self.agent.permissions.mode = "plan" if self.agent.permissions.mode == "auto" else "auto"
        self.indicators.refresh()

    def _draw_transcript(self) -> None:
        usual = f"Enkiball {__version__} in {self.agent.permissions.paths.workspace}"
        heading = Said(usual if self.host.banner is None else self.host.banner)
        self.transcript.start_over(on_the_line(self.agent.record.backwards()), heading)

    def draw_session(self) -> None:
        self._draw_transcript()
        self._count_cost()
        self.attempt(self.hosted.tell_of_session)

    def typed(self, text: str) -> None:
        text, self._returned = as_meant(text, self._returned), ""
        if self.agent.is_saved:
            add_to_history(self.host.history_file(self.agent), text)
        self._submit(text)

    def _submit(self, text: str) -> None:
        self.transcript.follow()
        self._reload(thoroughly=True)
        if self.commands.is_command(text):
            self.start_command(text.strip())
        elif shell_command_in(text):
            self.attempt(partial(self._run_shell, text), INTERRUPTIBLE)
        elif self.host.input_transform:
            self.attempt(partial(self.hosted.send_transformed, text))
        else:
            self.turns.send(text, text)
        self.chat.call_after_refresh(self.indicators.refresh)

    async def _run_shell(self, line: str) -> None:
        try:
            await run_for_user(self.agent, shell_command_in(line))
        except ConfigError:
            self.prompt.restore([line])
            raise

    def start_command(self, line: str | None) -> None:
        if line:
            command = self.commands.named_in(line)
            if command is None and " " in line:
                self.prompt.restore([line])  # It may have been a message, such as "/tmp is full".
            group = INTERRUPTIBLE if command and command.interruptible else "commands"
            self.attempt(partial(self.commands.run, self.agent, line), group)

    def attempt(self, work: Callable[[], Awaitable[View]], group: str = "commands") -> None:
        start(self, partial(self._outcome_of, work, group), group, alone=group == "cost")

    async def _outcome_of(self, work: Callable[[], Awaitable[View]], group: str) -> None:
        try:
            view = await work()
            if isinstance(view, Open):
                from enki_tui.tui.openers import OPENERS

                view = await OPENERS[view.screen](self, view.argument)
        except Exception as error:
            view = Said(failure_of(error).message, failed=True)
        except asyncio.CancelledError:
            view = Said("Interrupted.") if group == INTERRUPTIBLE else None
        self.post_message(_Answered(view))  # So that it comes after the events that the work caused.

    @on(_Answered)
    def _present(self, message: _Answered) -> None:
        match view := message.view:
            case Quit():
                self.app.exit()
            case Send():
                self.turns.send("", view.text)
            case Offer():
                self.app.push_screen(OfferScreen(view, self.chat), self.start_command)
            case Redraw():
                self.draw_session()
                if view.text:
                    self.transcript.present(Said(view.text))
                self.prompt.restore(texts := taken_back(self.agent, view.returned))
                self._returned = "\n".join(texts)
            case None | Open():
                pass
            case _:
                self.transcript.present(view)
        self.turns.answer_reports()
        self.indicators.refresh()

    @on(Heard)
    def _heard(self, message: Heard) -> None:
        events = message.events
        for event in events:
            self.transcript.show(event)
        self.indicators.follow(events[-1])
        if any(isinstance(event, Reply | SideRequest) for event in events):
            self._count_cost()
        if not all(isinstance(event, TextDelta | ThinkingDelta) for event in events):
            self.indicators.refresh()
        self.turns.answer_reports(events)

    @on(TurnOver)
    def _turn_over(self, message: TurnOver) -> None:
        self.turns.end(message)

    def interrupt(self) -> None:
        self.workers.cancel_group(self, INTERRUPTIBLE)
        self.worker.interrupt()

    def interrupt_subagents(self) -> None:
        """They may be at work while no turn is."""
        tasks = self.agent.feature(Tasks)
        self.interrupt()
        self.attempt(partial(tasks.stop, tasks.live("agent")))
