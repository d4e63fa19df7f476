"""One line of input."""

from textual.widgets import Input

from enki_tui.core.text import plain


class Field(Input):
    """Textual's own passes on the control characters of a paste."""

    def validate_value(self, value: str) -> str:
        return plain(value).replace("\n", " ").replace("\t", " ")
