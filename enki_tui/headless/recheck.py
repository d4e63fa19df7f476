"""--recheck."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enki_tui.config.options import Options
from enki_tui.core.text import counted, one_line, plain
from enki_tui.headless import output
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.recheck import Finding, recheck
from enki_tui.runtime.stored_sessions import Sessions

_LINES_SHOWN = 24
_LONGEST_LINE = 300


def run_recheck(options: Options, session_id: str) -> int:
    config = Configuration(options)
    record = Sessions(config.app_paths.sessions, options.workspace()).find(session_id)
    if (home := record.folder()) and Path(home) in options.workspace().parents:
        # Its paths start there. --trust was said of this folder's project, and not of that one's.
        config = Configuration(replace(options, cwd=Path(home), trust=False))

    async def make_again() -> list[Finding]:
        return [finding async for finding in recheck(config, record)]

    findings = asyncio.run(make_again())
    verdicts = Counter(finding.verdict for finding in findings)
    output.print_text(_summary(findings))
    for finding in findings:
        output.print_text(plain("\n".join([_heading(finding), *_difference(finding)])))
    output.print_warnings(config.take_warnings())
    output.print_text(f"{verdicts['differs']} changed, {verdicts['same']} the same, {verdicts['skipped']} skipped.")
    return output.exit_status(failed=verdicts["differs"] > 0)


def _summary(findings: Sequence[Finding]) -> str:
    made = sum(finding.verdict != "skipped" for finding in findings)
    changed = [f"[{finding.observation.id}]" for finding in findings if finding.verdict == "differs"]
    if not made:
        return "Nothing could be observed again."
    if not changed:
        return f"Nothing has changed in {counted(made, 'observation')}."
    return f"{len(changed)} of {counted(made, 'observation')} changed: {', '.join(changed)}."


def _heading(finding: Finding) -> str:
    call = finding.observation.call
    why = f": {one_line(finding.reason, 400)}" if finding.reason else ""
    return f"{finding.verdict:<8}[{finding.observation.id}] {one_line(f'{call.name} {call.main_argument}', 100)}{why}"


def _difference(finding: Finding) -> list[str]:
    shown = [f"    {line[:_LONGEST_LINE]}" for line in finding.differences[:_LINES_SHOWN]]
    if more := len(finding.differences) - len(shown):
        shown.append(f"    … and at least {counted(more, 'more line')}")
    return shown
