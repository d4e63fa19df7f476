"""The colours to draw with."""

from dataclasses import dataclass

from rich.style import Style


@dataclass(frozen=True)
class Look:
    """The styles that blocks are drawn with."""

    accent: Style
    faint: Style
    good: Style
    caution: Style
    bad: Style
    raised: Style
    code_style: str  # The name of a Pygments style.
    # By a diff line's sign: the background of the line, and of its changed words. Empty with only a terminal's colours.
    tints: tuple[tuple[str, Style, Style], ...] = ()
