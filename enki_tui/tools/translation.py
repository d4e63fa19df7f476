"""Rewrites a call in another agent's words as a call of ours. What is ambiguous stays as it is, and gets an error."""

import json
import os
import re
import secrets
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import PurePath
from typing import Any, TypeGuard

from enki_tui.config import tool_names
from enki_tui.config.tool_names import CALL_NAMES, CONTEXT_FLAGS, FILE_TYPES, PATCH, VALUES
from enki_tui.core.argument_values import as_json_text, fitted, written_arguments
from enki_tui.core.entries import ToolCall
from enki_tui.core.errors import ToolError
from enki_tui.core.tool import Tool, tool_named
from enki_tui.tools.edit import Edit
from enki_tui.tools.patch.commands import patch_in_command
from enki_tui.tools.patch.parsing import BEGIN
from enki_tui.tools.run_command import CommandArguments
from enki_tui.tools.typed import TypedTool

Json = dict[str, Any]
Tools = Mapping[str, Tool[Any]]
AFTER_A_PATCH = "_then"  # Ends the id of a call that was split off from a command, and depends on the one before it.
_SHELLS = ("bash", "sh", "zsh")
_LONGEST_USUAL_SECONDS = 7_200
_ABSOLUTE_GLOB = re.compile(r"(/[^*?\[{]+)(/.+)")


def is_built_in(tool: Tool[Any] | None) -> TypeGuard[TypedTool[Any]]:
    """The arguments of a program's or a plug-in's tool are its own affair."""
    return isinstance(tool, TypedTool) and type(tool).__module__.startswith("enki_tui.")


def new_call(name: str, arguments: Json) -> ToolCall:
    return ToolCall(f"call_{secrets.token_hex(8)}", name, json.dumps(arguments, ensure_ascii=False))


def meant_tool(name: str, tools: Tools) -> tuple[Tool[Any], Json] | None:
    """The tool that a call's name stands for, with the arguments that the name implies. A tool of that name wins."""
    if tool := tool_named(tools, name):
        return tool, {}
    name = name.removeprefix("functions.")
    ours, implied = _call_names().get(_folded(name), (name, {}))
    tool = tool_named(tools, name) or tool_named(tools, tool_names.ALIASES.get(name, ours))
    return (tool, implied) if tool and (tool.name == name or is_built_in(tool)) else None


def translated(call: ToolCall, tools: Tools) -> list[ToolCall]:
    """One call, or several for a command that applies a patch and then goes on."""
    meant = meant_tool(call.name, tools)
    if meant is None:
        return [call]
    tool, implied = meant
    written = written_arguments(call.arguments)
    if written is None and tool.name == PATCH and BEGIN in call.arguments and call.arguments.lstrip()[0] != "{":
        written = {"input": call.arguments}
    if written is None:
        return [replace(call, name=tool.name)]
    arguments = written
    if is_built_in(tool):
        # opencode's task is our agent.
        if tool.name == "task" and "prompt" in written and "action" not in written:
            other = tools.get("agent")
            tool = other if is_built_in(other) else tool
        arguments = _our_arguments(tool, implied, written)
    if tool.name == "run_command" and (calls := _as_patch(call, arguments, tools)):
        return calls
    if isinstance(tool, Edit) and is_built_in(tools.get("write_file")) and _creates_its_file(tool, arguments):
        tool = tools["write_file"]
        arguments = {"path": arguments["path"], "content": arguments["new_text"]}
    if tool.name == call.name and arguments == call.parsed_or_none():
        return [call]
    return [replace(call, name=tool.name, arguments=json.dumps(arguments, ensure_ascii=False))]


def is_another_name(tool: TypedTool[Any], key: str) -> bool:
    """Whether the key stands for one of the tool's arguments. If it is still in a call, it contradicts that."""
    return _our_key(tool, key) is not None or key in VALUES.get(tool.name, {})


