"""A line that says what the keys do. A click on one does the same."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual import events
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.reactive import reactive
from textual.style import Style
from textual.widget import Widget

from enki_tui.core.text import plain

_GAP = 2


def clickable(content: Content, key: str) -> Content:
    """In a `ClickableKeys`, a click on it stands for that key, or for that slash command."""
    return content.stylize(Style.from_meta({"key": key}))


class ClickableKeys(Widget):
    ALLOW_SELECT = False

    @dataclass
    class Pressed(Message):
        """The user has clicked this key, which is spelt as it is shown."""

        key: str

    def on_click(self, event: events.Click) -> None:
        if event.button == 1 and (key := event.style.meta.get("key")):
            event.stop()
            self.post_message(self.Pressed(key))


class KeyHints(ClickableKeys):
    """A line of keys, each followed by what it does. A click on one posts `Pressed`."""

    DEFAULT_CSS = "KeyHints { height: auto; text-wrap: nowrap; text-overflow: ellipsis; }"

    hints: reactive[Sequence[tuple[str, str]]] = reactive((), layout=True)
    """Each is a key and what it does."""

    def __init__(self, *hints: tuple[str, str], id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.set_reactive(KeyHints.hints, hints)

    def render(self) -> Content:
        return Content("\n").join(self._lines(self.size.width or self.app.size.width))

    def get_content_width(self, container: Size, viewport: Size) -> int:
        return self._lines(viewport.width)[0].cell_length

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def _lines(self, width: int) -> list[Content]:
        """A line never breaks between a key and its words."""
        lines = [Content()]
        for key, does in self.hints:
            hint = clickable(Content.assemble((plain(key), "bold $primary"), f" {plain(does)}"), key)
            if not lines[-1]:
                lines[-1] = hint
            elif lines[-1].cell_length + _GAP + hint.cell_length <= width:
                lines[-1] += Content(" " * _GAP) + hint
            else:
                lines.append(hint)
        return lines
