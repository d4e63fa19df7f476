"""A list of plain-text choices, each with a faint remark."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.style import Style
from textual.content import Content
from textual.reactive import var
from textual.strip import Strip
from textual.widgets import OptionList

from enki_tui.core.text import one_line


class Choice(NamedTuple):
    """One option of a `ChoiceList`. `value` identifies it, and `label` is what the user sees."""

    value: str
    label: str
    remark: str = ""
    below: str = ""  # A second line.
    depth: int = 0  # Indents it under the nearest earlier choice of a smaller depth.


class ChoiceList(OptionList):
    """A list from which the user picks one `Choice`. Labels are shown as plain text, never as markup."""

    DEFAULT_CSS = """
    ChoiceList, ChoiceList:focus {
        height: auto;
        padding: 0;
        border: none;
        background: $background;
        background-tint: transparent;
        text-wrap: nowrap;
        text-overflow: ellipsis;
        scrollbar-size-vertical: 1;
    }
    """

    choices: var[Sequence[Choice]] = var((), init=False)
    """Setting this keeps the highlight on the same value, if that is still there."""

    @property
    def chosen(self) -> Choice | None:
        return None if self.highlighted is None else self.choices[self.highlighted]

    def render_line(self, y: int) -> Strip:
        """Show the highlight in reverse video if the theme has only the terminal's ANSI colours."""
        strip = super().render_line(y)
        line = self.scroll_offset.y + y
        is_highlighted = line < len(self._lines) and self._lines[line][0] == self.highlighted
        return strip.apply_style(Style(reverse=True)) if is_highlighted and self.app.native_ansi_color else strip

    def go_to(self, value: str) -> None:
        """Highlight the choice with this value, or else the first one."""
        indexes = (index for index, choice in enumerate(self.choices) if choice.value == value)
        self.highlighted = next(indexes, 0 if self.choices else None)

    def watch_choices(self, old: Sequence[Choice], new: Sequence[Choice]) -> None:
        value = "" if self.highlighted is None else old[self.highlighted].value
        width = min(max((Content(choice.label).cell_length for choice in new if not choice.below), default=0), 32)
        self.set_options([_drawn(choice, width) for choice in new])
        self.go_to(value)


def _drawn(choice: Choice, width: int) -> Content:
    indent = "  " * min(choice.depth, 5)
    branch = "└ " if choice.depth else ""
    label = Content(f" {indent[2:]}{branch}{one_line(choice.label, 200)}")
    line = label.extend_right(max(width + 1 - label.cell_length, 0) + 2)
    below = f"\n {indent}{one_line(choice.below, 200)}" if choice.below else ""
    return line + Content.styled(one_line(choice.remark, 200) + below, "dim")