def _creates_its_file(tool: Edit, arguments: Json) -> bool:
    """Claude Code and opencode create a file by replacing nothing."""
    if arguments.get("old_text") != "" or arguments.keys() - {"replace_all"} != {"path", "old_text", "new_text"}:
        return False
    try:
        return not os.path.lexists(tool.parse(arguments).path)
    except ToolError:
        return False


def _as_patch(call: ToolCall, arguments: Json, tools: Tools) -> list[ToolCall]:
    command = arguments.get("command")
    cwd = arguments.get("cwd") or "."
    found = patch_in_command(command) if isinstance(command, str) and isinstance(cwd, str) else None
    if found is None or not is_built_in(tool_named(tools, PATCH)):
        return []
    if arguments.keys() - CommandArguments.model_fields.keys():
        return []
    folder = str(PurePath(cwd, found.folder))
    patch_arguments = {"input": found.patch} | ({} if folder == "." else {"cwd": folder})
    calls = [replace(call, name=PATCH, arguments=json.dumps(patch_arguments, ensure_ascii=False))]
    if found.rest:
        rest = new_call("run_command", arguments | {"command": found.rest, "cwd": folder})
        calls += translated(replace(rest, id=rest.id + AFTER_A_PATCH), tools)
    return calls


def _our_arguments(tool: TypedTool[Any], implied: Json, written: Json) -> Json:
    fields = tool.arguments.model_fields
    arguments = implied | _renamed(tool, written)
    if tool.name == "run_command" and "command" in arguments:
        arguments["command"] = command = _command_line(arguments["command"])
        if written.get("yield_time_ms") and re.search(tool_names.LASTING_COMMAND, str(command).partition("\n")[0]):
            arguments.setdefault("background", True)
    if tool.name == "edit" and "edits" in fields and "edits" in arguments:
        arguments = _with_our_edits(tool, arguments)
    if tool.name == "write_file" and isinstance(arguments.get("content"), dict | list):
        arguments["content"] = _file_content(arguments)
    # Codex polls by typing nothing.
    if implied.get("action") == "send" and not arguments.get("message"):
        arguments["action"] = "output"
    result: Json = fitted(arguments, tool.full_schema)
    return result


def _renamed(tool: TypedTool[Any], written: Json) -> Json:
    fields = tool.arguments.model_fields
    arguments = {key: value for key, value in written.items() if key in fields}
    others = {key: value for key, value in written.items() if key not in fields and value is not None}
    _combine(tool.name, arguments, others)
    for key, value in others.items():
        for ours, our_value in _as_ours(tool, key, value):
            if arguments.get(ours) in (None, "", our_value):
                arguments[ours] = our_value
            elif our_value != "" and key not in tool_names.unused_arguments(tool.name):
                arguments[key] = value
    return arguments


