"""Lays a block out as lines."""

from rich.console import Console
from rich.segment import Segment

from enki_tui.core.text import one_line
from enki_tui.drawing.blocks import Block, RemarkBlock
from enki_tui.drawing.look import Look

Line = list[Segment]


def lines_of(block: Block, console: Console, look: Look, width: int, expanded: bool) -> list[Line]:
    def rendered(block: Block) -> list[Line]:
        drawn = block.draw(look, width, expanded)
        options = console.options.update(width=width, highlight=False)
        return [] if drawn is None else console.render_lines(drawn, options.reset_height(), pad=False)

    try:
        return [] if block.void else rendered(block)
    except Exception as error:  # One block that Rich cannot draw must not end the turn, or the app.
        return rendered(RemarkBlock(f"{block.source}\n[Not drawn: {one_line(repr(error), 200)}]"))
