"""The chat screen: its layout and its keys. All that needs the agent is the conductor's, who comes a moment later."""

import time
from typing import TYPE_CHECKING

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Static

from enki_tui.tui.keys import OF_THE_PROMPT, keymap, label, screen_bindings
from enki_tui.tui.screens.find import FindBar
from enki_tui.tui.widgets import ActivityLine, Prompt, StatusLine, Transcript

if TYPE_CHECKING:
    from enki_tui.tui.conductor import Conductor

_SECOND_PRESS_SECONDS = 2


class ChatScreen(Screen[None], inherit_bindings=False):
    CSS_PATH = "chat.tcss"
    AUTO_FOCUS = "Prompt"
    BINDINGS = screen_bindings()

    def __init__(self) -> None:
        super().__init__()
        self.conductor: Conductor | None = None
        self.transcript, self.activity, self.status = Transcript(), ActivityLine(), StatusLine()
        self.prompt = Prompt("Describe a task, or /help")
        self.prompt.pressed = self.transcript.give_way
        self.keys = keymap({}, lambda warning: None)
        self._sent_early: list[str] = []
        self._find: FindBar | None = None
        self._cancel_pressed = float("-inf")

    async def attach(self, conductor: "Conductor") -> None:
        self.conductor, setup = conductor, conductor.agent.setup
        self.keys = keymap(setup.settings.keys, setup.warnings.append)
        self.app.set_keymap(self.keys)
        self.prompt.keys = {action: self.keys[action] for action in OF_THE_PROMPT}
        self.activity.interrupt_key = label(self.keys["interrupt"])
        await self.mount(conductor)
        for text in self._sent_early:
            conductor.typed(text)
        self._sent_early = []

    @on(Prompt.Submitted)
    def _submitted(self, message: Prompt.Submitted) -> None:
        if self.conductor and self.conductor.is_mounted and not self._sent_early:
            self.conductor.typed(message.text)
        else:
            self._sent_early.append(message.text)

    def compose(self) -> ComposeResult:
        yield from (self.transcript, self.activity, self.prompt.menu)
        with Horizontal(id="prompt-row"):
            yield Static("❯", id="prompt-sign")
            yield self.prompt
        yield self.status

    @property
    def has_draft(self) -> bool:
        return bool(self.prompt.text)

    def type_ahead(self, text: str, *, erase: bool) -> None:
        """Take text that was meant for the prompt while a dialog was over it."""
        self.prompt.paste(text)
        if erase:
            self.prompt.action_delete_left()

    def make_room(self, rows: int) -> None:
        """Lift the transcript clear of a dialog: its last lines are what the question is about."""
        if self.is_attached and self.app.is_running:
            below = self.size.height - self.activity.region.y
            self.transcript.styles.margin = (0, 0, max(rows - below, 0), 0)

    def _open(self, what: str, argument: str = "") -> None:
        if self.conductor:
            self.conductor.open(what, argument)

    def _interrupt(self) -> None:
        if self.conductor:
            self.conductor.interrupt()

    @on(Transcript.Selected)
    def _selected(self, message: Transcript.Selected) -> None:
        self._open("selection", message.text)

    def action_interrupt(self) -> None:
        if not (self._close_find() or self.prompt.close_menu()):
            self._interrupt()

    def action_cancel(self) -> None:
        if self._close_find():
            return
        if (self.conductor and self.conductor.drop_images()) or self.prompt.text:
            self.prompt.value = ""  # Ctrl+Z brings it back.
            return
        if time.monotonic() - self._cancel_pressed < _SECOND_PRESS_SECONDS:
            self.app.exit()
        self._cancel_pressed = time.monotonic()
        self._interrupt()
        self.activity.flash(f"Press {label(self.keys['cancel'])} again to quit", _SECOND_PRESS_SECONDS)

    def action_quit(self) -> None:
        if self.prompt.text:
            self.prompt.action_delete_right()
        elif not self._close_find():
            self.app.exit()

    def action_expand(self) -> None:
        self.transcript.expanded = not self.transcript.expanded

    def action_switch_mode(self) -> None:
        if self.conductor:
            self.conductor.switch_mode()

    def action_page_up(self) -> None:
        self.transcript.scroll_lines(-max(self.transcript.size.height - 2, 1))

    def action_page_down(self) -> None:
        self.transcript.scroll_lines(max(self.transcript.size.height - 2, 1))

    def action_follow(self) -> None:
        self.transcript.follow()

    async def action_find(self) -> None:
        if self._find:
            return self._find.action_step(True)
        self._find = FindBar(self.transcript)
        await self.mount(self._find, before=self.status)
        self.query_one("#prompt-row").display = False
        return self.set_focus(self._find.query_one("Input"))

    def _close_find(self) -> bool:
        find, self._find = self._find, None
        if find:
            self.query_one("#prompt-row").display = True
            self.set_focus(self.prompt)
            find.remove()
        return find is not None

    def action_editor(self) -> None:
        self._open("editor")

    def action_paste(self) -> None:
        self._open("paste")

    def action_palette(self) -> None:
        self._open("palette")

    def action_help(self) -> None:
        self._open("help")