def _as_ours(tool: TypedTool[Any], key: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields the argument as ours, or as it is if it is unknown, or nothing if it makes no difference."""
    ours, values = VALUES.get(tool.name, {}).get(key, ("", {}))
    if isinstance(value, str | bool) and value in values:
        if values[value] is not None:
            yield ours, values[value]
    elif our_key := _our_key(tool, key):
        yield our_key, _seconds(key, value) if our_key.endswith("_sec") else value
    elif value not in ("", [], {}) and key not in tool_names.unused_arguments(tool.name):
        yield key, value


def _combine(tool: str, arguments: Json, others: Json) -> None:
    """Move over the arguments that do not stand for one of ours by themselves."""
    if tool == "grep":
        flags = [flag for flag in CONTEXT_FLAGS if isinstance(others.get(flag), int)]
        if flags and isinstance(context := arguments.get("context") or 0, int):
            arguments["context"] = max(context, *map(others.pop, flags))
        if str(others.get("type")) in FILE_TYPES and not (arguments.get("glob") or others.get("include")):
            extensions = FILE_TYPES[others.pop("type")]
            arguments["glob"] = f"*.{{{extensions}}}" if "," in extensions else f"*.{extensions}"
    elif tool == "list_dir" and isinstance(others.get("ignore"), list) and "pattern" not in others:
        unwanted = (f"!{glob}" for glob in others.pop("ignore"))
        arguments["glob"] = " ".join([str(arguments.get("glob") or ""), *unwanted]).strip()
    elif tool == "list_dir" and (absolute := _ABSOLUTE_GLOB.fullmatch(str(others.get("pattern")))):
        del others["pattern"]
        arguments |= {"path": absolute[1], "glob": absolute[2]}
    elif tool == "read_file" and (pages := re.fullmatch(r"(\d{1,6})(?:-(\d{1,6}))?", str(others.get("pages")))):
        del others["pages"]
        arguments |= {"offset": int(pages[1]), "limit": int(pages[2] or pages[1]) - int(pages[1]) + 1}
    elif tool == "run_command" and PurePath(str(others.get("shell"))).name in _SHELLS:
        del others["shell"]
    elif tool == "task" and isinstance(others.get("block"), bool) and not others.pop("block"):
        others.pop("timeout", None)
        arguments["wait_sec"] = 0


def _our_key(tool: TypedTool[Any], key: str) -> str | None:
    fields = tool.arguments.model_fields
    ours = ({_folded(name): name for name in fields} | _argument_names(tool.name)).get(_folded(key))
    return ours if ours in fields else None


def _seconds(key: str, value: Any) -> Any:
    """`timeout` is in milliseconds for Claude Code and opencode, and in seconds for pi. Its size tells which."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 10:
        value = int(value)
    if not isinstance(value, int | float) or abs(value) > 10**12:
        return value
    is_round_or_large = value >= 1_000 and (value % 500 == 0 or value > _LONGEST_USUAL_SECONDS)
    is_milliseconds = _folded(key).endswith("ms") or (key == "timeout" and is_round_or_large)
    return value / 1_000 if is_milliseconds else value


def _command_line(argv: Any) -> Any:
    if isinstance(argv, str) and argv.startswith('["'):
        argv = fitted(argv, {"type": "array"})
    if not (isinstance(argv, list) and argv and all(type(word) in (str, int) for word in argv)):
        return argv
    words = list(map(str, argv))
    if len(words) == 3 and PurePath(words[0]).name in _SHELLS and words[1] in ("-c", "-lc"):
        return words[2]
    return words[0] if len(words) == 1 else shlex.join(words)


def _with_our_edits(tool: TypedTool[Any], arguments: Json) -> Json:
    written = fitted(arguments["edits"], {"type": "array"})
    if not (isinstance(written, list) and all(isinstance(edit, dict) for edit in written)):
        return arguments
    edits = [_renamed(tool, edit) for edit in written]
    # opencode repeats the file's name in each.
    edits = [{key: v for key, v in edit.items() if (key, v) != ("path", arguments.get("path"))} for edit in edits]
    others = {key: value for key, value in arguments.items() if key != "edits"}
    if len(edits) == 1 and not others.keys() & edits[0].keys():
        return others | edits[0]
    return others | {"edits": edits}


def _file_content(arguments: Json) -> Any:
    content = arguments["content"]
    could_be_lines = isinstance(content, list) and all(isinstance(item, str) for item in content)
    suffix = PurePath(str(arguments.get("path"))).suffix.lower()
    if could_be_lines and suffix != ".json":
        return content
    if suffix in (".jsonl", ".ndjson"):
        return f"{json.dumps(content, ensure_ascii=False)}\n" if isinstance(content, dict) else content
    return f"{as_json_text(content)}\n"


def _folded(name: str) -> str:
    return name if name.startswith("-") else name.replace("_", "").lower()


@cache
def _call_names() -> dict[str, tuple[str, Json]]:
    ours = {*tool_names.ALIASES.values(), *(name for name, _ in CALL_NAMES.values()), "recall", "memory"}
    plain_names = tool_names.ALIASES | {name: name for name in ours}
    names = {_folded(theirs): (name, Json()) for theirs, name in plain_names.items()}
    return names | {_folded(theirs): meant for theirs, meant in CALL_NAMES.items()}


@cache
def _argument_names(tool: str) -> dict[str, str]:
    return {_folded(theirs): ours for theirs, ours in tool_names.argument_names(tool).items()}
