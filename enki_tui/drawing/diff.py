"""Draws a diff with line numbers, syntax colours and the changed words marked. Every diff on screen comes from here."""

import difflib
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import groupby, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from rich.console import Group, RenderableType
from rich.style import Style
from rich.table import Table
from rich.text import Text

from enki_tui.core.diffs import DiffLine, FileDiff, Hunk
from enki_tui.core.text import counted, plain
from enki_tui.drawing.look import Look

if TYPE_CHECKING:
    from rich.syntax import Syntax

SIDE_BY_SIDE_WIDTH = 110
_LONGEST_COLOURED = 500
_LEAST_LIKENESS = 0.5  # Below it, marking the words would mark nearly all.
_WORDS = re.compile(r"\w+|\s+|.")


class Row(NamedTuple):
    """One line with the line that it replaces or is replaced by, or side by side the old line and the new."""

    line: DiffLine | None
    other: DiffLine | None
    hunk: Hunk


def rows_of(hunk: Hunk, *, side_by_side: bool) -> Iterator[Row]:
    for is_change, run in groupby(hunk.lines, key=lambda line: line.sign in ("+", "-")):
        lines = list(run)
        removed = [line for line in lines if line.sign == "-"]
        added = [line for line in lines if line.sign == "+"]
        if not is_change:
            yield from (Row(line, line if side_by_side else None, hunk) for line in lines)
        elif side_by_side:
            yield from (Row(old, new, hunk) for old, new in zip_longest(removed, added))
        else:
            for ours, theirs in ((removed, added), (added, removed)):
                yield from (Row(line, other, hunk) for line, other in zip_longest(ours, theirs[: len(ours)]))


def digits_of(file: FileDiff) -> int:
    last = file.hunks[-1].lines if file.hunks else []
    highest = max((max(line.old, line.new) for line in last), default=0)
    return len(str(highest)) if highest else 0


def draw_row(row: Row, name: str, digits: int, look: Look, *, side_by_side: bool, wraps: bool = True) -> RenderableType:
    line, other, _ = row
    if line and not line.sign:
        return Text(plain(line.text), look.faint)
    table = Table.grid(expand=True)
    cells: list[Text] = []
    for own, partner, is_old in (
        ((line, other, True), (other, line, False)) if side_by_side else ((line, other, False),)
    ):
        tint, word_tint = next(((a, b) for sign, a, b in look.tints if own and sign == own.sign), (Style(), None))
        table.add_column(width=digits + 2 + bool(digits), no_wrap=True, style=tint)
        table.add_column(ratio=1, overflow="fold" if wraps else "ellipsis", no_wrap=not wraps, style=tint)
        if is_old:
            table.add_column(width=1)
        if own is None:
            cells += (Text(), Text(), *[Text("│", look.faint)] * is_old)
            continue
        colour = {"+": look.good, "-": look.bad}.get(own.sign, look.faint)
        number = own.old if is_old or own.sign == "-" else own.new
        gutter = Text.assemble((f"{number or '':>{digits}} " if digits else "", look.faint), (own.sign, colour))
        code = _coloured(_shown(own), name, look) if look.tints else Text(_shown(own), colour)
        if partner and own.sign != " ":
            for start, end in _changed_words(_shown(own), _shown(partner)):
                code.stylize(word_tint or Style(bold=True, underline=True), start, end)
        if not own.has_line_break and own.sign != " ":
            code.append("  (no line break)", look.faint)
        cells += (gutter, code, *[Text("│", look.faint)] * is_old)
    table.add_row(*cells)
    return table


def draw_files(files: Sequence[FileDiff], name: str, look: Look, most_lines: int | None = None) -> RenderableType:
    """A short diff, whole. With `most_lines` each line is cut to the width, and the rest are counted."""
    drawn: list[RenderableType] = []
    total = 0
    for file in files:
        digits = digits_of(file)
        for index, hunk in enumerate(file.hunks):
            for place, row in enumerate(rows_of(hunk, side_by_side=False)):
                total += 1
                if most_lines is None or total <= most_lines:
                    drawn += [Text(f"{'⋮':>{digits}}", look.faint)] if index and not place else []
                    drawn.append(
                        draw_row(row, file.name or name, digits, look, side_by_side=False, wraps=not most_lines)
                    )
    if most_lines is not None and total > most_lines:
        drawn.append(Text(f"… {counted(total - most_lines, 'more line')}", look.faint))
    return Group(*drawn)


def _shown(line: DiffLine) -> str:
    return plain(line.text.removesuffix("\r").replace("\r", "\ufffd")).expandtabs(4)


def _changed_words(text: str, other: str) -> Iterator[tuple[int, int]]:
    if max(len(text), len(other)) > _LONGEST_COLOURED:
        return
    words = _WORDS.findall(text)
    matcher = difflib.SequenceMatcher(None, words, _WORDS.findall(other), autojunk=False)
    if matcher.ratio() >= _LEAST_LIKENESS:
        for what, first, last, _, _ in matcher.get_opcodes():
            if what != "equal":
                yield sum(map(len, words[:first])), sum(map(len, words[:last]))


def _coloured(text: str, name: str, look: Look) -> Text:
    """Line by line, so that each costs the same wherever it is. The inside of a long string then looks like code."""
    code = Text(text)
    if len(text) <= _LONGEST_COLOURED and (syntax := _syntax_for(name, look.code_style)):
        for span in syntax.highlight(text).spans:
            if isinstance(span.style, Style):
                code.stylize(Style(color=span.style.color, italic=span.style.italic), span.start, span.end)
    return code


@lru_cache(maxsize=64)
def _syntax_for(name: str, theme: str) -> "Syntax | None":
    from rich.syntax import Syntax

    syntax = Syntax("", Syntax.guess_lexer(name), theme=theme) if name else None
    return Syntax("", lexer, theme=theme) if syntax and (lexer := syntax.lexer) else None
