"""The chat screen: its layout and its keys. It is shown before the session is loaded."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Protocol

from textual import events, on
from textual.app import ComposeResult
from textual.containers import Horizontal
from textual.screen import Screen
from textual.widgets import Static

from enki_tui.core.time_limits import time_limit
from enki_tui.tui.keys import OF_THE_PROMPT, keymap, label
from enki_tui.tui.widgets import ActivityLine, Prompt, StatusLine

if TYPE_CHECKING:
    from enki_tui.tui.screens.find import FindBar
    from enki_tui.tui.widgets import Transcript

_SECOND_PRESS_SECONDS = 2
_SECOND_ESCAPE_SECONDS = 0.8
_OPENING_SECONDS = 1
_RIGHT_BUTTON = 3
_MOST_PROMPT_ROWS = 3  # That a dialog leaves free.


class ChatActions(Protocol):
    """What the screen's keys do to the session."""

    def typed(self, text: str) -> None: ...

    def submit(self, text: str) -> None: ...

    def keep_draft(self) -> None: ...

    def open(self, what: str, argument: str = "") -> None: ...

    def interrupt(self) -> None: ...

    def switch_mode(self) -> None: ...

    def drop_images(self) -> bool: ...

    def attach_image(self, content: bytes, name: str) -> None: ...

    def send_to_background(self) -> bool: ...


