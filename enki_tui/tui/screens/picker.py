"""Small dialogs with one line of input: to choose from a list, or to give some text. Esc ends either with None."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, OptionList, Static

from enki_tui.core.text import plain
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints
from enki_tui.tui.widgets.field import Field

Result = TypeVar("Result")
_MOST_LISTED = 500
# For a screen where typing goes to an input, and these keys to the list below it.
LIST_BINDINGS: list[BindingType] = [
    Binding(key, f"move('{action}')", priority=True)
    for key, action in {"up": "cursor_up", "down": "cursor_down", "pageup": "page_up", "pagedown": "page_down"}.items()
]


class Panel(ModalScreen[Result | None], inherit_bindings=False):
    """A dialog that the user has opened. Esc closes it with None."""

    CSS_PATH = "dialog.tcss"
    DEFAULT_CLASSES = "dialog armed"
    VERTICAL_BREAKPOINTS = [(0, "cramped"), (18, "roomy")]
    BINDINGS = [Binding("escape,ctrl+c", "dismiss", priority=True)]


class TextQuestion(Panel[str]):
    """Asks for one line of text."""

    def __init__(self, title: str, value: str = "", placeholder: str = "", *, takes_empty: bool = False) -> None:
        super().__init__()
        self._if_empty = "" if takes_empty else None
        self._title = title
        self._input = Field(value, placeholder, compact=True)

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(plain(self._title))
            yield self._input
            yield KeyHints(("Enter", "accept"), ("Esc", "cancel"), id="keys")

    def on_input_submitted(self, message: Input.Submitted) -> None:
        self.dismiss(message.value.strip() or self._if_empty)


class Confirmation(Panel[bool]):
    """Asks for a yes or a no."""

    BINDINGS = [Binding("y,Y", "dismiss(True)"), Binding("n,N,enter", "dismiss")]

    def __init__(self, question: str, remark: str) -> None:
        super().__init__()
        self._question = question
        self._remark = remark

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(plain(self._question))
            yield Static(Content(plain(self._remark)))
            yield KeyHints(("y", "yes"), ("n", "no"), id="keys")


class Picker(Panel[str]):
    """A list that typing narrows. It closes with the chosen value."""

    AUTO_FOCUS = "Input"
    BINDINGS = LIST_BINDINGS

    def __init__(
        self,
        title: str,
        choices: Sequence[Choice],
        first: str = "",
        preview: Callable[[str], object] = lambda value: None,
        remark: str = "",
    ) -> None:
        super().__init__()
        self._title = title
        self._choices = choices
        self._first = first
        self._preview = preview
        self._input = Field(placeholder="Type to narrow", compact=True)
        self._list = ChoiceList()
        self._list.can_focus = False
        self._remark = Static(id="remark")
        self.remark(remark)

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(plain(self._title))
            yield from (self._input, self._list, self._remark)
            yield KeyHints(("Enter", "choose"), ("Esc", "cancel"), id="keys")

    def on_mount(self) -> None:
        self._narrow()
        self._list.go_to(self._first)

    def offer(self, choices: Sequence[Choice]) -> None:
        self._choices = choices
        if self.is_mounted:
            self._narrow()

    def remark(self, text: str) -> None:
        self._remark.update(Content(plain(text)))
        self._remark.display = bool(text)

    def _narrow(self) -> None:
        words = self._input.value.lower().split()
        fitting = (c for c in self._choices if all(word in f"{c.label} {c.remark}".lower() for word in words))
        self._list.choices = sorted(fitting, key=lambda c: not all(word in c.label.lower() for word in words))[
            :_MOST_LISTED
        ]
        self._list.styles.height = min(len(self._choices), max(self.app.size.height // 2, 1))

    def on_input_changed(self) -> None:
        self._narrow()
        self._list.go_to("" if self._input.value else self._first)

    async def action_move(self, action: str) -> None:
        await self._list.run_action(action)

    @on(OptionList.OptionHighlighted)
    def _highlighted(self) -> None:
        if (choice := self._list.chosen) and self.is_active:
            self._preview(choice.value)

    @on(Input.Submitted)
    @on(OptionList.OptionSelected)
    def _chosen(self) -> None:
        if (choice := self._list.chosen) and self.is_active:
            self.dismiss(choice.value)
