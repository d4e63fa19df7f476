"""search_logs."""

import bz2
import contextlib
import gzip
import lzma
import os
import re
import subprocess
import tempfile
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import regex
from pydantic import Field

from enki_tui.core.errors import ToolError
from enki_tui.core.secrets import Scrub
from enki_tui.core.text import byte_size, counted, plain
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome
from enki_tui.sandbox.policy import PathPolicy, real
from enki_tui.tools.disk import explained, in_thread, open_regular
from enki_tui.tools.ops.log_scan import Group, Scan, compiled
from enki_tui.tools.tables import size
from enki_tui.tools.times import OptionalMoment
from enki_tui.tools.typed import Arguments, PathTool, RealPath
from enki_tui.tools.walk import shown_name

_SECONDS = 120
_MOST_GROUPS_SHOWN, _MOST_FILES = 40, 2_000
_ROTATED = r"[._-]\d[\d._T-]*"
_PACKED = r"(\.(gz|bz2|xz))?"
_A_LOG = re.compile(r"(^|[/._-])(logs?|out|err|syslog|messages)($|[/._-])", re.IGNORECASE)
_OPENERS: dict[bytes, Callable[[IO[bytes]], Any]] = {b"\x1f\x8b": gzip.open, b"BZh": bz2.open, b"\xfd7zXZ": lzma.open}
_HOLD_NO_LOGS = ("node_modules", "__pycache__", "site-packages")


class LogArguments(Arguments):
    pattern: str = Field("", max_length=2_000, description="A regular expression, in any case")
    path: RealPath = Field(".", validate_default=True, description="A file, with its rotated forms, or a folder")
    journal: str = Field("", pattern=r"^[\w@.:*\\-]*$", description="In place of path: a systemd unit, kernel, or *")
    since: OptionalMoment = Field(None, description="Such as 15m, or an ISO time")
    until: OptionalMoment = None


class SearchLogs(PathTool[LogArguments]):
    name = "search_logs"
    description = "Search log files of any size, also compressed, or journald. Repeats are counted, not listed."
    arguments = LogArguments

    def __init__(self, policy: PathPolicy, scrub: Scrub) -> None:
        super().__init__(policy)
        self._scrub = scrub

    def effects(self, args: LogArguments) -> Effects:
        return Effects(reads=() if args.journal else (args.path, *_rotations_of(args.path)))

    async def run(self, args: LogArguments, context: CallContext) -> Outcome:
        try:
            pattern = compiled(args.pattern)
        except regex.error as error:
            raise ToolError(f"The pattern is no regular expression: {error}.") from None

        def search(abandoned: threading.Event) -> Outcome:
            scan = Scan(pattern, args.since, args.until, time.monotonic() + _SECONDS, abandoned)
            searched = self._in_journal(scan, args) if args.journal else self._in_files(scan, args, context)
            outcome = _outcome(scan, searched, context.budget - 3 * ROOM_FOR_FOOTER)
            # Nobody has granted the journal, and it has the command lines of sudo.
            return replace(outcome, text=self._scrub(outcome.text)) if args.journal else outcome

        with explained(self.policy.label(args.path)):
            return await in_thread(search)

    def _in_files(self, scan: Scan, args: LogArguments, context: CallContext) -> str:
        def is_open(path: Path) -> bool:
            return not (self.policy.conceals(path, args.path) or any(keeps(path) for keeps in context.withheld))

        args.path.stat()
        found = self._logs_in(args.path) if args.path.is_dir() else context.effects.reads
        troubles, read = [], 0
        for changed, path in sorted((_changed_at(path), path) for path in filter(is_open, found)):
            label = shown_name(self.policy.label(path))
            try:
                with _opened(path) as file:
                    if not scan.is_over and b"\0" not in file.read(1_000).strip(b"\0"):
                        file.seek(0)
                        scan.read(label, file, changed)
                        read += 1
            except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
                troubles.append(f"{label} ({getattr(error, 'strerror', None) or error})")
        return counted(read, "file") + f". Not read to the end: {', '.join(troubles[:3])}" * bool(troubles)

    def _logs_in(self, root: Path) -> list[Path]:
        """Logs are mostly ignored by git, so they are told by their names, unless the folder was asked for."""
        found: list[Path] = []
        for folder, inner, names in os.walk(root):
            inner[:] = [name for name in inner if not name.startswith(".") and name not in _HOLD_NO_LOGS]
            paths = (Path(folder, name) for name in names)
            wanted = (p for p in paths if root != self.policy.workspace or _A_LOG.search(str(p.relative_to(root))))
            found += (path for path in wanted if not path.is_symlink() and path.is_file())
            if len(found) > _MOST_FILES:
                raise ToolError(f"That folder has over {_MOST_FILES:,} files. Name one further down.")
        return found

    def _in_journal(self, scan: Scan, args: LogArguments) -> str:
        program = self.policy.find_program("journalctl")
        if program is None:
            raise ToolError("This host has no journalctl.")
        argv = [str(program), "--no-pager", "--output=short-iso", "--quiet"]
        argv += {"*": [], "kernel": ["_TRANSPORT=kernel"]}.get(args.journal, [f"--unit={args.journal}"])
        argv += (f"--{key}=@{value:.0f}" for key, value in (("since", args.since), ("until", args.until)) if value)
        with tempfile.TemporaryFile() as complaint:
            none, pipe = subprocess.DEVNULL, subprocess.PIPE
            with subprocess.Popen(argv, stdin=none, stdout=pipe, stderr=complaint, cwd="/") as journal:
                assert journal.stdout
                scan.read("journal", journal.stdout, time.time())
            complaint.seek(0)
            if journal.returncode > 0:
                raise ToolError(f"journalctl failed: {plain(complaint.read(500).decode(errors='replace')).strip()}")
        return "the part of the journal that this user may read"


