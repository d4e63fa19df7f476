"""The model's question: options to pick from, and a line for an answer of one's own."""

import asyncio
from collections.abc import Callable

from textual import events, on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Input, Static

from enki_tui.core.forms import FormAnswer, ModelQuestion
from enki_tui.core.text import plain
from enki_tui.tui.screens.dialog import AwaitedDialog, Behind
from enki_tui.tui.widgets import KeyHints
from enki_tui.tui.widgets.field import Field
from enki_tui.tui.widgets.typed import typed_character


class QuestionScreen(AwaitedDialog[FormAnswer], inherit_bindings=False):
    """Shows a `ModelQuestion`. What is typed goes into the answer, unless the prompt holds a draft."""

    BINDINGS = [
        Binding("escape,ctrl+c", "back", priority=True),
        Binding("tab", "type", priority=True),
        Binding("up", "move(-1)", priority=True),
        Binding("down", "move(1)", priority=True),
    ]

    def __init__(
        self,
        question: ModelQuestion,
        answer: asyncio.Future[FormAnswer],
        behind: Behind,
        interrupt: Callable[[], object],
    ) -> None:
        super().__init__(behind, [str(place) for place in range(1, len(question.options) + 1)], answer)
        self._question = question
        self._interrupt = interrupt
        self._ticked: set[int] = set()
        self._highlighted: int | None = None
        self._numbers = [Static(classes="number") for _ in question.options]
        self._rows = [
            Horizontal(number, Static(Content(option), classes="text"), classes="option")
            for number, option in zip(self._numbers, question.options, strict=True)
        ]
        self._field = Field(placeholder="Your own answer", compact=True, select_on_focus=False, id="reason")
        self._hints = KeyHints(id="keys")

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = "A question for you"
            with VerticalScroll(id="details"):
                yield Static(Content(plain(self._question.message)), id="question")
                yield from self._rows
            yield from (self._field, self._hints)

    def on_mount(self) -> None:
        self._draw()

    def _draw(self) -> None:
        question = self._question
        place = self._highlighted
        for at, (row, number) in enumerate(zip(self._rows, self._numbers, strict=True)):
            number.update(Content(f" {at + 1} " + f"[{'x' if at in self._ticked else ' '}] " * question.multiple))
            row.set_class(at == place, "highlighted")
        hints = [("Tab", "type an answer")] if self.listening else []
        if not self.listening or question.multiple or place is not None:
            hints.insert(0, ("Enter", "send"))
        if self.listening and question.multiple and place is not None:
            hints.insert(0, ("Space", "tick"))
        self._hints.hints = (*hints, ("Esc", "interrupt" if self.listening else "back"))

    def answered(self, key: str) -> None:
        self._pick(int(key) - 1)

    def on_click(self, event: events.Click) -> None:
        for place, row in enumerate(self._rows):
            if self.takes_clicks and event.button == 1 and event.widget and row in event.widget.ancestors_with_self:
                self._pick(place)

    def _pick(self, place: int) -> None:
        self._ticked = self._ticked ^ {place} if self._question.multiple else {place}
        if self._question.multiple:
            self._draw()
        else:
            self._send()

    @on(Input.Submitted)
    def _send(self) -> None:
        chosen = [self._question.options[place] for place in sorted(self._ticked)]
        text = "" if self.listening else self._field.value.strip()
        self._resolve({"chosen": chosen, "text": text} if chosen or text else "decline")

    def on_key(self, event: events.Key) -> None:
        """Enter and Space count only once an arrow or a tick has shown that the user is looking at this."""
        place = self._highlighted
        if not self.listening and (character := typed_character(event)):  # It was on its way before the line opened.
            self._field.insert_text_at_cursor(character)
        if not self.listening or self.has_pressed_key:
            return
        if event.key == "enter" and self._ticked:
            self._send()
        elif place is not None and (event.key == "enter" or (event.key == "space" and self._question.multiple)):
            self._pick(place)
        elif event.key == "enter" and self.behind.has_draft:  # What was typed has gone to the draft, and sends nothing.
            self._set_typing(True)
        else:
            return
        event.prevent_default()

    def pass_on(self, text: str, *, erase: bool) -> None:
        if self.behind.has_draft and self._highlighted is None and not self._ticked:
            super().pass_on(text, erase=erase)
        elif text.strip():
            self._field.insert_text_at_cursor(text)
            self._set_typing(True)

    def action_move(self, by: int) -> None:
        if count := len(self._question.options):
            place = self._highlighted
            self._highlighted = (place + by) % count if place is not None else 0 if by > 0 else count - 1
            self._rows[self._highlighted].scroll_visible(animate=False)
            self._draw()

    def action_type(self) -> None:
        self._set_typing(True)

    def _set_typing(self, is_typing: bool) -> None:
        self.listening = not is_typing
        self.set_class(is_typing, "asking")
        self.add_class("armed")
        self.set_focus(self._field if is_typing else self.query_one("#details"))
        self._draw()
        self.on_resize()

    def action_back(self) -> None:
        if self.listening:
            self._interrupt()
        else:
            self._set_typing(False)
