"""The search_logs tool."""

import asyncio
import contextlib
import io
import math
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import regex
from pydantic import Field

from enki_tui.config.secrets import Scrub
from enki_tui.core.errors import ToolError
from enki_tui.core.text import counted, plain
from enki_tui.core.tool import CallContext, Effects, Outcome
from enki_tui.sandbox.policy import PathPolicy
from enki_tui.tools.compressed import damage_errors, decompressed
from enki_tui.tools.disk import explained, in_thread, open_regular
from enki_tui.tools.logs.counts import Histogram, ValueCounts
from enki_tui.tools.logs.files import changed_at, logs_in, oldest_first, rotations_of, start_of
from enki_tui.tools.logs.periods import Period
from enki_tui.tools.logs.report import findings_of, report, summary_of
from enki_tui.tools.logs.scan import Scan, compiled
from enki_tui.tools.tables import size
from enki_tui.tools.text_stream import NotText, TextStream
from enki_tui.tools.times import OptionalEnd, OptionalMoment, as_local
from enki_tui.tools.typed import Arguments, PathTool, RealPath
from enki_tui.tools.walk import shown_name

_SECONDS = 300
_MOMENTS = ("since", "until", "baseline_since", "baseline_until")
_SECONDS_BETWEEN_PROGRESS = 1


class LogArguments(Arguments):
    pattern: str = Field("", max_length=2_000, description="A regular expression, in any case")
    path: RealPath = Field(".", validate_default=True, description="A file with its rotated forms, a folder or a glob")
    journal: str = Field("", pattern=r"^[\w@.:*\\-]*$", description="In place of path: a systemd unit, kernel, or *")
    since: OptionalMoment = Field(None, description="Such as 15m, yesterday 14:00, or an ISO time")
    until: OptionalEnd = None
    context: int = Field(0, ge=0, le=50, description="Lines around the first of each kind")
    histogram: bool = Field(False, description="Count the matches over time")
    count_by: str = Field(
        "", max_length=200, description="A field, a named group of the pattern, file, level or status"
    )
    compare: bool = Field(False, description="Only the kinds that are new, grew or fell against the time before since")
    baseline_since: OptionalMoment = Field(None, description="To compare with another period")
    baseline_until: OptionalEnd = None


