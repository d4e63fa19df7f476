"""The chat screen."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal
from textual.message import Message
from textual.screen import Screen
from textual.widgets import Static

from enki_tui import __version__
from enki_tui.agent.agent import Agent
from enki_tui.commands.builtin import builtin_commands
from enki_tui.core.entries import Image, Reply, SideRequest, UserMessage
from enki_tui.core.errors import failure_of
from enki_tui.core.events import Alert, Event, Retrying, Summarising
from enki_tui.core.timeline import on_the_line
from enki_tui.core.views import Offer, OpenLogin, Quit, Redraw, Said, View
from enki_tui.features.compaction import Compaction
from enki_tui.tui.screens.offer import OfferScreen
from enki_tui.tui.widgets.activity import ActivityLine
from enki_tui.tui.widgets.prompt import Prompt
from enki_tui.tui.widgets.status import Status, StatusLine
from enki_tui.tui.widgets.transcript import Transcript
from enki_tui.tui.worker import Heard, TurnOver, TurnWorker

_SECOND_PRESS_SECONDS = 2
_INTERRUPTIBLE = "interruptible"
_KEYS = (
    ("Enter", "Send; during a turn, steer it"),
    ("Ctrl+J", "Break the line"),
    ("Esc", "Interrupt"),
    ("Ctrl+O", "Expand or fold tool output and thinking"),
    ("PgUp, PgDn", "Scroll"),
    ("Shift+Tab", "Switch between auto and plan mode"),
    ("Ctrl+C", "Clear the prompt, then interrupt; twice quits"),
    ("Ctrl+D", "Quit"),
)


@dataclass
class _Answered(Message):
    view: View


class ChatScreen(Screen[None], inherit_bindings=False):
    CSS_PATH = "chat.tcss"
    BINDINGS = [
        Binding("escape", "interrupt", priority=True, id="interrupt"),
        Binding("ctrl+c", "cancel", priority=True, id="cancel"),
        Binding("ctrl+d", "end_of_input", priority=True, id="quit"),
        Binding("ctrl+o", "expand", priority=True, id="expand"),
        Binding("shift+tab", "switch_mode", priority=True, id="switch_mode"),
        Binding("pageup", "page(-1)", priority=True, id="page_up"),
        Binding("pagedown", "page(1)", priority=True, id="page_down"),
    ]

    def __init__(self, agent: Agent, first_prompt: str = "", images: Sequence[Image] = ()) -> None:
        super().__init__()
        self.agent = agent
        self.worker = TurnWorker(agent, self)
        self.commands = builtin_commands()
        self.commands.keys = _KEYS
        self.transcript, self.activity, self.prompt, self.status = Transcript(), ActivityLine(), Prompt(), StatusLine()
        self._first_prompt = first_prompt
        self._images = list(images)  # They go with the next message.
        self._warnings_shown = len(agent.setup.warnings)
        self._cost_usd: float | None = None
        self._last_reply: Reply | None = None
        self._cancel_pressed = float("-inf")

    def compose(self) -> ComposeResult:
        yield self.transcript
        yield self.activity
        with Horizontal(id="prompt-row"):
            yield Static("❯", id="prompt-sign")
            yield self.prompt
        yield self.status

    def on_mount(self) -> None:
        self.prompt.focus()
        self._draw_session()
        self._show([*map(Alert, dict.fromkeys(self.agent.setup.warnings))])
        if not self._first_prompt.strip():
            self._tell_of_images()
        self.call_after_refresh(self._after_first_frame)

    def _draw_session(self) -> None:
        heading = Said(f"Enkiball {__version__} in {self.agent.rights.paths.workspace}")
        self.transcript.start_over(on_the_line(self.agent.record.backwards()), heading)
        replies = (m for m in reversed(self.agent.session.conversation.messages) if isinstance(m, Reply) and m.usage)
        self._last_reply = next(replies, None)
        self.run_worker(self._update_cost(), group="cost", exclusive=True)

    def _after_first_frame(self) -> None:
        self.agent.warm_up()
        self.run_worker(self._check_sandbox())
        if self._first_prompt.strip():
            self._submit(self._first_prompt)

    async def _check_sandbox(self) -> None:
        if self.agent.rights.sandboxed and (probed := await self.agent.sandbox.probe()).problem:
            offer = "you will be asked before each command runs on the host"
            instead = offer if self.agent.setup.options.approval else "no command can run"
            self._show([Alert(f"There is no sandbox ({probed.problem}), so {instead}. {probed.cure}")])

    @on(Prompt.Submitted)
    def _submitted(self, message: Prompt.Submitted) -> None:
        self._submit(message.text)

    def _submit(self, text: str) -> None:
        self.transcript.follow()
        if self.commands.is_command(text):
            self._start_command(text.strip())
        else:
            self.agent.send(text, self._images)
            self._images = []
            self.worker.start()
            self._refresh_lines()

    def _start_command(self, line: str | None) -> None:
        if line:
            command = self.commands.named_in(line)
            group = _INTERRUPTIBLE if command and command.interruptible else "commands"
            self.run_worker(self._run_command(line), group=group)

    async def _run_command(self, line: str) -> None:
        view: View
        try:
            view = await self.commands.run(self.agent, line)
        except Exception as error:
            view = Said(failure_of(error).message, failed=True)
        except asyncio.CancelledError:
            view = Said("Interrupted. Nothing was changed.")
        if not self.commands.named_in(line) and " " in line:
            self.prompt.restore([line])  # It may have been a message, such as "/tmp is full".
        if self.is_attached:
            self.post_message(_Answered(view))  # So that it comes after the events that the command caused.

    @on(_Answered)
    def _present(self, message: _Answered) -> None:
        match view := message.view:
            case Quit():
                self.app.exit()
            case OpenLogin():
                from enki_tui.tui.screens.login import LoginScreen

                self.app.push_screen(LoginScreen(self.agent.setup), self._logged_in)
            case Offer():
                self.app.push_screen(OfferScreen(view), self._start_command)
            case Redraw():
                self._draw_session()
                if view.text:
                    self.transcript.present(Said(view.text))
                self._give_back(view.returned)
            case None:
                pass
            case _:
                self.transcript.present(view)
        self._refresh_lines()

    def _give_back(self, messages: Sequence[UserMessage]) -> None:
        self.prompt.restore([message.text for message in messages])
        self._images += (image for message in messages for image in message.images)
        self._tell_of_images()

    def _tell_of_images(self) -> None:
        if self._images:
            self.transcript.present(Said(f"Attached to your next message: {', '.join(i.name for i in self._images)}"))

    def _logged_in(self, done: bool | None) -> None:
        if done:
            self._show([*map(Alert, self.agent.setup.warnings[self._warnings_shown :])])
            self._warnings_shown = len(self.agent.setup.warnings)
            self.agent.model = self.agent.models.open(self.agent.setup.endpoint())
            self.transcript.present(
                Said(f"Now using {self.agent.model.name}; saved in {self.agent.setup.places.config}.")
            )
            self._refresh_lines()

    @on(Heard)
    def _heard(self, message: Heard) -> None:
        self._show(message.events)

    def _show(self, events: list[Event]) -> None:
        for event in events:
            self.transcript.show(event)
            if isinstance(event, Reply) and event.usage:
                self._last_reply = event
            self.activity.retry_at = time.monotonic() + event.seconds if isinstance(event, Retrying) else 0
            self.activity.doing = "Summarising" if isinstance(event, Summarising) else "Working"
        if any(isinstance(event, Reply | SideRequest) for event in events):
            self.run_worker(self._update_cost(), group="cost", exclusive=True)
        self._refresh_lines()

    async def _update_cost(self) -> None:
        self._cost_usd = (await self.agent.spending.session.total()).cost_usd
        self._refresh_lines()

    @on(TurnOver)
    def _turn_over(self, message: TurnOver) -> None:
        if message.completed and self.agent.inbox:
            self.worker.start()
        elif not self.worker.busy and (unsent := self.agent.inbox.take_back()):
            self._give_back(unsent)
        self._refresh_lines()

    def _refresh_lines(self) -> None:
        agent, rights = self.agent, self.agent.rights
        self.activity.busy = self.worker.busy or agent.busy
        self.activity.queued = tuple(waiting.text for waiting in agent.inbox.from_user())
        self.transcript.show_thinking = agent.setup.state.show_thinking
        self.status.status = Status(
            model=agent.model.name,
            mode=rights.mode,
            risk=rights.risk,
            sandboxed=rights.sandboxed and not agent.sandbox.is_broken,
            network=rights.host_network and not rights.read_only,
            window=agent.model.window,
            used=agent.feature(Compaction).used(agent.aside(), agent.model),
            usage=self._last_reply.usage if self._last_reply else None,
            cost_usd=self._cost_usd,
        )

    @property
    def has_draft(self) -> bool:
        return bool(self.prompt.text)

    def type_ahead(self, text: str, *, erase: bool) -> None:
        """Take text that was meant for the prompt while a dialog was over it."""
        self.prompt.insert(text)
        if erase:
            self.prompt.action_delete_left()

    def make_room(self, rows: int) -> None:
        """Lift the transcript clear of a dialog: its last lines are what the question is about."""
        below = self.size.height - self.activity.region.y
        self.transcript.styles.margin = (0, 0, max(rows - below, 0), 0)

    def action_interrupt(self) -> None:
        self.workers.cancel_group(self, _INTERRUPTIBLE)
        self.worker.interrupt()

    def action_cancel(self) -> None:
        if self.prompt.text:
            self.prompt.clear()
            return
        if time.monotonic() - self._cancel_pressed < _SECOND_PRESS_SECONDS:
            self.app.exit()
        self._cancel_pressed = time.monotonic()
        self.action_interrupt()
        self.activity.flash("Press Ctrl+C again to quit", _SECOND_PRESS_SECONDS)

    def action_end_of_input(self) -> None:
        if self.prompt.text:
            self.prompt.action_delete_right()
        else:
            self.app.exit()

    def action_expand(self) -> None:
        self.transcript.expanded = not self.transcript.expanded

    def action_switch_mode(self) -> None:
        self.agent.rights.mode = "plan" if self.agent.rights.mode == "auto" else "auto"
        self._refresh_lines()

    def action_page(self, pages: int) -> None:
        self.transcript.scroll_lines(pages * max(self.transcript.size.height - 2, 1))
