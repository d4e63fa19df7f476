"""A dialog for a choice that a command offers. It ends with the chosen command, or with None."""

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import Vertical, VerticalScroll
from textual.content import Content
from textual.widgets import Static

from enki_tui.core.diffs import parse_diff
from enki_tui.core.text import plain
from enki_tui.core.views import Listing, Offer
from enki_tui.drawing.view_blocks import ListingBlock, rows_table
from enki_tui.tui.screens.dialog import Behind, KeyDialog
from enki_tui.tui.widgets import DiffView, KeyHints
from enki_tui.tui.widgets.look import look_of


class OfferScreen(KeyDialog[str | None], inherit_bindings=False):
    """Shows an `Offer`."""

    BINDINGS = [Binding("escape,ctrl+c", "dismiss", priority=True)]

    def __init__(self, offer: Offer, behind: Behind) -> None:
        self._commands = {option.key: option.command for option in offer.options}
        super().__init__(behind, self._commands)
        self._offer = offer
        self.takes_keys = not offer.is_typed

    def compose(self) -> ComposeResult:
        with Vertical(id="dialog") as dialog:
            dialog.border_title = Content(plain(self._offer.title))
            offer = self._offer
            if offer.diff:
                yield (diff := DiffView(id="details"))
                diff.show(parse_diff(offer.diff), [ListingBlock(Listing("", offer.rows), spaced=False)])
            else:
                with VerticalScroll(id="details"):
                    yield Static(
                        rows_table(offer.rows, look_of(self.app)) if offer.rows else Content(plain(offer.remark))
                    )
            if offer.rows:
                yield Static(Content(plain(offer.remark)), id="remark")
            yield KeyHints(
                *((option.key, option.label) for option in offer.options),
                ("Esc", "close" if offer.is_typed else "cancel"),
                id="keys",
            )

    def on_key(self, event: events.Key) -> None:
        if event.key == "enter" and self._offer.is_typed and self.behind.has_draft:
            event.prevent_default()
            self.dismiss()
            self.behind.send_draft()

    def answered(self, key: str) -> None:
        self.dismiss(self._commands[key])
