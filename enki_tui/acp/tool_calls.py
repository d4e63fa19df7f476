"""A session's tool calls as an editor shows them: each with a kind, a state, places, and its diffs or its output."""

import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from acp import schema

from enki_tui.core.diffs import parse_diff
from enki_tui.core.entries import ToolCall, ToolResult
from enki_tui.core.events import FileEdited, ToolOutput, ToolStarted
from enki_tui.core.markdown import fenced
from enki_tui.core.text import one_line, plain, well_formed, without_middle
from enki_tui.core.wording import for_people, tool_title

_SHOWN_BYTES = 8_000
_LIVE_OUTPUT_KEPT = 2_000
# Until a call starts, and in a stored session, only its name tells its kind.
_KINDS = {"read_file": "read", "read_image": "read", "list_dir": "read", "grep": "search", "recall": "search"}
_KINDS |= {"edit": "edit", "write_file": "edit", "apply_patch": "edit", "run_command": "execute", "plan": "think"}
_KINDS |= {"web_request": "fetch", "web_search": "fetch"}
_STEP_STATES = {"doing": "in_progress", "done": "completed"}

Content = schema.ContentToolCallContent | schema.FileEditToolCallContent


@dataclass
class _Call:
    id: str  # The editor's. A model may use one id twice, and the protocol may not.
    path: Path | None
    output: str = ""
    edits: list[FileEdited] = field(default_factory=list)


class ToolCalls:
    def __init__(self, workspace: Path, send: Callable[[Any], None]) -> None:
        self._workspace = workspace
        self._send = send
        self._open: dict[str, _Call] = {}
        self._prefix = secrets.token_hex(3)
        self._numbers = count(1)

    def editors_id(self, call_id: str) -> str | None:
        """None unless the call is still open."""
        return call.id if (call := self._open.get(call_id)) else None

    def announce(self, call: ToolCall, title: str = "") -> str:
        arguments = call.parsed_or_none() or {}
        name = arguments.get("path")
        path = self._workspace / name if isinstance(name, str) and name and not name.startswith("~") else None
        shown = self._open[call.id] = _Call(f"{self._prefix}-{next(self._numbers)}", path)
        self._send(
            schema.ToolCallStart(
                session_update="tool_call",
                tool_call_id=shown.id,
                title=one_line(title or f"{tool_title(call.name)} {call.main_argument}", 200),
                kind=_KINDS.get(call.name, "other"),  # type: ignore[arg-type]
                status="pending",
                locations=[_location(path)] if path else [],
                raw_input=_shortened(arguments),
            )
        )
        return shown.id

    def take(self, event: ToolStarted | ToolOutput | FileEdited | ToolResult) -> None:
        call = self._open.get(event.call_id)
        if call is None:
            return
        match event:
            case ToolStarted():
                kind = None if event.kind == "other" else event.kind
                locations = [_location(self._workspace / path) for path in event.paths]
                self._update(call, status="in_progress", kind=kind, locations=locations or None)
            case ToolOutput():
                call.output = (call.output + event.text)[-_LIVE_OUTPUT_KEPT:]
                self._update(call, content=[text_content(fenced(plain(call.output)))])
            case FileEdited():
                call.edits.append(event)
            case ToolResult():
                del self._open[event.call_id]
                self._finish(call, event)

    def resume(self, call_id: str) -> None:
        """After a question, which has taken the place of what the call showed."""
        if call := self._open.get(call_id):
            self._update(call, status="in_progress", content=[])

    def _finish(self, call: _Call, result: ToolResult) -> None:
        content: list[Content] = []
        if result.ok and call.edits:
            content += (_diff(edit.path, None if edit.created else edit.old_text, edit.new_text) for edit in call.edits)
        elif result.ok and (diff := result.display.get("diff")):
            content += diffs_of(str(diff), self._workspace, call.path)
        if not content and result.text.strip():
            text = for_people(result.text) if result.status == "denied" else result.text
            content.append(text_content(fenced(plain(without_middle(text, _SHOWN_BYTES)))))
        locations = [_location(Path(edit.path), edit.line) for edit in call.edits]
        self._update(call, status="completed" if result.ok else "failed", content=content, locations=locations or None)
        if result.ok and isinstance(steps := result.display.get("steps"), list):
            self._send(schema.AgentPlanUpdate(session_update="plan", entries=list(map(_plan_entry, steps))))

    def _update(self, call: _Call, **fields: Any) -> None:
        self._send(schema.ToolCallProgress(session_update="tool_call_update", tool_call_id=call.id, **fields))


def text_content(markdown: str) -> schema.ContentToolCallContent:
    block = schema.TextContentBlock(type="text", text=well_formed(markdown))
    return schema.ContentToolCallContent(type="content", content=block)


def diffs_of(unified: str, workspace: Path, path: Path | None) -> Iterator[Content]:
    """One for each hunk. `path` is the file of a diff that names none."""
    for file in parse_diff(unified):
        target = workspace / file.name if file.name else path
        for hunk in file.hunks:
            old, new = ("".join(f"{line.text}\n" for line in hunk.lines if line.sign in (" ", sign)) for sign in "-+")
            if target and (old or new):
                yield _diff(str(target), old or None, new)
            if remarks := [line.text for line in hunk.lines if not line.sign or not target]:
                yield text_content(fenced("\n".join(remarks)))


def _diff(path: str, old: str | None, new: str) -> schema.FileEditToolCallContent:
    return schema.FileEditToolCallContent(
        type="diff", path=well_formed(path), old_text=old and well_formed(old), new_text=well_formed(new)
    )


def _location(path: Path, line: int | None = None) -> schema.ToolCallLocation:
    return schema.ToolCallLocation(path=well_formed(str(path)), line=line)


def _shortened(value: Any) -> Any:
    if isinstance(value, dict):
        return {well_formed(key): _shortened(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_shortened, value))
    return well_formed(without_middle(value, _SHOWN_BYTES)) if isinstance(value, str) else value


def _plan_entry(step: dict[str, Any]) -> schema.PlanEntry:
    status: Any = _STEP_STATES.get(str(step.get("status")), "pending")
    return schema.PlanEntry(content=well_formed(str(step.get("text"))), priority="medium", status=status)
