"""Makes a stored session's observations again, under plan mode's policy, and compares what they show."""

import json
import re
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, cast

from enki_tui.agent.build import Parts, parts_without_a_session
from enki_tui.agent.chains import recheck_chain
from enki_tui.core.entries import Image, Note, Reply, ToolCall, ToolResult
from enki_tui.core.errors import ToolError
from enki_tui.core.feature import CallTool, Feature
from enki_tui.core.inbox import Inbox
from enki_tui.core.ports import Model
from enki_tui.core.scheduler import run_calls
from enki_tui.core.text import well_formed
from enki_tui.core.tool import MAX_RESULT_BYTES, CallContext, Effects, Findings, Outcome
from enki_tui.core.turn import Turn
from enki_tui.features.conditions import CONDITIONS
from enki_tui.features.loop_guard import without_nudge
from enki_tui.runtime.comparing import compare_findings, compare_texts
from enki_tui.runtime.configuration import Configuration
from enki_tui.sandbox.policy import real
from enki_tui.sessions.family import children_of, parent_of
from enki_tui.sessions.record import Record
from enki_tui.sessions.replay import text_of, whole_line

_ADDED_NOTICES = re.compile(r"(\n\n<sys-notice>(?:(?!sys-notice>).)*</sys-notice>)+\Z", re.DOTALL)
_ADVICE = re.compile(r"(\[exit code \d+\])(\n\[[^\n]*\])+\Z")  # It depends on the mode, and was not observed.
# It tells of the rest of the file, and earlier releases worded it otherwise.
_LINES_FOOTER = re.compile(r"\n\[Lines? \d+ [^\n]*\]$", re.MULTILINE)

# Run again, these fail on their own earlier result (the file is gone, or exists) before they meet a read-only mount.
_FAILED_WRITE = re.compile(r"^(rm|rmdir|mv|cp|ln|mkdir): (cannot|failed to) ", re.MULTILINE)
_FINDINGS = ("findings", "findings_over_time")  # Keys of a display. Earlier releases stored only the first.
_NO_OBSERVATIONS = ("web_search",)  # It may be a paid request to a model.


@dataclass(frozen=True)
class Observation:
    """A stored call with its result."""

    id: str
    log: Record
    call: ToolCall
    result: ToolResult
    budget: int
    is_custom: bool


@dataclass(frozen=True)
class Finding:
    """How an observation compares when it is made again."""

    observation: Observation
    verdict: Literal["same", "differs", "skipped"]
    reason: str = ""
    differences: Sequence[str] = ()


async def recheck(config: Configuration, record: Record) -> AsyncIterator[Finding]:
    observations = sorted(_observations(record), key=lambda one: one.result.time)
    latest = {_identity(one): one for one in observations if one.result.status in ("ok", "failed")}
    with parts_without_a_session(config.setup) as parts:
        parts.sandbox.permissions.mode = "plan"
        parts.toolbox.switched = dict.fromkeys(parts.toolbox.toolsets, True)
        if parts.sandbox.permissions.sandboxed:
            await parts.sandbox.probe()
        try:
            for one in observations:
                later = latest.get(_identity(one), one)
                if one.result.status not in ("ok", "failed"):
                    yield Finding(one, "skipped", f"it was {one.result.status} then")
                elif later is not one:
                    yield Finding(one, "skipped", f"it was made again as [{later.id}]")
                else:
                    yield await _make_again(parts, one)
        finally:
            await parts.models.aclose()


def _identity(one: Observation) -> tuple[str, str]:
    return one.call.name, one.call.arguments


def _observations(record: Record) -> Iterator[Observation]:
    for log in (record, *map(Record, children_of(record.path))):
        conditions = {}
        calls = list[ToolCall]()
        for entry in whole_line(log):
            if isinstance(entry, Note) and entry.owner == CONDITIONS:
                conditions = entry.data
            elif isinstance(entry, Reply):
                calls = entry.calls
            elif isinstance(entry, ToolResult) and (made := [call for call in calls if call.id == entry.call_id]):
                # A page of a file is as long as the model's window let it be.
                budget = entry.display.get("budget") or conditions.get("budget") or _old_budget(conditions, len(calls))
                name = f"E{entry.id}" if log is record else f"{log.id}/E{entry.id}"
                yield Observation(name, log, made[0], entry, budget, entry.name in conditions.get("custom", ()))