def _rotations_of(path: Path) -> list[Path]:
    """For app.log: app.log.1, app.log.2.gz, app.log-20260102 and app-2026-01-02.log."""
    stem, suffix = re.escape(path.stem), re.escape(path.suffix)
    name = re.compile(f"{stem}({suffix}({_ROTATED})?|[._-]\\d{{4}}[\\d._T-]*{suffix}){_PACKED}")
    with contextlib.suppress(OSError):
        found = [] if path.is_dir() else [path.with_name(one) for one in os.listdir(path.parent) if name.fullmatch(one)]
        return sorted(other for other in found if other != path and real(other) == other)
    return []


def _changed_at(path: Path) -> float:
    with contextlib.suppress(OSError):
        return path.stat().st_mtime
    return 0


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with open_regular(path) as file:
        start = os.pread(file.fileno(), 6, 0)
        yield next((opener(file) for magic, opener in _OPENERS.items() if start.startswith(magic)), file)


def _outcome(scan: Scan, searched: str, room: int) -> Outcome:
    groups, shown = list(scan.groups.values()), dict[int, str]()
    # The commonest tell what goes on, and the newest of the rare ones often why.
    commonest = sorted(range(len(groups)), key=lambda place: -groups[place].count)[: _MOST_GROUPS_SHOWN // 2]
    mixed = (place for pair in zip(commonest, reversed(range(len(groups))), strict=False) for place in pair)
    for place in list(dict.fromkeys((*mixed, *reversed(range(len(groups))))))[:_MOST_GROUPS_SHOWN]:
        room -= byte_size(text := _described(groups[place])) + 1
        if room < 0 and shown:
            break
        shown[place] = text
    summary = f"{counted(scan.matches, 'line')} of {counted(len(groups), 'kind')}"
    left_out = scan.ungrouped + sum(group.count for place, group in enumerate(groups) if place not in shown)
    notes = [f"{summary}, in the order of their first lines, from {searched}."]
    notes += [f"{counted(left_out, 'line')} of other kinds not shown; narrow the pattern or the time."] * bool(left_out)
    notes += [f"{counted(scan.undated, 'line')} with no time that can be read, included."] * bool(scan.undated)
    notes += [f"Stopped after {_SECONDS} s and {size(scan.bytes_read)}."] * scan.is_over
    return Outcome(
        "\n".join([*map(shown.__getitem__, sorted(shown)), f"[{' '.join(notes)}]"]), display={"summary": summary}
    )


def _described(group: Group) -> str:
    first, last = (
        f"{source}:{number}: {plain(text.decode(errors='replace')).strip()}"
        for source, number, text in (group.first, group.last)
    )
    return first if group.count == 1 else f"{group.count:,}× first {first}\n    last {last}"
