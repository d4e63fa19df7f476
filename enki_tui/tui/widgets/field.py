"""One line of input."""

from textual.widgets import Input

from enki_tui.core.text import plain


class Field(Input):
    """An `Input` that removes control characters, which Textual's own would keep from a paste."""

    def validate_value(self, value: str) -> str:
        return plain(value).replace("\n", " ").replace("\t", " ")