class SearchLogs(PathTool[LogArguments]):
    """Searches log files or the systemd journal, and groups similar lines."""

    name = "search_logs"
    description = (
        "Search log files of any size, also compressed, or journald. Lines of one template are counted, not listed, "
        "and a stack trace comes with its line."
    )
    arguments = LogArguments

    def __init__(self, policy: PathPolicy, scrub: Scrub) -> None:
        super().__init__(policy)
        self._scrub = scrub

    def effects(self, args: LogArguments) -> Effects:
        if args.journal:
            return Effects()
        # For a glob, the gate checks its folder. Listing the matches here would reveal names before access is granted.
        start = start_of(args.path)
        return Effects(reads=(start, *rotations_of(start)))

    async def run(self, args: LogArguments, context: CallContext) -> Outcome:
        period = _period(args.since, args.until)
        earlier = _earlier_period(args, period)
        try:
            pattern = compiled(args.pattern)
        except regex.error as error:
            raise ToolError(f"The pattern is not a valid regular expression: {error}.") from None
        show_progress = _progress_reporter(context)

        def search(abandoned: threading.Event) -> Outcome:
            scan = Scan(pattern, period, time.monotonic() + _SECONDS, abandoned, show_progress, earlier, args.context)
            scan.histogram = Histogram() if args.histogram else None
            scan.values = ValueCounts(args.count_by, pattern) if args.count_by else None
            searched = self._in_journal(scan, args) if args.journal else self._in_files(scan, args, context)
            scan.miner.mine()
            text = report(scan, _remarks(scan, searched), context.budget)
            display: dict[str, Any] = {"summary": summary_of(scan)}
            scrub = self._scrub if args.journal else str  # Nobody granted the journal, which has sudo's command lines.
            display["findings"] = {scrub(name): count for name, count in findings_of(scan).items()}
            if moments := {name: value for name in _MOMENTS if (value := getattr(args, name))}:
                display["resolved"] = moments
            if scan.histogram:
                display["findings_over_time"] = scan.histogram.findings()
                if chart := scan.histogram.chart():
                    display["chart"] = chart
            return Outcome(scrub(text), display=display)

        with explained(self.policy.label(args.path)):
            return await in_thread(search)

    def _in_files(self, scan: Scan, args: LogArguments, context: CallContext) -> str:
        def is_readable(path: Path) -> bool:
            return not (self.policy.conceals(path, start) or any(withholds(path) for withholds in context.withheld))

        start = context.effects.reads[0]
        found = list(context.effects.reads)
        start.stat()
        if start.is_dir() or start != args.path:
            by_name = args.path == self.policy.workspace
            found = logs_in(start, args.path.relative_to(start), scan.abandoned, by_name=by_name)
        found = oldest_first(filter(is_readable, found))
        if not found and start != args.path:
            raise ToolError(
                f"No file fits {self.policy.label(args.path)}. A glob follows no links; name one by itself."
            )
        unfinished = []
        binary = []
        guesses = []
        read = 0
        for path in takewhile(lambda _: not scan.must_stop(), found):
            label = shown_name(self.policy.label(path))
            try:
                with _opened(path) as file:
                    stream = TextStream(file)
                    scan.read(label, io.BufferedReader(stream), changed_at(path))
                read += 1
                if stream.encoding.is_guess:
                    guesses.append(f"{label} as {stream.encoding.name}")
            except NotText:
                binary.append(label)
            except damage_errors(OSError) as error:
                unfinished.append(f"{label} ({getattr(error, 'strerror', None) or error})")
        lists = {"Not read to the end": unfinished, "Skipped as binary": binary, "In an assumed encoding": guesses}
        remarks = [f"{heading}: {', '.join(names[:3])}" for heading, names in lists.items() if names]
        return ". ".join([counted(read, "file"), *remarks])

    def _in_journal(self, scan: Scan, args: LogArguments) -> str:
        program = self.policy.find_program("journalctl")
        if program is None:
            raise ToolError("This host has no journalctl.")
        argv = [str(program), "--no-pager", "--output=short-iso", "--quiet"]
        argv += {"*": [], "kernel": ["_TRANSPORT=kernel"]}.get(args.journal, [f"--unit={args.journal}"])
        periods = [scan.period, scan.earlier] if scan.earlier else [scan.period]
        bounds = {"since": min(period.start for period in periods), "until": max(period.end for period in periods)}
        argv += (f"--{key}=@{value:.0f}" for key, value in bounds.items() if math.isfinite(value))
        with tempfile.TemporaryFile() as stderr:
            with subprocess.Popen(
                argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=stderr, cwd="/"
            ) as journal:
                assert journal.stdout
                scan.read("journal", journal.stdout, time.time())
            stderr.seek(0)
            if journal.returncode > 0:
                raise ToolError(f"journalctl failed: {plain(stderr.read(500).decode(errors='replace')).strip()}")
        return "the part of the journal that this user may read"


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    with open_regular(path) as file:
        yield decompressed(file)


def _period(since: float | None, until: float | None) -> Period:
    if since is not None and until is not None and int(since) > until:
        raise ToolError(f"since ({as_local(since)}) is after until ({as_local(until)}).")
    return Period.between(since, until)


def _earlier_period(args: LogArguments, period: Period) -> Period | None:
    if not (args.compare or args.baseline_since or args.baseline_until):
        return None
    if args.since is None:
        raise ToolError("To compare, give since: the start of the period in question.")
    return _period(args.baseline_since, min(args.baseline_until or math.inf, period.start - 1))


def _progress_reporter(context: CallContext) -> Callable[[Scan], None]:
    """For the search's thread to call."""
    loop = asyncio.get_running_loop()
    due = time.monotonic() + _SECONDS_BETWEEN_PROGRESS

    def report_progress(scan: Scan) -> None:
        nonlocal due
        if time.monotonic() >= due and not scan.abandoned.is_set():
            due = time.monotonic() + _SECONDS_BETWEEN_PROGRESS
            loop.call_soon_threadsafe(context.progress, f"Read {size(scan.bytes_read)}: {summary_of(scan)}\n")

    return report_progress


def _remarks(scan: Scan, searched: str) -> list[str]:
    remarks = [f"{summary_of(scan)}, in the order of their first lines, from {searched}."]
    if scan.period.is_bounded:
        remarks.append(f"Searched {scan.period}.")
        if scan.undated:
            remarks.append(f"{counted(scan.undated, 'line')} included without a readable timestamp.")
        if not scan.matches and scan.covered.start < scan.covered.end:
            remarks.append(f"The logs run {scan.covered}.")
    if scan.was_cut_short:
        remarks.append(f"Stopped after {_SECONDS} s and {size(scan.bytes_read)}: the rest was not searched.")
    return remarks
