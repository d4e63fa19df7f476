"""Where the user types."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from textual import events
from textual.message import Message
from textual.reactive import var
from textual.timer import Timer

from enki_tui.core.completions import Completions
from enki_tui.core.text import plain
from enki_tui.tui.widgets.completion_menu import CompletionMenu
from enki_tui.tui.widgets.editor import Editor
from enki_tui.tui.widgets.typed import typed_character
from enki_tui.tui.widgets.working import start

Completer = Callable[[str], Awaitable[Completions]]
_BURST_SECONDS = 0.012
_REST_OF_A_PASTE_SECONDS = 0.1
_COMMAND = re.compile(r"/[A-Za-z][\w-]*( .*)?")
_PASTED = {"enter": "\n", "tab": "\t"}


class Prompt(Editor):
    """A multi-line message editor with history, completion and folded pastes. It posts `Submitted` on Enter."""

    DEFAULT_CSS = """
    Prompt, Prompt:focus {
        height: auto;
        max-height: 40vh;
        padding: 0;
        border: none;
        background: $surface;
        scrollbar-size-vertical: 1;
    }
    """

    earlier: var[Sequence[str]] = var(())
    """The history that Up and Down go through, the oldest first. Each message that is sent is added to it."""
    completer: var[Completer | None] = var(None)
    """Called with the text before the cursor. The completions that it returns are shown in `menu`."""
    keys: var[Mapping[str, str]] = var({"send": "enter", "newline": "ctrl+j,shift+enter,alt+enter", "complete": "tab"})
    """The keys of each action, with commas between."""

    @dataclass
    class Submitted(Message):
        """The user has sent this text."""

        text: str

    def __init__(self, placeholder: str = "", *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(placeholder, id=id, classes=classes)
        self.menu = CompletionMenu()
        """Mount it wherever the choices should show."""
        self.takes_up: Callable[[], bool] = lambda: False
        """Called before Up moves through the history. Returns True if it has handled the key."""
        self.takes_key: Callable[[events.Key], Awaitable[bool]] | None = None
        """Called with each key before the prompt handles it. Returns True if it has handled the key."""
        self.menu.when_clicked = self._accept
        self._last_key_at = float("-inf")
        self._waiting_enter: Timer | None = None
        self._is_pasting = False
        self._steps_back = 0
        self._edits: dict[int, str] = {}  # Edited history entries, by steps back. The unsent draft is at 0.
        self._offered_for: str | None = None  # The text that the menu's choices were made for.
        self._declined: str | None = None  # The text for which the menu was closed.

    def restore(self, texts: Sequence[str]) -> None:
        """Put back messages that were never delivered, before what has been typed since."""
        if texts:
            self.value = "\n".join(filter(None, (*texts, self.value)))
            self.close_menu()

    def close_menu(self) -> bool:
        """Close the menu until the text changes, and return whether it was open."""
        was_open = bool(self.menu.completions.choices)
        self._declined = self._before_cursor
        self.menu.completions = Completions()
        return was_open

    @property
    def _before_cursor(self) -> str:
        return self.get_text_range((0, 0), self.cursor_location)

    async def on_key(self, event: events.Key) -> None:
        action = next((action for action, keys in self.keys.items() if event.key in keys.split(",")), event.key)
        follows_at_once = event.time - self._last_key_at < _BURST_SECONDS
        self._last_key_at = event.time
        self._is_pasting = follows_at_once and self._is_pasting
        if self._waiting_enter:
            self._decide_on_enter(
                is_line_break=follows_at_once and bool(typed_character(event) or event.key in _PASTED)
            )
        if self._is_pasting and event.key in _PASTED:
            self.insert(_PASTED[event.key])
        elif self.takes_key and await self.takes_key(event):
            pass
        elif action == "send" and event.key == "enter" and follows_at_once and not _COMMAND.fullmatch(self.text):
            self._waiting_enter = self.set_timer(
                _REST_OF_A_PASTE_SECONDS, partial(self._decide_on_enter, is_line_break=False)
            )
        elif action == "send":
            self.send()
        elif action == "newline":
            self.insert("\n")
        elif action == "complete":
            if not self.open_paste():
                if self._offered_for != self._before_cursor or not self.menu.completions.choices:
                    await self._offer(self._before_cursor)
                self._accept()
        elif not event.is_printable and (character := typed_character(event)):
            self.insert(character)
        elif not (self._step(action) or await self._run_edit_key(event.key)):
            return
        event.prevent_default().stop()

    def _decide_on_enter(self, *, is_line_break: bool) -> None:
        """A terminal without bracketed paste types what is pasted. Nobody types text on both sides of Enter so fast."""
        if timer := self._waiting_enter:
            timer.stop()
            self._waiting_enter = None
            self._is_pasting = is_line_break
            if is_line_break:
                self.insert("\n")
            else:
                self.send()

    def send(self) -> None:
        completions = self.menu.completions
        before = self._before_cursor
        unfinished = completions.eager and before[completions.start :] not in dict(completions.choices)
        if self._offered_for == before and completions.choices and (self.menu.index or unfinished):
            self._accept()
        elif (text := self.value).strip():
            if not self.earlier or self.earlier[-1] != text:
                self.earlier = [*self.earlier, text]
            self._steps_back = 0
            self._edits = {}
            self.post_message(self.Submitted(text))
            self.clear()

    def _step(self, key: str) -> bool:
        """Handle Up and Down: move through the menu, or on the first or last line through the history."""
        if not (direction := {"up": -1, "down": 1}.get(key)):
            return False
        if choices := self.menu.completions.choices:
            self.menu.index = (self.menu.index + direction) % len(choices)
            return True
        at_edge = self.navigator.is_first_wrapped_line if direction < 0 else self.navigator.is_last_wrapped_line
        if not at_edge(self.cursor_location):
            return False
        if direction < 0 and self.takes_up():
            return True
        if not 0 <= self._steps_back - direction <= len(self.earlier):
            return False
        if self.value or not self._steps_back:
            self._edits[self._steps_back] = self.value
        self._steps_back -= direction
        self.value = (
            self._edits[self._steps_back] if self._steps_back in self._edits else self.earlier[-self._steps_back]
        )
        self.close_menu()
        return True

    def on_text_area_selection_changed(self) -> None:
        if not self.text and self._steps_back:
            self._steps_back = 0
            self._edits = {}
        if self.completer and (before := self._before_cursor) != self._declined:
            start(self, partial(self._offer, before), "completion")

    async def _offer(self, before: str) -> None:
        self._declined = None
        completions = await self.completer(before) if self.completer else Completions()
        if before == self._before_cursor and before != self._declined:
            self.menu.completions = completions
            self._offered_for = before

    def _accept(self) -> None:
        completions = self.menu.completions
        row, column = self.cursor_location
        if completions.choices:
            text = plain(completions.choices[self.menu.index][0])
            typed = len(self._before_cursor) - completions.start
            self.menu.completions = Completions()
            self.replace(text if text.endswith("/") else f"{text} ", (row, max(column - typed, 0)), (row, column))
