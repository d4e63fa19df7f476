"""--recheck."""

import asyncio
import difflib
from collections import Counter
from dataclasses import replace
from pathlib import Path

from enki_tui.config.options import Options
from enki_tui.core.text import counted, one_line, plain
from enki_tui.headless import output
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.recheck import Finding, recheck
from enki_tui.runtime.stored_sessions import Sessions

_LINES_SHOWN = 200
_LINES_COMPARED = 2_000
_LONGEST_LINE = 500


def run_recheck(options: Options, session_id: str) -> int:
    config = Configuration(options)
    record = Sessions(config.app_paths.sessions, options.workspace()).find(session_id)
    verdicts = Counter[str]()
    if (home := record.folder()) and Path(home) in options.workspace().parents:
        # Its paths start there. --trust was said of this folder's project, and not of that one's.
        config = Configuration(replace(options, cwd=Path(home), trust=False))

    async def report() -> None:
        async for finding in recheck(config, record):
            verdicts[finding.verdict] += 1
            output.print_text(plain("\n".join([_heading(finding), *_difference(finding)])))

    asyncio.run(report())
    output.print_warnings(config.take_warnings())
    output.print_text(f"{verdicts['differs']} changed, {verdicts['same']} the same, {verdicts['skipped']} skipped.")
    return output.exit_status(failed=verdicts["differs"] > 0)


def _heading(finding: Finding) -> str:
    call = finding.observation.call
    why = f": {one_line(finding.reason, 400)}" if finding.reason else ""
    return f"{finding.verdict:<8}[{finding.observation.id}] {one_line(f'{call.name} {call.main_argument}', 100)}{why}"


def _difference(finding: Finding) -> list[str]:
    then = finding.then.split("\n")
    now = finding.now.split("\n")
    same = next(
        (place for place, (old, new) in enumerate(zip(then, now, strict=False)) if old != new), min(len(then), len(now))
    )
    # Comparing takes time that grows with the square of the lines.
    window = slice(max(same - 2, 0), same + _LINES_COMPARED)
    lines = list(difflib.unified_diff(then[window], now[window], n=2, lineterm=""))[3:]
    shown = ["    …" if line.startswith("@@") else f"    {line[:_LONGEST_LINE]}" for line in lines[:_LINES_SHOWN]]
    if len(lines) > len(shown):
        shown.append(f"    … and at least {counted(len(lines) - len(shown), 'more line')}")
    return shown
