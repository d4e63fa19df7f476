"""A dialog for a choice that a command offers. It ends with the chosen command, or with None."""

from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from enki_tui.core.text import plain
from enki_tui.core.views import Offer


class OfferScreen(ModalScreen[str | None], inherit_bindings=False):
    CSS_PATH = "dialog.tcss"
    DEFAULT_CLASSES = "dialog armed"
    AUTO_FOCUS = "#details"
    BINDINGS = [Binding("escape,ctrl+c", "dismiss", priority=True)]

    def __init__(self, offer: Offer) -> None:
        super().__init__()
        self._offer = offer

    def compose(self) -> ComposeResult:
        grid = Table.grid(padding=(0, 2, 0, 0))
        grid.add_column(no_wrap=True, style="bold")
        grid.add_column(overflow="fold")
        for row in self._offer.rows:
            grid.add_row(*(Text(plain(text)) for text in row))
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(plain(self._offer.title))
            with VerticalScroll(id="details"):
                yield Static(grid)
            yield Static(Content(plain(self._offer.remark)), id="remark")
            keys = [*((option.key, option.label) for option in self._offer.options), ("Esc", "cancel")]
            choices = (Content.assemble((key, "bold $primary"), f" {meaning}") for key, meaning in keys)
            yield Static(Content("   ").join(choices), id="keys")

    def on_key(self, event: events.Key) -> None:
        for option in self._offer.options:
            if event.key.lower() == option.key and self.is_active:
                self.dismiss(option.command)
