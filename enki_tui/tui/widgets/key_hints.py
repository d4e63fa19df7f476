"""A line that says what the keys do."""

from collections.abc import Sequence

from textual.content import Content
from textual.reactive import reactive
from textual.widget import Widget

from enki_tui.core.text import plain


class KeyHints(Widget):
    """A line of keys, each followed by what it does."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "KeyHints { height: auto; }"

    hints: reactive[Sequence[tuple[str, str]]] = reactive((), layout=True)
    """Each is a key and what it does."""

    def __init__(self, *hints: tuple[str, str], id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.set_reactive(KeyHints.hints, hints)

    def render(self) -> Content:
        hints = (Content.assemble((plain(key), "bold $primary"), f" {plain(does)}") for key, does in self.hints)
        return Content("  ").join(hints)
