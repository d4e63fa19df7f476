"""Cuts Markdown, as it streams in, into pieces that will not change again and one that is still open."""

import re
from dataclasses import dataclass, field

_FENCE = re.compile(r"(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#.-]*)")
_NUMBERED = re.compile(r"1[.)] ")
_CODE_LINES_PER_PIECE = 40
_PROSE_LINES_PER_PIECE = 100
_LONGEST_LINE = 8_000


@dataclass
class Piece:
    """A run of Markdown lines that can be drawn on its own: prose, or all or part of a code block."""

    lines: list[str] = field(default_factory=list)
    language: str | None = None  # None for prose.
    continues: bool = False  # The rest of a long code block.


class MarkdownPieces:
    """Splits streamed Markdown into pieces, so that only the last one has to be redrawn."""

    def __init__(self) -> None:
        self._piece = Piece()
        self._unfinished_line = ""
        self._fence = ""

    def feed(self, text: str) -> list[Piece]:
        """The pieces that this text completes."""
        *lines, self._unfinished_line = (self._unfinished_line + text).split("\n")
        pieces: list[Piece | None] = []
        for line in lines:
            pieces.append(self._take(self._cut_down(line, pieces)))
        self._unfinished_line = self._cut_down(self._unfinished_line, pieces)
        return [piece for piece in pieces if piece]

    def _cut_down(self, line: str, pieces: list[Piece | None]) -> str:
        """Make pieces of all but the end of a very long line, or it would be wrapped anew for each chunk."""
        start = 0
        while len(line) - start > _LONGEST_LINE:
            end = line.rfind(" ", start + _LONGEST_LINE // 2, start + _LONGEST_LINE) + 1 or start + _LONGEST_LINE
            pieces.append(self._take(line[start:end]))
            pieces.append(self._piece)
            self._piece = Piece(language=self._piece.language, continues=True)
            start = end
        return line[start:]

    @property
    def open(self) -> Piece:
        line = self._unfinished_line
        may_be_fence = not line.strip("`~ ") or (not self._fence and _FENCE.match(line))
        lines = self._piece.lines if may_be_fence else [*self._piece.lines, line]
        return Piece(list(lines), self._piece.language, self._piece.continues)

    def _take(self, line: str) -> Piece | None:
        piece = self._piece
        if self._fence:
            if line.strip().startswith(self._fence) and not line.strip().strip(self._fence[0]) and line[:4].strip():
                self._fence = ""
                self._piece = Piece()
                return piece
            if len(piece.lines) == _CODE_LINES_PER_PIECE:
                self._piece = Piece([line], piece.language, continues=True)
                return piece
        elif fence := _FENCE.match(line):
            self._fence = fence[1]
            self._piece = Piece(language=fence[2])
            return piece
        elif (
            line[:1].strip()
            and piece.lines
            and not piece.lines[-1].strip()
            and not _continues_numbered_list(piece, line)
        ):
            # An indented line after a blank one may still belong to the list item before it.
            self._piece = Piece([line])
            return piece
        elif len(piece.lines) >= _PROSE_LINES_PER_PIECE and line[:1].strip():
            is_a_table = all(row.startswith("|") for row in (line, *piece.lines[:2]))
            self._piece = Piece([*piece.lines[:2], line] if is_a_table else [line], continues=True)
            return piece
        piece.lines.append(line)
        return None


def _continues_numbered_list(piece: Piece, line: str) -> bool:
    """Whether the line continues a list whose items are all numbered 1. Splitting it would restart the numbering."""
    return (
        bool(_NUMBERED.match(line))
        and len(piece.lines) < _CODE_LINES_PER_PIECE
        and any(map(_NUMBERED.match, piece.lines))
    )
