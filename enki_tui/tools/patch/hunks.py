"""Finds where each hunk belongs in a file's text, and applies it. All other lines stay as they were."""

import contextlib
import io
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, islice

from enki_tui.core.errors import ToolError
from enki_tui.core.text import well_formed
from enki_tui.tools.patch.parsing import Hunk
from enki_tui.tools.replacement import QUOTE_FAMILIES, nearest_text, replaced, usual_line_end

_LOOK_ALIKES = (*QUOTE_FAMILIES, "-‐‑‒–—−", " \u00a0\u202f")
_AS_ASCII = str.maketrans({character: family[0] for family in _LOOK_ALIKES for character in family})
_LINES_NAMED = 8


def _exact(line: str) -> str:
    return line


def _loose(line: str) -> str:
    return line.rstrip().translate(_AS_ASCII)


def _unindented(line: str) -> str:
    return _loose(line).lstrip()


Spelling = Callable[[str], str]


@dataclass(frozen=True)
class _Placed:
    hunk: Hunk
    number: int
    start: int
    spelling: Spelling = _exact

    @property
    def end(self) -> int:
        """Where its last change ends. The context after that may also be the next hunk's."""
        return self.start + len(self.changes.old)

    @property
    def changes(self) -> Hunk:
        lines = list(self.hunk.lines)
        while lines and lines[-1][0] == " ":
            lines.pop()
        return Hunk(lines=lines or self.hunk.lines)


def patched(content: str, hunks: Sequence[Hunk]) -> tuple[str, bool]:
    """Returns the new content, and whether some context fitted only with other indentation."""
    line_end = usual_line_end(content)
    lacks_last_end = bool(content) and not content.endswith("\n")
    lines = io.StringIO(content + line_end if lacks_last_end else content, newline="\n").readlines()
    placed = _Finder(content, lines).place(hunks)
    pieces: list[str] = []
    position = 0
    for each in placed:
        pieces += lines[position : each.start]
        pieces += _applied(each.changes, lines, each.start, line_end)
        position = each.end
    result = "".join([*pieces, *lines[position:]])
    if lacks_last_end:
        result = result.removesuffix("\n").removesuffix("\r") if result.endswith("\r\n") else result.removesuffix("\n")
    return result, any(each.spelling is _unindented for each in placed)


def _applied(hunk: Hunk, lines: list[str], position: int, usual_end: str) -> Iterator[str]:
    for is_context, group in groupby(hunk.lines, key=lambda line: line[0] == " "):
        run = Hunk(lines=list(group))
        found = lines[position : position + len(run.old)]
        if is_context:
            yield from found
        else:
            beside = next(iter(found or lines[max(position - 1, 0) : position + 1]), usual_end)
            yield _replacement("".join(found), run, "\r\n" if beside.endswith("\r\n") else "\n")
        position += len(found)


def _replacement(found: str, run: Hunk, line_end: str) -> str:
    old, new = ("".join(f"{line}\n" for line in side) for side in (run.old, run.new))
    if old == new:
        return found
    # With other trailing space than the file's, `old` would match only a part of what is to be replaced.
    if old and new and len(old) == len(found.replace("\r\n", "\n")):
        # As in an edit, the file's own quotes and invalid bytes stay wherever the model has not changed the text.
        with contextlib.suppress(ToolError):
            return replaced(found, old, new, everywhere=False)[0]
    return new.replace("\n", line_end)