def _old_budget(conditions: dict[str, Any], calls: int) -> int:
    """Logs that record no budget are from a release that gave each call of a step an equal share."""
    most: int = conditions.get("spill_bytes") or MAX_RESULT_BYTES
    window: int = conditions.get("window") or 4 * most
    return max(min(window // 4, most) // calls, 500)


async def _make_again(parts: Parts, one: Observation) -> Finding:
    name = one.call.name
    tools = parts.toolbox.bound_to(parts.sandbox)
    if one.is_custom or name.startswith("mcp__"):
        return Finding(one, "skipped", f"it is {'a custom' if one.is_custom else 'an MCP'} tool")
    if name not in tools or name in _NO_OBSERVATIONS:
        return Finding(one, "skipped", "it is no observation")
    if one.result.seconds is None:
        return Finding(one, "skipped", "its result was imported")
    if parent_of(one.log.path) and Path(one.log.header().get("cwd", "")).is_relative_to(
        real(parts.setup.app_paths.worktrees)
    ):
        return Finding(one, "skipped", "it was made in a worktree")
    rerun = _Rerun(one.budget)
    features = [rerun, *recheck_chain(parts.features, one.log.path)]
    no_model = cast(Model, None)  # Nothing on a call's way asks for it.
    call = one.call
    if resolved := one.result.display.get("resolved"):  # Such as the moment that "1h ago" was then.
        call = replace(call, arguments=json.dumps(call.parsed() | resolved))
    await run_calls(Turn(parts.log, no_model, tools, features, Inbox(), lambda event: None), [call])
    if rerun.obstacle:
        return Finding(one, "skipped", rerun.obstacle)
    then = _observed(text_of(one.log, one.result), one.result.images)
    now = _observed(rerun.text, rerun.images)
    if then != now and (rerun.was_blocked_by_mode or _fails_to_write(rerun, then)):
        return Finding(one, "skipped", "it needs to write, or the network")
    stored = one.result.display
    if stored.get("findings") and rerun.display.get("findings"):
        keys = [key for key in _FINDINGS if key in stored]
        comparison = compare_findings(
            _findings(stored, keys), _findings(rerun.display, keys), is_the_same_text=then == now
        )
    else:
        comparison = compare_texts(
            then, now, (datetime.fromisoformat(one.result.time).timestamp(), time.time()), exactly=rerun.reads_content
        )
    return Finding(one, "differs" if comparison.differences else "same", comparison.but_for, comparison.differences)


def _findings(display: Mapping[str, Any], keys: Sequence[str]) -> Findings:
    return {name: value for key in keys for name, value in display.get(key, {}).items()}


def _fails_to_write(rerun: "_Rerun", then: str) -> bool:
    return rerun.is_a_command and bool(_FAILED_WRITE.search(rerun.text)) and not _FAILED_WRITE.search(then)


def _observed(text: str, images: Sequence[Image]) -> str:
    text = _ADVICE.sub(r"\1", _ADDED_NOTICES.sub("", without_nudge(_ADDED_NOTICES.sub("", text))))
    text = _LINES_FOOTER.sub("", text).removesuffix("\n")
    return "\n".join([text, *(f"[image with the hash {image.blob[:12]}]" for image in images)])


@dataclass
class _Rerun(Feature):
    budget: int
    obstacle: str = ""
    text: str = ""
    images: Sequence[Image] = ()
    display: Mapping[str, Any] = field(default_factory=dict)
    is_a_command: bool = False
    reads_content: bool = False
    was_blocked_by_mode: bool = False

    async def wrap_tool(self, context: CallContext, proceed: CallTool) -> Outcome:
        try:
            self.obstacle = _obstacle(context.effects)
        except ToolError:
            self.obstacle = "its arguments are wrong"
        if self.obstacle:
            return Outcome("")
        outcome = await proceed(replace(context, budget=self.budget))
        if outcome.status == "denied" or outcome.halt:
            self.obstacle = str(outcome.display.get("reason", outcome.text))
        self.text = well_formed(outcome.text)
        self.images = outcome.images
        self.was_blocked_by_mode = bool(outcome.display.get("blocked_by_mode"))
        self.display = outcome.display
        self.reads_content = context.call.name == "read_file"  # A time in a file is no clock.
        self.is_a_command = context.effects.command is not None
        if outcome.whole:
            with outcome.whole as whole:
                whole.seek(0)
                self.text = whole.read().decode(errors="replace")
        return Outcome("")


def _obstacle(effects: Effects) -> str:
    obstacles = {
        "it runs outside the sandbox": effects.on_host,
        "it needs the network or a writable .git": effects.needs,
        "it runs in the background": effects.background,
        "it changes something": effects.writes or (effects.level != "read" and effects.command is None),
    }
    return next((text for text, applies in obstacles.items() if applies), "")
