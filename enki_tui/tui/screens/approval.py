"""The approval dialog.

It can open while the user is typing, and their words are full of o, a and d. So a key answers only if it stands alone:
the keyboard is quiet for a moment before it and after it. Everything else goes to the prompt, where it was meant.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.timer import Timer
from textual.widgets import Static

from enki_tui.core.ports import Answer, Question
from enki_tui.core.text import counted, plain, spelled_out

QUIET_BEFORE_SECONDS = 0.7
QUIET_AFTER_SECONDS = 0.35
QUIET_AFTER_A_WORD_SECONDS = 2


class Behind(Protocol):
    """The screen that the dialog lies over."""

    @property
    def has_draft(self) -> bool: ...

    def type_ahead(self, text: str, *, erase: bool) -> None: ...

    def make_room(self, rows: int) -> None: ...

    def action_interrupt(self) -> None: ...


class ApprovalScreen(ModalScreen[None], inherit_bindings=False):
    CSS_PATH = "dialog.tcss"
    DEFAULT_CLASSES = "dialog"
    AUTO_FOCUS = "#details"
    BINDINGS = [Binding("escape,ctrl+c", "interrupt", priority=True)]

    def __init__(self, question: Question, answer: asyncio.Future[Answer], behind: Behind) -> None:
        super().__init__()
        self._question = question
        self._answer = answer
        self._behind = behind
        self._answers: dict[str, Answer] = {"o": "once", "d": "deny"}
        if question.always:
            self._answers["a"] = "always"
        self._pressed = ""  # An answer's key, until it proves to stand alone.
        self._quiet: Timer | None = None

    def compose(self) -> ComposeResult:
        question = self._question
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(f"Allow {spelled_out(question.tool)}?")
            with VerticalScroll(id="details"):
                yield Static(Content("\n".join(map(_on_one_line, question.reasons))))
                yield Static(Content(spelled_out(question.subject)), id="subject")
            always = [("a", f"always ({_on_one_line(question.always)})")] if question.always else []
            keys = [("o", "once"), *always, ("d", "deny"), ("Esc", "interrupt")]
            choices = (Content.assemble((key, "bold $primary"), f" {meaning}") for key, meaning in keys)
            yield Static(Content("   ").join(choices), id="keys")

    def on_mount(self) -> None:
        self._wait_for_quiet()

    def on_screen_resume(self) -> None:
        self.call_after_refresh(self._measured)

    def on_resize(self) -> None:
        self.call_after_refresh(self._measured)

    def _measured(self) -> None:
        for details in self.query("#details"):
            more = f"{counted(details.max_scroll_y, 'more line')}: scroll with ↓ or PgDn"
            dialog = self.query_one("#dialog")
            dialog.border_subtitle = more if details.max_scroll_y else ""
            if not self._answer.done():
                self._behind.make_room(dialog.outer_size.height)

    def on_key(self, event: events.Key) -> None:
        key = event.character if event.is_printable and event.character else ""
        if self.has_class("armed") and not self._pressed and key.lower() in self._answers:
            self._pressed = key
            # In mid-sentence, "a" is also a word.
            may_be_a_word = key.lower() == "a" and self._behind.has_draft
            self._after(QUIET_AFTER_A_WORD_SECONDS if may_be_a_word else QUIET_AFTER_SECONDS, self._decide)
        elif event.key == "enter" and self._pressed:
            self._decide()
        elif key or self._pressed or event.key in ("enter", "backspace"):
            line_break = "\n" * (event.key == "enter" and self._behind.has_draft)
            self._pass_on(key + line_break, erase=event.key == "backspace")

    def on_paste(self, event: events.Paste) -> None:
        event.stop()
        self._pass_on(plain(event.text))

    def action_interrupt(self) -> None:
        self._behind.action_interrupt()

    def _pass_on(self, text: str, *, erase: bool = False) -> None:
        self._behind.type_ahead(self._pressed + text, erase=erase)
        self._pressed = ""
        self._wait_for_quiet()

    def _wait_for_quiet(self) -> None:
        self.remove_class("armed")
        self._after(QUIET_BEFORE_SECONDS, lambda: self.add_class("armed"))

    def _after(self, seconds: float, action: Callable[[], object]) -> None:
        if self._quiet:
            self._quiet.stop()
        self._quiet = self.set_timer(seconds, action)

    def _decide(self) -> None:
        if self._pressed and not self._answer.done():
            self._answer.set_result(self._answers[self._pressed.lower()])


def _on_one_line(text: str) -> str:
    return spelled_out(text).replace("\n", "\\n")
