"""A tool call as a hook receives it: with our names, or with Claude Code's if the hook was written for that."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enki_tui.config.hook_settings import Hook, matcher_pattern
from enki_tui.config.tool_names import CLAUDE_ARGUMENTS, CLAUDE_FILE_ARGUMENTS, CLAUDE_ONLY_ARGUMENTS, their_names
from enki_tui.core.tool import Effects, Outcome


def names_of(tool: str, effects: Effects) -> list[str]:
    """Our name for the tool, then Claude Code's. A tool that it lacks is named by its effects, so guards see it."""
    if names := their_names(tool):
        return [tool, *names]
    if effects.managed_writes:
        return [tool, "Write"]
    if effects.level not in ("read", "workspace") or effects.hosts or effects.addresses:
        return [tool]
    if effects.command is not None:
        return [tool, "Bash"]
    if effects.writes:
        return [tool, "Write"]
    return [tool, "Read"] if effects.reads else [tool]


@dataclass(frozen=True)
class CallForHook:
    """Translates one tool call and its result for one hook, and translates changed arguments back."""

    hook: Hook
    tool: str
    arguments: dict[str, Any]
    effects: Effects  # With its paths resolved.
    other_path: Path | None = None  # Another path of the call's file, to report instead of the real path.

    @property
    def claude_name(self) -> str | None:
        """Claude Code's name for the tool, if the hook expects that."""
        ours, *theirs = names_of(self.tool, self.effects)
        if not theirs or self.hook.of_claude:
            return next(iter(theirs), None)
        # Match case-sensitively, because only the case distinguishes their Edit from our edit.
        exact = re.compile(matcher_pattern(self.hook.matcher).pattern)
        names_claude_tool = any(map(exact.fullmatch, theirs)) and not exact.fullmatch(ours)
        return theirs[0] if names_claude_tool or not self.hook.matches(ours) else None

    @property
    def name(self) -> str:
        return self.claude_name or self.tool

    @property
    def path(self) -> Path | None:
        effects = self.effects
        return self.other_path or next(iter((*effects.writes, *effects.managed_writes, *effects.reads)), None)

    @property
    def _arguments(self) -> dict[str, Any]:
        """Several edits also come as one, because a guard may look at `new_text` alone."""
        edits = self.arguments.get("edits") if self.tool == "edit" else None
        if not (isinstance(edits, list) and edits and all(isinstance(edit, dict) for edit in edits)):
            return self.arguments
        joined = {key: "\n".join(str(edit.get(key, "")) for edit in edits) for key in ("old_text", "new_text")}
        return self.arguments | joined

    @property
    def _renamed(self) -> dict[str, str]:
        renamed = CLAUDE_ARGUMENTS.get(self.claude_name or "", {})
        return CLAUDE_FILE_ARGUMENTS | renamed if self.claude_name and not self.hook.of_claude else renamed

    @property
    def tool_input(self) -> dict[str, Any]:
        """The arguments to send to the hook. A hook from enki.json gets both our names and Claude Code's."""
        renamed = self._renamed
        arguments = self._arguments
        given = {renamed.get(key, key): value for key, value in arguments.items()}
        if "timeout_sec" in renamed and isinstance(given.get("timeout"), int | float):
            given["timeout"] = round(given["timeout"] * 1000)
        if self.path and "path" in renamed and ("path" in arguments or self.claude_name in ("Read", "Write")):
            given["file_path"] = str(self.path)
        if self.claude_name == "Bash" and self.effects.command is not None:
            given.setdefault("command", self.effects.command)
        if self.claude_name == "Agent" and self.effects.names:
            given["subagent_type"] = self.effects.names[0]
        if self.hook.of_claude and self.path and self.claude_name in ("Grep", "Glob"):
            given["path"] = str(self.path)
        return given if self.hook.of_claude else arguments | given

    def arguments_from(self, updated: dict[str, Any]) -> dict[str, Any]:
        """Translate a hook's updatedInput to our arguments. If one comes under both names, the changed value wins."""
        given = self.tool_input
        arguments = {
            key: value for key, value in updated.items() if key not in CLAUDE_ONLY_ARGUMENTS.get(self.name, ())
        }
        for ours, theirs in self._renamed.items():
            if theirs not in arguments:
                continue
            value = arguments.pop(theirs)
            if value == given.get(theirs) and (ours in arguments or ours not in self._arguments):
                continue
            is_milliseconds = ours == "timeout_sec" and isinstance(value, int | float)
            arguments[ours] = value / 1000 if is_milliseconds else value
        joined = {key: value for key, value in self._arguments.items() if value != self.arguments.get(key)}
        if "edits" in arguments and all(arguments.get(key, value) == value for key, value in joined.items()):
            return {key: value for key, value in arguments.items() if key not in joined}
        return arguments

    def tool_response(self, outcome: Outcome) -> str | dict[str, Any]:
        if not self.hook.of_claude:
            return outcome.text
        text = outcome.text
        given = self.tool_input
        path = given.get("file_path")
        response: dict[str, Any]
        match self.claude_name:
            case "Bash":  # The two streams are merged.
                response = {"stdout": text, "stderr": "", "interrupted": outcome.status == "interrupted"}
            case "Read":
                file = {"filePath": path, "content": text, "numLines": len(text.splitlines())}
                response = {"type": "text", "file": file | {"startLine": given.get("offset") or 1}}
            case "Write":
                response = {"filePath": path, "content": given.get("content", "")}
            case "Edit":
                response = {"filePath": path, "oldString": given.get("old_string")}
                response |= {"newString": given.get("new_string"), "replaceAll": bool(given.get("replace_all"))}
            case "Grep":
                response = {"mode": "content", "content": text}
            case "Glob":
                response = {"filenames": [line for line in text.splitlines() if not line.startswith("[")]}
            case "WebFetch":
                response = {"url": given.get("url"), "result": text}
            case _:
                response = {"content": [{"type": "text", "text": text}]}
        return response | {"success": outcome.status == "ok"}
