"""A dialog that one key answers.

It can open while the user is typing, and their words are full of such keys. So a key answers only if it stands alone:
the keyboard is quiet for a moment before it and after it. Everything else goes to the prompt, where it was meant.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from typing import Generic, Protocol, TypeVar

from textual import events
from textual.screen import ModalScreen
from textual.timer import Timer
from textual.widget import Widget

from enki_tui.core.text import counted
from enki_tui.tui.widgets import DiffView
from enki_tui.tui.widgets.key_hints import ClickableKeys
from enki_tui.tui.widgets.typed import typed_character

Result = TypeVar("Result")
Given = TypeVar("Given")
QUIET_BEFORE_SECONDS = 0.7
_CLICKS_AFTER_SECONDS = 0.4
_SHARE_OF_THE_SCREEN = 0.55
_LAYOUT_PASSES = 5  # One size changes another. They settle in two or three, and must never spin if they do not.
QUIET_AFTER_SECONDS = 0.35
QUIET_AFTER_A_WORD_SECONDS = 2


class Behind(Protocol):
    """The screen that the dialog lies over."""

    @property
    def has_draft(self) -> bool: ...

    @property
    def prompt_rows(self) -> int: ...

    def type_ahead(self, text: str, *, erase: bool) -> None: ...

    def send_draft(self) -> None: ...

    def make_room(self, rows: int) -> None: ...


class KeyDialog(ModalScreen[Result], inherit_bindings=False):
    """Compose a #dialog with a scrolling #details in it."""

    CSS_PATH = "dialog.tcss"
    DEFAULT_CLASSES = "dialog"
    AUTO_FOCUS = "#details"
    VERTICAL_BREAKPOINTS = [(0, "cramped"), (18, "roomy")]

    def __init__(self, behind: Behind, keys: Collection[str]) -> None:
        super().__init__()
        self.behind = behind
        self.listening = True
        self.takes_keys = True  # Or only clicks.
        self._keys = keys
        self._pressed = ""  # An answer's key, until it proves to stand alone.
        self._quiet: Timer | None = None
        self._diff_height = 0
        self._passes_left = _LAYOUT_PASSES
        self._more = ""
        self._opened_at = time.monotonic()

    def answered(self, key: str) -> None:
        raise NotImplementedError

    def on_mount(self) -> None:
        self._opened_at = time.monotonic()
        self._wait_for_quiet()
        self.screen_layout_refresh_signal.subscribe(self, lambda _: self._measured())
        for diff in self.query(DiffView):
            self.watch(diff, "virtual_size", self.on_resize)

    @property
    def has_pressed_key(self) -> bool:
        return bool(self._pressed)

    @property
    def takes_clicks(self) -> bool:
        """Not at once: it may have opened under a pointer that was about to click something else."""
        return time.monotonic() - self._opened_at > _CLICKS_AFTER_SECONDS

    def on_clickable_keys_pressed(self, message: ClickableKeys.Pressed) -> None:
        if self.listening and len(message.key) == 1 and message.key in self._keys:
            message.stop()
            if self.takes_clicks and self.is_active:
                self.answered(message.key)

    def on_unmount(self) -> None:
        self.behind.make_room(0)

    def on_screen_resume(self) -> None:
        self.on_resize()

    def on_resize(self) -> None:
        self._passes_left = _LAYOUT_PASSES
        self.call_after_refresh(self._measured)

    def _measured(self) -> None:
        """After each layout, since only then do the sizes hold."""
        for details in self.query("#details"):
            dialog = self.query_one("#dialog")
            if self._passes_left:
                self._passes_left = self._passes_left - 1 if self._fit(dialog, details) else _LAYOUT_PASSES
            more = (
                f"{counted(details.max_scroll_y, 'more line')}: scroll with ↓ or PgDn" if details.max_scroll_y else ""
            )
            if more != self._more:
                dialog.border_subtitle = self._more = more
            if self.is_active:
                self.behind.make_room(self.size.height - dialog.region.y)

    def _fit(self, dialog: Widget, details: Widget) -> bool:
        """The details give way, so that the keys stay in view. Returns whether a size has changed."""
        changed = False
        below = 0 if self.has_class("cramped") else self.behind.prompt_rows
        if dialog.styles.margin.bottom != below:
            dialog.styles.margin = (0, 0, below, 0)
            changed = True
        others = (child for child in dialog.children if child is not details and child.display)
        taken = sum(child.outer_size.height + child.styles.margin.height for child in others)
        room = self.size.height - taken - dialog.gutter.height - dialog.styles.margin.height
        height = max(min(room, round(self.size.height * _SHARE_OF_THE_SCREEN)), 1)
        wanted = min(max(details.virtual_size.height, 1), height)
        if details.styles.max_height is None or details.styles.max_height.value != height:
            details.styles.max_height = height
            changed = True
        if isinstance(details, DiffView) and self._diff_height != wanted:
            self._diff_height = wanted
            details.styles.height = wanted
            changed = True
        return changed

    def on_key(self, event: events.Key) -> None:
        key = typed_character(event)
        if not self.listening:
            return
        if self.takes_keys and self.has_class("armed") and not self._pressed and key.lower() in self._keys:
            self._pressed = key
            # In mid-sentence, "a" is also a word.
            may_be_a_word = key.lower() == "a" and self.behind.has_draft
            self._after(QUIET_AFTER_A_WORD_SECONDS if may_be_a_word else QUIET_AFTER_SECONDS, self._decide)
        elif event.key == "enter" and self._pressed:
            self._decide()
        elif key or self._pressed or event.key in ("enter", "backspace"):
            line_break = "\n" if event.key == "enter" and self.behind.has_draft else ""
            self._take_as_text(key + line_break, erase=event.key == "backspace")

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        self._take_as_text(event.text)

    def _take_as_text(self, text: str, *, erase: bool = False) -> None:
        typed = self._pressed + text
        self._pressed = ""
        self._wait_for_quiet()
        self.pass_on(typed, erase=erase)

    def pass_on(self, text: str, *, erase: bool) -> None:
        self.behind.type_ahead(text, erase=erase)
        self.on_resize()  # The prompt may have grown.

    def _wait_for_quiet(self) -> None:
        self.remove_class("armed")
        self._after(QUIET_BEFORE_SECONDS, lambda: self.add_class("armed"))

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        if self._quiet:
            self._quiet.stop()
        self._quiet = self.set_timer(seconds, action)

    def _decide(self) -> None:
        key = self._pressed.lower()
        self._pressed = ""
        if key and self.is_active:
            self.answered(key)


class AwaitedDialog(KeyDialog[None], Generic[Given], inherit_bindings=False):
    """It closes once its future is done, which it also is when the asker gives up."""

    def __init__(self, behind: Behind, keys: Collection[str], answer: asyncio.Future[Given]) -> None:
        super().__init__(behind, keys)
        self._answer = answer
        answer.add_done_callback(lambda _: self.call_later(self._close_if_resolved))

    def _resolve(self, answer: Given) -> None:
        if not self._answer.done():
            self._answer.set_result(answer)

    def on_screen_resume(self) -> None:
        self._close_if_resolved()

    def _close_if_resolved(self) -> None:
        if self._answer.done() and self.is_active:
            self.dismiss()
