"""A diff of any length as blocks, one for each row, so that only those on screen are drawn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Group, RenderableType
from rich.style import Style
from rich.text import Text

from enki_tui.core.diffs import DiffLine, FileDiff
from enki_tui.core.text import plain
from enki_tui.drawing.blocks import Block, RemarkBlock
from enki_tui.drawing.diff import Row, digits_of, draw_row, rows_of
from enki_tui.drawing.look import Look

_LONGEST_ROW = 2_000


@dataclass(eq=False)
class FileBlock(Block):
    """The line that names a file of a diff."""

    file: FileDiff

    @property
    def source(self) -> str:
        return self.file.name

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        file = self.file
        name = plain(file.name).replace("\n", "\\n")
        state = "  new" if file.is_new else "  deleted" if file.is_deleted else ""
        return Text.assemble(
            (name, look.accent + Style(bold=True)), (f"{state}  +{file.added:,} -{file.removed:,}", look.faint)
        )


@dataclass(eq=False)
class RowBlock(Block):
    row: Row
    file: FileDiff
    name: str  # For the syntax.
    digits: int
    side_by_side: bool
    comment: str = ""

    @property
    def line(self) -> DiffLine:
        """Of two side by side, the new one."""
        line = (self.row.other if self.side_by_side else None) or self.row.line
        assert line
        return line

    @property
    def source(self) -> str:
        return "\n".join(line.text for line in (self.row.line, self.row.other if self.side_by_side else None) if line)

    def draw(self, look: Look, width: int, expanded: bool) -> RenderableType:
        drawn = draw_row(self.row, self.name, self.digits, look, side_by_side=self.side_by_side)
        return (
            Group(drawn, Text(f"{' ' * self.digits} ▲ {plain(self.comment)}", look.caution)) if self.comment else drawn
        )


def blocks_of_diff(files: Sequence[FileDiff], name: str = "", *, side_by_side: bool = False) -> Iterator[Block]:
    """`name` is for a diff that names no file."""
    for place, file in enumerate(files):
        if file.name:
            yield FileBlock(file, spaced=place > 0)
        yield from (RemarkBlock(remark, spaced=False) for remark in file.remarks)
        digits = digits_of(file)
        has_two_sides = side_by_side and bool(file.added and file.removed) and not _has_a_long_line(file)
        for index, hunk in enumerate(file.hunks):
            if index:
                yield RemarkBlock(f"{'⋮':>{digits}}", spaced=False)
            for row in rows_of(hunk, side_by_side=has_two_sides):
                for piece in _pieces(row):
                    yield RowBlock(piece, file, file.name or name, digits, has_two_sides, spaced=False)


def _has_a_long_line(file: FileDiff) -> bool:
    return any(len(line.text) > _LONGEST_ROW for hunk in file.hunks for line in hunk.lines)


def _pieces(row: Row) -> Iterator[Row]:
    """A long line is several rows, so that none of it is hidden and only what is on screen is laid out."""
    line = row.line
    if line is None or len(line.text) <= _LONGEST_ROW:
        yield row
        return
    for start in range(0, len(line.text), _LONGEST_ROW):
        yield Row(line._replace(text=line.text[start : start + _LONGEST_ROW], has_line_break=True), None, row.hunk)
