"""The chat screen's layout, and what its keys and the mouse do."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from textual import on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Static

from enki_tui.agent.agent import Agent
from enki_tui.commands.images import attach
from enki_tui.core.views import Open, View
from enki_tui.tui import desktop
from enki_tui.tui.keys import OF_THE_PROMPT, keymap, label, screen_bindings
from enki_tui.tui.pasting import dropped_images, paste_from_clipboard
from enki_tui.tui.screens.find import FindBar
from enki_tui.tui.widgets import ActivityLine, Prompt, StatusLine, Transcript

_SECOND_PRESS_SECONDS = 2


class ChatKeys(Screen[None], inherit_bindings=False):
    CSS_PATH = "chat.tcss"
    BINDINGS = screen_bindings()

    def __init__(self, agent: Agent) -> None:
        super().__init__()
        self.agent = agent
        self.keys = keymap(agent.setup.settings.keys, agent.setup.warnings.append)
        self.transcript, self.activity, self.status = Transcript(), ActivityLine(), StatusLine()
        self.activity.interrupt_key = label(self.keys["interrupt"])
        self.prompt = Prompt("Describe a task, or /help")
        self.prompt.keys = {action: self.keys[action] for action in OF_THE_PROMPT}
        self.prompt.takes_paste, self.prompt.pressed = self._takes_paste, self.transcript.give_way
        self._find: FindBar | None = None
        self._cancel_pressed = float("-inf")

    def attempt(self, work: Callable[[], Awaitable[View]], group: str = "commands") -> None:
        """Run it in a worker, and show what it returns or raises."""
        raise NotImplementedError

    def interrupt(self) -> None:
        raise NotImplementedError

    def refresh_lines(self) -> None:
        raise NotImplementedError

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

    def _takes_paste(self, text: str) -> bool:
        paths = [] if self.prompt.text.startswith(("/", "!")) else dropped_images(text)
        for path in paths:
            self.attempt(partial(attach, self.agent, [path]))
        return bool(paths)

    @on(Transcript.Selected)
    def _selected(self, message: Transcript.Selected) -> None:
        async def copy() -> None:
            self.activity.flash(await desktop.copy(self.app, self.agent.rights.paths, message.text))

        self.attempt(copy)

    def action_interrupt(self) -> None:
        if not (self._close_find() or self.prompt.close_menu()):
            self.interrupt()

    def action_cancel(self) -> None:
        if self._close_find():
            return
        if self.prompt.text or self.agent.attachments:
            self.prompt.value = ""  # Ctrl+Z brings it back.
            self.agent.attachments.clear()
            self.refresh_lines()
            return
        if time.monotonic() - self._cancel_pressed < _SECOND_PRESS_SECONDS:
            self.app.exit()
        self._cancel_pressed = time.monotonic()
        self.interrupt()
        self.activity.flash(f"Press {label(self.keys['cancel'])} again to quit", _SECOND_PRESS_SECONDS)

    def action_quit(self) -> None:
        if self.prompt.text:
            self.prompt.action_delete_right()
        elif not self._close_find():
            self.app.exit()

    def action_expand(self) -> None:
        self.transcript.expanded = not self.transcript.expanded

    def action_switch_mode(self) -> None:
        self.agent.rights.mode = "plan" if self.agent.rights.mode == "auto" else "auto"
        self.refresh_lines()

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
        async def edit() -> None:
            self.prompt.value = await desktop.edited(self.app, self.agent.rights.paths, self.prompt.value)

        self.attempt(edit)

    def action_paste(self) -> None:
        async def paste() -> None:
            self.prompt.paste(await paste_from_clipboard(self.agent))

        self.attempt(paste)

    def action_palette(self) -> None:
        self.attempt(partial(_opened, "palette"))

    def action_help(self) -> None:
        self.attempt(partial(_opened, "help"))


async def _opened(screen: str) -> View:
    return Open(screen)