class ChatScreen(Screen[None], inherit_bindings=False):
    """The transcript, the prompt and the status line. Until `connect`, it keeps what the user sends."""

    CSS_PATH = "chat.tcss"
    AUTO_FOCUS = "Prompt"

    def __init__(self) -> None:
        super().__init__()
        self.actions: ChatActions | None = None
        self.shown: Transcript | None = None
        self.activity = ActivityLine()
        self.status = StatusLine()
        self.prompt = Prompt("Describe a task, or /help")
        self.prompt.takes_key = self._takes_key
        self._handed_over = False
        self.keys = keymap({}, lambda warning: None)
        self._sent_early: list[str] = []
        self._find: FindBar | None = None
        self._quit_pressed = float("-inf")
        self._escape_pressed = float("-inf")
        self._has_just_cleared = False
        self.own_status = Static(id="own-status")

    async def show(self, transcript: "Transcript") -> None:
        if self.shown is None:
            self.shown = transcript
            await self.mount(transcript, before=self.activity)

    def bind_keys(self, chosen: Mapping[str, str], warn: Callable[[str], None]) -> None:
        self.keys = keymap(chosen, warn)
        self.prompt.keys = {action: self.keys[action] for action in OF_THE_PROMPT}
        self.activity.interrupt_key = label(self.keys["interrupt"])
        self.status.mode_key = label(self.keys["switch_mode"])

    def connect(self, actions: ChatActions) -> None:
        self.actions = actions
        for text in self._sent_early:
            actions.typed(text)
        self._sent_early = []

    @on(Prompt.Submitted)
    def _submitted(self, message: Prompt.Submitted) -> None:
        if self.actions:
            self.actions.typed(message.text)
        else:
            self._sent_early.append(message.text)

    def compose(self) -> ComposeResult:
        yield from (self.activity, self.prompt.menu)
        with Horizontal(id="prompt-row"):
            yield Static("❯", id="prompt-sign")
            yield self.prompt
        yield from (self.status, self.own_status)

    @property
    def transcript(self) -> "Transcript":
        assert self.shown
        return self.shown

    @property
    def has_draft(self) -> bool:
        return bool(self.prompt.text)

    @property
    def prompt_rows(self) -> int:
        """With the status lines below it."""
        return min(max(self.prompt.wrapped_document.height, 1), _MOST_PROMPT_ROWS) + 1 + self.own_status.display

    def type_ahead(self, text: str, *, erase: bool) -> None:
        """Take text that was meant for the prompt while a dialog was over it."""
        if self.app.screen_stack[-2] is not self:  # It was meant for a screen in between.
            return
        self.prompt.paste(text)
        if erase:
            self.prompt.action_delete_left()

    def send_draft(self) -> None:
        self.prompt.send()

    def make_room(self, rows: int) -> None:
        """Lift the transcript clear of a dialog: its last lines are what the question is about."""
        if self.shown and self.is_attached and self.app.is_running:
            below = self.size.height - self.activity.region.y
            self.shown.styles.margin = (0, 0, max(rows - below, 0), 0)

    def _action_for(self, key: str) -> str | None:
        actions = (action for action, keys in self.keys.items() if key in keys.split(","))
        return next((action for action in actions if action not in OF_THE_PROMPT), None)

    async def _takes_key(self, event: events.Key) -> bool:
        """Called in the prompt's own queue. Bindings would overtake the keys that were typed just before."""
        if self.actions:
            self.transcript.defer_repaint()
        if self._handed_over and self.app.focused is not self.prompt:
            self.app.post_message(events.Key(event.key, event.character))
            return True
        self._handed_over = False
        if event.key == "escape" and self.prompt.close_menu():
            return True
        action = self._action_for(event.key)
        undoes_clearing = self._has_just_cleared and event.key == "ctrl+z"
        self._has_just_cleared = False
        # These keys edit the prompt where their action has nothing to do.
        if undoes_clearing or (action == "suspend" and self.app.is_web):
            return False
        if action == "background":
            return bool(self.actions and self.actions.send_to_background())
        if action and (self.actions or action in ("cancel", "quit")):
            await self.run_action(action)
        if action in ("palette", "find", "help", "history") and self.actions:
            self._handed_over = True  # The keys that are waiting behind this one were meant for what it opens.
            with contextlib.suppress(TimeoutError):
                async with time_limit(_OPENING_SECONDS):
                    while self.app.focused in (self.prompt, None):
                        await asyncio.sleep(0.01)
        return action is not None

    async def on_key(self, event: events.Key) -> None:
        action = self._action_for(event.key)
        if self._find and (event.key == "escape" or action in ("interrupt", "cancel")):
            self._close_find()
        elif self._find and action and action in ("find", "expand", "page_up", "page_down", "follow"):
            await self.run_action(action)
        else:
            return
        event.prevent_default().stop()

    def open(self, what: str, argument: str = "") -> None:
        if self.actions:
            self.actions.open(what, argument)

    def _interrupt(self) -> None:
        if self.actions:
            self.actions.interrupt()

    def on_transcript_cited(self, message: "Transcript.Cited") -> None:
        self.open("evidence", str(message.entry))

    def action_interrupt(self) -> None:
        is_second = time.monotonic() - self._escape_pressed < _SECOND_ESCAPE_SECONDS
        self._escape_pressed = float("-inf") if self.activity.busy or is_second else time.monotonic()
        if is_second and not self.activity.busy:
            self.open("rewind")
        else:
            self._interrupt()

    def action_history(self) -> None:
        self.open("history")

    def action_background(self) -> None:
        if self.actions:
            self.actions.send_to_background()

    async def action_suspend(self) -> None:
        await self.app.run_action("suspend_to_the_shell")

    def action_cancel(self) -> None:
        if self.app.is_web and self.shown and self.shown.copy_selection():
            return
        if self.prompt.text:
            self.prompt.value = ""
            self._has_just_cleared = True  # Ctrl+Z brings it back.
        elif not (self.actions and self.actions.drop_images()):
            self._interrupt()
            self._quit_if_repeated("cancel")

    def action_quit(self) -> None:
        if self.prompt.text:
            self.prompt.action_delete_right()
        elif self.activity.queued:
            self._quit_if_repeated("quit")
        else:
            self.app.exit()

    def _quit_if_repeated(self, action: str) -> None:
        if time.monotonic() - self._quit_pressed < _SECOND_PRESS_SECONDS:
            self.app.exit()
        self._quit_pressed = time.monotonic()
        self.activity.flash(f"Press {label(self.keys[action])} again to quit", _SECOND_PRESS_SECONDS)

    def action_expand(self) -> None:
        self.transcript.expanded = not self.transcript.expanded

    def action_switch_mode(self) -> None:
        if self.actions:
            self.actions.switch_mode()

    def action_page_up(self) -> None:
        self.transcript.scroll_lines(-max(self.transcript.size.height - 2, 1))

    def action_page_down(self) -> None:
        self.transcript.scroll_lines(max(self.transcript.size.height - 2, 1))

    def action_follow(self) -> None:
        self.transcript.follow()

    async def action_find(self) -> None:
        if self._find:
            return self._find.action_step(True)
        from enki_tui.tui.screens.find import FindBar

        self._find = FindBar(self.transcript)
        await self.mount(self._find, before=self.status)
        self.query_one("#prompt-row").display = False
        return self.set_focus(self._find.query_one("Input"))

    def _close_find(self) -> None:
        find = self._find
        self._find = None
        if find:
            self.query_one("#prompt-row").display = True
            self.set_focus(self.prompt)
            find.remove()

    def action_editor(self) -> None:
        self.open("editor")

    def on_click(self, event: events.Click) -> None:
        # The app has the mouse, so the terminal cannot paste.
        if event.button == _RIGHT_BUTTON and not self.app.is_web:
            self.action_paste()

    def action_paste(self) -> None:
        self.open("paste")

    def action_palette(self) -> None:
        self.open("palette")

    def action_help(self) -> None:
        self.open("help")