class _Finder:
    def __init__(self, content: str, lines: list[str]) -> None:
        self._content = content
        self._lines = [well_formed(line.removesuffix("\n").removesuffix("\r")) for line in lines]
        self._indexes: dict[Spelling, tuple[str, list[int]]] = {}

    def place(self, hunks: Sequence[Hunk]) -> list[_Placed]:
        """Hunks come in the file's order. One that could also go elsewhere, with the others still in order, fails."""
        placed: list[_Placed] = []
        position = 0
        for number, hunk in enumerate(hunks, 1):
            found = self._first_place(hunk, number, position) or self._only_place_before(hunk, number)
            placed.append(found)
            position = max(position, found.end)
        placed.sort(key=lambda each: (each.start, each.end))
        for each, following in zip(placed, [*placed[1:], None], strict=True):
            if following and following.start < each.end:
                raise ToolError(f"hunks {each.number} and {following.number} overlap. Join them into one.")
            self._refuse_rivals(each, following.start if following else len(self._lines))
        return placed

    def _first_place(self, hunk: Hunk, number: int, position: int) -> _Placed | None:
        anchor = self._anchor_line(hunk, position)
        if hunk.anchors and self._anchor_line(hunk, 0) is None:
            raise ToolError(f"the @@ line of hunk {number}, {hunk.anchors[-1][:200]!r}, is not in the file.")
        if not hunk.old:
            if (hunk.anchors and anchor is None) or (hunk.has_line_numbers and self._lines):
                raise ToolError(f"hunk {number} needs some lines of context, to say where it goes.")
            return _Placed(hunk, number, len(self._lines) if anchor is None or hunk.at_end else anchor + 1)
        for spelling in (_exact, _loose, _unindented):
            for start in self._matches(hunk, spelling, position if anchor is None else anchor):
                return _Placed(hunk, number, start, spelling)
        return None

    def _only_place_before(self, hunk: Hunk, number: int) -> _Placed:
        """For a hunk that is out of order, or whose context starts above its @@ line."""
        earliest = max((self._anchor_line(hunk, 0) or 0) - len(hunk.old) + 1, 0)
        for spelling in (_exact, _loose):
            starts = list(islice(self._matches(hunk, spelling, earliest), _LINES_NAMED))
            if len(starts) > 1:
                raise _ambiguous(number, starts)
            if starts:
                return _Placed(hunk, number, starts[0], spelling)
        hint = nearest_text(self._content, "\n".join(hunk.old))
        where = "the file after its @@ line" if hunk.anchors else "the file"
        raise ToolError(f"the context and - lines of hunk {number} are not in {where}. {hint}")

    def _refuse_rivals(self, placed: _Placed, limit: int) -> None:
        hunk = placed.hunk
        search_from: int | None = placed.start + 1
        if hunk.anchors:
            # Its @@ line picks the first match after it, so a rival must follow another such line.
            search_from = self._anchor_line(hunk, max(placed.end, placed.start + 1) if hunk.old else placed.start)
        if search_from is None or hunk.at_end:
            return
        if hunk.old:
            rivals = list(islice(self._matches(hunk, placed.spelling, search_from), _LINES_NAMED))
        else:
            rivals = [search_from + 1] if hunk.anchors else []
        if rivals := [start for start in rivals if start + placed.end - placed.start <= limit]:
            raise _ambiguous(placed.number, [placed.start, *rivals])

    def _anchor_line(self, hunk: Hunk, position: int) -> int | None:
        """The line of the hunk's last anchor, if each of them is found from `position` on."""
        line = None
        text, offsets = self._index(_unindented)
        for anchor in map(_unindented, hunk.anchors):
            # An anchor may be only a part of its line, such as a function's name without its parameters.
            wanted = next((form for form in (f"\n{anchor}\n", f"\n{anchor}") if form in text), anchor)
            found = text.find(wanted, offsets[position if line is None else line + 1])
            if found < 0:
                return None
            line = bisect_right(offsets, found) - 1
        return line

    def _matches(self, hunk: Hunk, spelling: Spelling, position: int) -> Iterator[int]:
        text, offsets = self._index(spelling)
        old = [(sign, line) for sign, line in hunk.lines if sign != "+"]
        wanted = "".join(f"\n{spelling(line)}" for _, line in old) + "\n"
        if hunk.at_end:
            position = max(position, len(self._lines) - len(old))
        while (found := text.find(wanted, offsets[position])) >= 0:
            position = bisect_left(offsets, found)
            # Only context may be indented otherwise. If a removed line is, the added ones would be wrong too.
            if spelling is not _unindented or all(
                sign == " " or _loose(line) == _loose(self._lines[position + at]) for at, (sign, line) in enumerate(old)
            ):
                yield position
            position += 1

    def _index(self, spelling: Spelling) -> tuple[str, list[int]]:
        """The text with a line break before each line, and where each of those is."""
        if spelling not in self._indexes:
            lines = [f"\n{spelling(line)}" for line in self._lines]
            self._indexes[spelling] = "".join(lines) + "\n", [0, *accumulate(map(len, lines))]
        return self._indexes[spelling]


def _ambiguous(number: int, starts: Sequence[int]) -> ToolError:
    lines = ", ".join(str(start + 1) for start in starts)
    return ToolError(f"hunk {number} fits more than once (line {lines}). Give it more context, or an @@ line above it.")
