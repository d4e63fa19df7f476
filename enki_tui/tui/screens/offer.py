"""A dialog for a choice that a command offers. It ends with the chosen command, or with None."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from enki_tui.core.text import plain
from enki_tui.core.views import Offer
from enki_tui.drawing.view_blocks import rows_table
from enki_tui.tui.screens.dialog import Behind, KeyDialog
from enki_tui.tui.widgets import KeyHints
from enki_tui.tui.widgets.look import look_of


class OfferScreen(KeyDialog[str | None], inherit_bindings=False):
    """Shows an `Offer`."""

    BINDINGS = [Binding("escape,ctrl+c", "dismiss", priority=True)]

    def __init__(self, offer: Offer, behind: Behind) -> None:
        self._commands = {option.key: option.command for option in offer.options}
        super().__init__(behind, self._commands)
        self._offer = offer

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(plain(self._offer.title))
            with VerticalScroll(id="details"):
                yield Static(rows_table(self._offer.rows, look_of(self.app)))
            yield Static(Content(plain(self._offer.remark)), id="remark")
            yield KeyHints(
                *((option.key, option.label) for option in self._offer.options), ("Esc", "cancel"), id="keys"
            )

    def answered(self, key: str) -> None:
        self.dismiss(self._commands[key])
