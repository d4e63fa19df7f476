"""grep."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, counted, plain
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome
from enki_tui.tools.compressed import damage_explained, decompressed, is_compressed
from enki_tui.tools.disk import explained, in_thread, open_regular
from enki_tui.tools.ripgrep import with_ripgrep
from enki_tui.tools.search import Line, Query, without_ripgrep
from enki_tui.tools.text_stream import NotText, TextStream
from enki_tui.tools.typed import Arguments, PathTool, RealPath
from enki_tui.tools.walk import Globs, shown_name

_MAX_MATCHES = 500
_MAX_SECONDS = 60
_FILES_NAMED = 3
_ROOM_FOR_A_COUNT = 8
Row = tuple[Line, str]


class GrepArguments(Arguments):
    pattern: str = Field(min_length=1, max_length=10_000)
    path: RealPath = Field(".", validate_default=True)
    glob: str = Field("", max_length=500)
    ignore_case: bool = False
    fixed: bool = False
    context: int = Field(0, ge=0, le=100)
    output: Literal["lines", "files", "count"] = "lines"
    limit: int | None = Field(None, ge=1)
    multiline: bool = False  # A match may span lines, and `.` matches a line break.


class Grep(PathTool[GrepArguments]):
    name = "grep"
    description = (
        "Search files line by line for a regex (or literal text, with fixed). context: lines around a match. "
        "glob: as for list_dir."
    )
    arguments = GrepArguments
    unlisted = ("output", "limit", "multiline")

    def effects(self, args: GrepArguments) -> Effects:
        return Effects(reads=(args.path,), searches=True)

    async def run(self, args: GrepArguments, context: CallContext) -> Outcome:
        if "\0" in args.pattern + args.glob:
            raise ToolError("The pattern and the glob cannot hold a NUL.")
        if "\n" in args.pattern and not args.multiline:
            raise ToolError("The pattern has a line break. Set multiline=true to match across lines.")

        @cache
        def conceals(path: Path) -> bool:
            return self.policy.conceals(path, args.path) or any(withholds(path) for withholds in context.withheld)

        around = args.context if args.output == "lines" else 0
        globs = Globs.of(args.glob, args.path)
        query = Query(args.pattern, args.path, globs, args.ignore_case, args.fixed, around, conceals, args.multiline)
        label = self.policy.label(args.path)
        with explained(label), damage_explained(label):
            return await in_thread(partial(self._search, args, query, context.budget - ROOM_FOR_FOOTER))

    def _search(self, args: GrepArguments, query: Query, room: int, abandoned: threading.Event) -> Outcome:
        ripgrep = None if query.multiline else self.policy.find_program("rg")
        if not query.root.is_dir():
            with open_regular(query.root) as file:
                ripgrep = None if is_compressed(file) else ripgrep
                try:
                    TextStream(decompressed(file))
                except NotText:
                    raise ToolError(
                        "That file is binary, or in an encoding that is not recognised; "
                        "search it with a command such as grep -a."
                    ) from None
        deadline = threading.Timer(_MAX_SECONDS, abandoned.set)
        deadline.start()
        search = partial(with_ripgrep, ripgrep) if ripgrep else partial(without_ripgrep, self.policy)
        try:
            with closing(search(query, abandoned)) as found:
                collect = self._collect_lines if args.output == "lines" else self._collect_files
                rows, footer = collect(args, found, room)
        finally:
            deadline.cancel()
        if abandoned.is_set():
            footer = f"[Stopped after {_MAX_SECONDS} s. Narrow it with path or glob.]"
        rows.sort(key=lambda row: (row[0].path.parts, row[0].number))
        lines = [line for line, _ in rows]
        text = "\n".join(filter(None, (*(row for _, row in rows), footer)))
        if query.raw_matches:
            names = _first_few([self._name(path) for path in sorted(set(query.raw_matches))])
            text += f"\n[Binary file matches: {names}. For the lines, use a command such as grep -a or strings.]"
        text = text.lstrip("\n") or "[No match. Ignored files are not searched.]"
        if query.compressed and not rows:
            names = _first_few([self._name(path) for path in sorted(query.compressed)])
            text += f"\n[Compressed files are searched only when path names one: {names}.]"
        if remark := self._guesses_remark(query, lines):
            text += f"\n{remark}"
        if query.too_slow:
            names = _first_few([self._name(path) for path in query.too_slow])
            text += f"\n[Too slow, so not searched to the end: {names}. Here . crosses lines, and [^\\n] does not.]"
        if query.undecoded:
            names = _first_few([self._name(path) for path in query.undecoded])
            text += f"\n[Searched as if UTF-8, which can miss matches; a plainer pattern would not: {names}.]"
        number = sum(line.matches for line in lines)
        summary = counted(number, "match", "matches") if args.output == "lines" else counted(number, "file")
        return Outcome(text, display={"summary": summary})

    def _name(self, path: Path) -> str:
        return shown_name(self.policy.label(path))

    def _guesses_remark(self, query: Query, lines: list[Line]) -> str:
        """A wrong guess garbles a line that is shown, and can hide a match from a pattern that is not ASCII."""
        shown = {line.path for line in lines}
        paths = [path for path in query.guesses if path in shown or not query.pattern.isascii()]
        named = [f"{self._name(path)}: {query.guesses[path]}" for path in paths]
        return f"[Searched in an assumed encoding. {_first_few(named)}.]" if named else ""

    def _collect_lines(self, args: GrepArguments, lines: Iterator[Line], room: int) -> tuple[list[Row], str]:
        rows: list[Row] = []
        matches = 0
        for line in lines:
            mark = ":" if line.matches else "-"
            row = f"{self._name(line.path)}{mark}{line.number}{mark}{plain(line.text)}"
            room -= byte_size(row) + 1
            if rows and (room < 0 or matches + line.matches > min(args.limit or _MAX_MATCHES, _MAX_MATCHES)):
                return rows, f"[Cut after {matches} matches; there are more. Narrow the pattern, path or glob.]"
            rows.append((line, row))
            matches += line.matches
        return rows, ""

    def _collect_files(self, args: GrepArguments, lines: Iterator[Line], room: int) -> tuple[list[Row], str]:
        first_matches: dict[Path, Line] = {}
        counts: Counter[Path] = Counter()
        footer = ""
        for line in lines:
            if line.path not in first_matches:
                room -= byte_size(self._name(line.path)) + _ROOM_FOR_A_COUNT
                if counts and (room < 0 or len(counts) == args.limit):
                    footer = f"[Cut after {counted(len(counts), 'file')}; there are more. Narrow the search.]"
                    break
                first_matches[line.path] = line
            counts[line.path] += 1
        ending = ":{}" if args.output == "count" else ""
        return [(line, self._name(path) + ending.format(counts[path])) for path, line in first_matches.items()], footer


def _first_few(files: list[str]) -> str:
    named = files[:_FILES_NAMED]
    others = files[_FILES_NAMED:]
    if others:
        named.append(counted(len(others), "more file"))
    return "; ".join(named)
