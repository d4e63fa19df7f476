"""One line of input."""

from textual import events
from textual.widgets import Input

from enki_tui.core.text import plain
from enki_tui.tui.widgets.typed import typed_character


class Field(Input):
    """An `Input` that removes control characters, which Textual's own would keep from a paste."""

    def validate_value(self, value: str) -> str:
        return plain(value).replace("\n", " ").replace("\t", " ")

    def on_key(self, event: events.Key) -> None:
        if not event.is_printable and (character := typed_character(event)):
            event.stop()
            self.insert_text_at_cursor(character)
