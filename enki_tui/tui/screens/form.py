"""An MCP server's question. Its fields open only on a key, since it may come while the user is typing."""

import asyncio
from typing import Any

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widget import Widget
from textual.widgets import Input, Select, Static

from enki_tui.core.forms import Form, FormAnswer, FormField
from enki_tui.core.text import one_line, plain, spelled_out
from enki_tui.tui.screens.dialog import AwaitedDialog, Behind
from enki_tui.tui.widgets import Choice, ChoiceList, KeyHints
from enki_tui.tui.widgets.field import Field


class _Ticks(ChoiceList):
    """Textual's SelectionList marks its choices by colour alone."""

    BINDINGS = [Binding("space", "select")]

    def __init__(self, labels: list[str], ticked: set[int]) -> None:
        super().__init__()
        self._labels = labels
        self.ticked = ticked

    def on_mount(self) -> None:
        self._draw()

    def _draw(self) -> None:
        marks = ("[x]" if place in self.ticked else "[ ]" for place in range(len(self._labels)))
        self.choices = [Choice(str(place), f"{mark} {self._labels[place]}") for place, mark in enumerate(marks)]

    def on_option_list_option_selected(self, message: ChoiceList.OptionSelected) -> None:
        self.ticked ^= {message.option_index}
        self._draw()


class _Row(Vertical):
    def __init__(self, field: FormField) -> None:
        super().__init__(classes="row")
        self.field = field
        self.control = _control_for(field)
        self._fault = Static(classes="fault")

    def compose(self) -> ComposeResult:
        title = one_line(self.field.title, 100) + (" *" if self.field.required else "")
        about = plain(self.field.description)
        yield Static(Content.assemble((title, "bold"), (f"  {about}", "$text-muted")), classes="label")
        yield from (self.control, self._fault)

    def on_input_changed(self) -> None:
        self.remove_class("wrong")

    def value(self) -> Any:
        """Raises ValueError, and shows it."""
        self.remove_class("wrong")
        try:
            return self._read()
        except ValueError as error:
            self._fault.update(Content(plain(str(error))))
            self.add_class("wrong")
            raise

    def _read(self) -> Any:
        field = self.field
        control = self.control
        if isinstance(control, _Ticks):
            chosen = [field.choices[place][0] for place in sorted(control.ticked)]
            return field.checked(chosen if chosen or field.required or field.default else None)
        if isinstance(control, Select):
            return field.checked(None if control.selection is None else field.choices[control.selection][0])
        assert isinstance(control, Input)
        return field.read(control.value)


def _control_for(field: FormField) -> Widget:
    labels = [(Content(one_line(label, 200)), place) for place, (_, label) in enumerate(field.choices)]
    chosen = [place for place, (value, _) in enumerate(field.choices) if value in field.default_values]
    if labels and field.kind == "array":
        return _Ticks([label for _, label in field.choices], set(chosen))
    if labels:
        first = chosen[0] if chosen else Select.NULL
        return Select(labels, prompt="Enter shows the choices", allow_blank=not chosen, value=first, compact=True)
    return Field(field.shown_default, plain(field.hint), compact=True)


class FormScreen(AwaitedDialog[FormAnswer], inherit_bindings=False):
    """Shows a `Form`, and resolves a future with the values."""

    BINDINGS = [
        Binding("escape,ctrl+c", "back"),
        Binding("ctrl+s", "send", priority=True),
        Binding("tab", "app.focus_next", priority=True),
        Binding("shift+tab", "app.focus_previous", priority=True),
    ]

    def __init__(self, form: Form, answer: asyncio.Future[FormAnswer], behind: Behind) -> None:
        super().__init__(behind, ("y", "n"), answer)
        self._form = form
        self._rows = [_Row(field) for field in form.fields]

    def compose(self) -> ComposeResult:
        form = self._form
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(f"The MCP server {one_line(form.server, 40)} asks")
            with VerticalScroll(id="details"):
                yield Static(Content(plain(form.message)))
                if subject := spelled_out(form.url) or ", ".join(one_line(field.title, 60) for field in form.fields):
                    yield Static(Content(subject), id="subject")
                yield from self._rows
            yield KeyHints(("y", form.yes_means), ("n", "decline"), ("Esc", "cancel"), id="keys")

    def answered(self, key: str) -> None:
        if key == "n" or not self._rows:
            return self._resolve("decline" if key == "n" else {})
        self.listening = self.query_one("#details").can_focus = False
        self.add_class("filling")
        self.query_one(KeyHints).hints = (("Tab", "next"), ("Space", "choose"), ("Ctrl+S", "send"), ("Esc", "cancel"))
        self.set_focus(self._rows[0].control, scroll_visible=False)
        return self.watch(self.query_one("#details"), "virtual_size", self.on_resize)

    @on(Input.Submitted)
    def _entered(self, message: Input.Submitted) -> None:
        if message.input is self._rows[-1].control:
            self.action_send()
        else:
            self.focus_next()

    def action_send(self) -> None:
        values = {}
        wrong = []
        for row in self._rows:
            try:
                values[row.field.name] = None if self.listening else row.value()
            except ValueError:
                wrong.append(row)
        if wrong:
            self.set_focus(wrong[0].control, scroll_visible=False)
            self.call_after_refresh(wrong[0].scroll_visible, animate=False)
        elif not self.listening:
            self._resolve({name: value for name, value in values.items() if value is not None})

    def action_back(self) -> None:
        self._resolve("cancel")
