"""The blocks that show what a command returned."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.style import Style
from rich.text import Text

from enki_tui.core.diffs import parse_diff
from enki_tui.core.text import plain
from enki_tui.core.views import Checkup, Gauge, Listing, Patch, Printed, Said, Shown
from enki_tui.drawing.blocks import Block, RemarkBlock, grid
from enki_tui.drawing.diff_blocks import blocks_of_diff
from enki_tui.drawing.look import Look

_WIDEST_BAR = 72
_COLOUR = re.compile(r"(\x1b\[[0-9;]*m)")
_SHADES = "█▓▒░■▲●◆"


def blocks_for(view: Shown) -> list[Block]:
    if isinstance(view, Said):
        return [RemarkBlock(view.text, "bad" if view.failed else "faint")]
    if isinstance(view, Printed):
        return [PrintedBlock(view.text.rstrip())] if view.text.strip() else []
    if isinstance(view, Patch):
        return [ListingBlock(Listing(view.title, ())), *blocks_of_diff(parse_diff(view.text))]
    if isinstance(view, Gauge):
        return [GaugeBlock(view)]
    return [ListingBlock(view) if isinstance(view, Listing) else CheckupBlock(view)]


def rows_table(rows: Iterable[tuple[str, str]], look: Look) -> RenderableType:
    table = grid(gap=2)
    for name, text in rows:
        table.add_row(Text(plain(name), look.accent), Text(plain(text)))
    return table


def with_its_colours(text: str) -> Text:
    """No other escape sequence gets through."""
    pieces = _COLOUR.split(text)
    return Text.from_ansi("".join(piece if index % 2 else plain(piece) for index, piece in enumerate(pieces)))


@dataclass(eq=False)
class PrintedBlock(Block):
    """Text that other code printed, such as an MCP server's log, with its ANSI colours."""

    text: str

    @property
    def source(self) -> str:
        return plain(self.text)

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        return with_its_colours(self.text)


@dataclass(eq=False)
class ListingBlock(Block):
    """Draws a `Listing`: a title and its rows."""

    view: Listing

    @property
    def source(self) -> str:
        return "\n".join([self.view.title, *map(" ".join, self.view.rows)])

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        title = [Text(plain(self.view.title), Style(bold=True))] if self.view.title else []
        return Group(*title, rows_table(self.view.rows, look))


@dataclass(eq=False)
class CheckupBlock(Block):
    """Draws a `Checkup`: each check with its finding and, if it has one, the fix."""

    view: Checkup

    @property
    def source(self) -> str:
        return "\n".join(f"{check.name} {check.finding} {check.remedy}" for check in self.view.checks)

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        table = grid(gap=2)
        for check in self.view.checks:
            verdict = Text.assemble(("✓ ", look.good) if check.ok else ("✗ ", look.bad), check.name)
            remedy = (f"\n{plain(check.remedy)}" if check.remedy else "", look.caution)
            table.add_row(verdict, Text.assemble(plain(check.finding), remedy))
        return table


@dataclass(eq=False)
class GaugeBlock(Block):
    """Draws a `Gauge` as a bar, with a legend of its parts."""

    view: Gauge

    @property
    def source(self) -> str:
        return "\n".join([self.view.title, *dict(self.view.parts), *map(" ".join, self.view.rows)])

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        view = self.view
        cells = min(width, _WIDEST_BAR)
        bar = Text()
        table = grid(gap=2)
        filled = 0
        for index, (name, size) in enumerate(view.parts):
            shade = _SHADES[index % len(_SHADES)]
            style = (look.faint, look.accent, look.caution, Style())[index % 4]
            filled += size
            bar.append(shade * (min(round(filled / view.whole * cells), cells) - len(bar)), style)
            table.add_row(Text.assemble((shade, style), f" {plain(name)}"), Text(f"{size:,}"))
        mark = min(round(view.mark / view.whole * cells), cells - 1)
        bar.append("".join("│" if cell == mark else "·" for cell in range(len(bar), cells)), look.faint)
        for name, text in view.rows:
            table.add_row(Text(plain(name), look.accent), Text(plain(text)))
        return Group(Text(plain(view.title), Style(bold=True)), bar, table)
