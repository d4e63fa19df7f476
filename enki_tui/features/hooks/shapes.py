"""A tool call as a hook is told of it: in our terms, or in Claude Code's if the hook was written for that."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enki_tui.config.hook_settings import Hook, matcher_pattern
from enki_tui.config.tool_names import their_names
from enki_tui.core.tool import Effects, Outcome

_FILE_ARGUMENTS = {"path": "file_path", "old_text": "old_string", "new_text": "new_string"}
# By Claude Code's name for the tool, its names for our arguments.
_ARGUMENTS = {
    "Bash": {"background": "run_in_background", "privilleged": "dangerouslyDisableSandbox", "timeout_sec": "timeout"},
    "Grep": {"ignore_case": "-i"},
    "Glob": {"glob": "pattern"},
    "Agent": {"role": "subagent_type", "name": "description"},
    "Skill": {"name": "skill"},
} | dict.fromkeys(("Read", "Write", "Edit"), _FILE_ARGUMENTS)
# A hook may add these, and they mean nothing here.
_ONLY_THEIRS = {"Bash": ("description",), "WebFetch": ("prompt",), "Grep": ("output_mode",)}


def names_of(tool: str, effects: Effects) -> list[str]:
    """Ours, and then Claude Code's. A tool that it lacks goes by what the call does, so that no guard misses it."""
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
    hook: Hook
    tool: str
    arguments: dict[str, Any]
    effects: Effects  # With its paths resolved.
    other_path: Path | None = None  # Another name of the call's file, to give in place of the real one.

    @property
    def their_name(self) -> str | None:
        """Claude Code's name for the tool, if the hook expects that."""
        ours, *theirs = names_of(self.tool, self.effects)
        if not theirs or self.hook.of_claude:
            return next(iter(theirs), None)
        exact = re.compile(matcher_pattern(self.hook.matcher).pattern)  # Only their letter case tells Edit from edit.
        is_named_so = any(map(exact.fullmatch, theirs)) and not exact.fullmatch(ours)
        return theirs[0] if is_named_so or not self.hook.matches(ours) else None

    @property
    def name(self) -> str:
        return self.their_name or self.tool

    @property
    def path(self) -> Path | None:
        effects = self.effects
        return self.other_path or next(iter((*effects.writes, *effects.managed_writes, *effects.reads)), None)

    @property
    def _arguments(self) -> dict[str, Any]:
        """The model may spell that one either way, and a guard looks for one name."""
        if self.their_name != "Bash":
            return self.arguments
        return {("privilleged" if key == "privileged" else key): value for key, value in self.arguments.items()}

    @property
    def _renamed(self) -> dict[str, str]:
        renamed = _ARGUMENTS.get(self.their_name or "", {})
        return _FILE_ARGUMENTS | renamed if self.their_name and not self.hook.of_claude else renamed

    @property
    def tool_input(self) -> dict[str, Any]:
        """A hook of enki.json gets the arguments under both names."""
        renamed, arguments = self._renamed, self._arguments
        given = {renamed.get(key, key): value for key, value in arguments.items()}
        if "timeout_sec" in renamed and isinstance(given.get("timeout"), int | float):
            given["timeout"] = round(given["timeout"] * 1000)
        if self.path and "path" in renamed and ("path" in arguments or self.their_name in ("Read", "Write")):
            given["file_path"] = str(self.path)
        if self.their_name == "Bash" and self.effects.command is not None:
            given.setdefault("command", self.effects.command)
        if self.their_name == "Agent" and self.effects.names:
            given["subagent_type"] = self.effects.names[0]
        if self.hook.of_claude and self.path and self.their_name in ("Grep", "Glob"):
            given["path"] = str(self.path)
        return given if self.hook.of_claude else arguments | given

    def arguments_from(self, updated: dict[str, Any]) -> dict[str, Any]:
        """Our arguments for a hook's updatedInput. Of two names for one argument, the one that it changed counts."""
        given = self.tool_input
        arguments = {key: value for key, value in updated.items() if key not in _ONLY_THEIRS.get(self.name, ())}
        for ours, theirs in self._renamed.items():
            if theirs not in arguments:
                continue
            value = arguments.pop(theirs)
            if value == given.get(theirs) and (ours in arguments or ours not in self._arguments):
                continue
            is_milliseconds = ours == "timeout_sec" and isinstance(value, int | float)
            arguments[ours] = value / 1000 if is_milliseconds else value
        return arguments

    def tool_response(self, outcome: Outcome) -> str | dict[str, Any]:
        if not self.hook.of_claude:
            return outcome.text
        text, given = outcome.text, self.tool_input
        path = given.get("file_path")
        response: dict[str, Any]
        match self.their_name:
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
