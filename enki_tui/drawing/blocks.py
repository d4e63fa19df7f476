"""The things that a transcript is made of. Each draws itself, but only once it is on screen."""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.style import Style
from rich.table import Table
from rich.text import Text

from enki_tui.core.entries import Image
from enki_tui.core.goals import OWN_FILES_CHANGED, GoalSummary
from enki_tui.core.text import counted, one_line, plain
from enki_tui.core.timeline import Stretch
from enki_tui.drawing.look import Look
from enki_tui.drawing.markdown_pieces import Piece

_FOLDED_MESSAGE_CHARACTERS = 3_000
_MESSAGE_CHARACTERS = 100_000  # More would take seconds to lay out.
_BYTES_A_LINE = 400
_INLINE_MARKS = re.compile(r"\]\([^()\s]*\)|[*`~\[\\]|\b_+|_+\b")


@dataclass(eq=False, kw_only=True)
class Block(ABC):
    """One item of a transcript, such as a message or a tool call, that can draw itself at any width."""

    spaced: bool = True  # A blank line comes before it.
    toggled: bool = False  # The user clicked it, so it is expanded if the others are folded, and vice versa.
    void: bool = False  # Part of a reply that was discarded.

    @abstractmethod
    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType | None: ...

    @property
    @abstractmethod
    def source(self) -> str:
        """All the text that it is drawn from."""

    @property
    def rendered_text(self) -> str:
        """Roughly the text that shows when it is drawn in full, without markup."""
        return self.source

    @property
    def folds(self) -> bool:
        return False

    @property
    def gutter(self) -> int:
        """The blank cells at the start of its lines that are not part of its text."""
        return 2 if self.folds else 0

    def guess_height(self) -> int:
        return 2 if self.spaced else 1


@dataclass(eq=False)
class UserBlock(Block):
    """A message from the user, with its images."""

    text: str
    images: tuple[Image, ...] = ()

    @property
    def source(self) -> str:
        return self.text

    @property
    def folds(self) -> bool:
        return len(self.text) > _FOLDED_MESSAGE_CHARACTERS

    @property
    def gutter(self) -> int:
        return 2

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        hidden = max(len(self.text) - (_MESSAGE_CHARACTERS if expanded else _FOLDED_MESSAGE_CHARACTERS), 0)
        text = Text(plain(self.text[: len(self.text) - hidden]).strip("\n"), Style(bold=True))
        if hidden:
            text.append(f"\n… {counted(hidden, 'more character')}", look.faint)
        for image in self.images:
            text.append(f"\n▣ {one_line(image.name, 80)} {image.width}×{image.height}", look.faint + Style(bold=False))
        return _hanging(Text("❯", look.accent), text)


@dataclass(eq=False)
class MarkdownBlock(Block):
    """One piece of a reply's text: prose or code."""

    piece: Piece

    @property
    def source(self) -> str:
        return "\n".join(self.piece.lines)

    @property
    def rendered_text(self) -> str:
        return _INLINE_MARKS.sub("", self.source) if self.piece.language is None else self.source

    @property
    def gutter(self) -> int:
        return 0 if self.piece.language is None else 1

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType | None:
        from enki_tui.drawing.markdown import Prose, code  # Not needed for the first frame.

        source = plain("\n".join(line.removesuffix("\r") for line in self.piece.lines))
        if self.piece.language is not None:
            return code(source, self.piece.language, look) if self.piece.lines else None
        return Prose(source, look) if source.strip() else None

    def guess_height(self) -> int:
        return len(self.piece.lines) + 1


@dataclass(eq=False)
class ThinkingBlock(Block):
    """The model's reasoning. Folded, it is a one-line preview."""

    pieces: list[str] = field(default_factory=list)
    live: bool = True

    @property
    def source(self) -> str:
        return "".join(self.pieces)

    @property
    def folds(self) -> bool:
        return True

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        style = look.faint + Style(italic=True)
        if expanded:
            return _hanging(Text("∴", look.faint), Text(plain("".join(self.pieces)).strip(), style))
        preview = "".join(self.pieces[-40:])[-max(width - 14, 1) :] if self.live else "".join(self.pieces[:60])
        return clipped(Text(f"∴ Thinking  {one_line(preview, width)}", style), width)


@dataclass(eq=False)
class RemarkBlock(Block):
    """A message from Enkiball itself, such as a notice, a warning or an error."""

    text: str
    tone: Literal["plain", "faint", "caution", "bad"] = "faint"

    @property
    def source(self) -> str:
        return self.text

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        return Text(plain(self.text), getattr(look, self.tone, ""))


@dataclass(eq=False)
class GoalBlock(Block):
    """The summary with which a turn under a goal ends."""

    summary: GoalSummary

    @property
    def source(self) -> str:
        return str(self.summary)

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        heading, *lines = plain(self.source).split("\n")
        mark = ("✓ ", look.good) if self.summary.met else ("✗ ", look.bad)
        details = (Text(line, look.caution if line.startswith(OWN_FILES_CHANGED) else look.faint) for line in lines)
        return Group(Text.assemble(mark, (heading, Style(bold=True))), Padding(Group(*details), (0, 0, 0, 2)))


@dataclass(eq=False)
class HistoryBlock(Block):
    """A horizontal rule where the history was replaced, as by a compaction. Expanding it shows the summary."""

    text: str
    summary: str = ""

    @property
    def source(self) -> str:
        return f"{self.text}\n{self.summary}"

    @property
    def folds(self) -> bool:
        return bool(self.summary)

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        rule = Text(f"── {self.text} {'─' * width}", look.faint)
        rule.truncate(width, overflow="crop")
        return Group(rule, Text(plain(self.summary), look.faint)) if expanded and self.summary else rule


@dataclass(eq=False)
class UnreadBlock(Block):
    """Holds the place of entries that a search has passed over. Their blocks replace it before it comes into view."""

    stretch: Stretch

    @property
    def source(self) -> str:
        return ""

    def draw(self, look: Look, width: int, expanded: bool) -> None:
        return None

    def guess_height(self) -> int:
        return self.stretch.size // _BYTES_A_LINE + 1


def clipped(text: Text, width: int) -> Text:
    text.expand_tabs(4)
    text.truncate(max(width, 1), overflow="ellipsis")
    return text


def grid(gap: int) -> Table:
    table = Table.grid(padding=(0, gap, 0, 0), expand=True)
    table.add_column(no_wrap=True)
    table.add_column(ratio=1, overflow="fold")
    return table


def _hanging(sign: Text, text: Text) -> Table:
    table = grid(gap=1)
    table.add_row(sign, text)
    return table
