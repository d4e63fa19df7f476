"""Runs a tool call that a model wrote as text, as small models do when their server does not parse it.

Only a reply that is nothing but calls to known tools counts: one that merely shows a call stays text.
"""

import contextlib
import json
import re
import secrets
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from enki_tui.core.entries import Reply, Text, ToolCall, ToolSpec
from enki_tui.core.feature import CallModel, Feature
from enki_tui.core.ports import Request
from enki_tui.core.turn import Turn

_WRAPPING = re.compile(
    r"(?:\s+|,|;|</?(?:tool_calls?|function_call|tools)>|```(?:json|xml|tool_call|tool_code)?|\[TOOL_CALLS\]|<\|\w+\|>)*"
)
_NAMED = re.compile(r"<function=([\w.-]+)>|([\w.-]+)\[ARGS\]")
_PARAMETER = re.compile(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_FUNCTION_END = re.compile(r"\s*(?:</function>)?")
_DECODER = json.JSONDecoder(strict=False)  # Such models put raw line breaks in strings.


class WrittenCalls(Feature):
    """Turns a reply that consists of tool calls written as text into real calls."""

    async def wrap_model(self, turn: Turn, request: Request, proceed: CallModel) -> Reply:
        reply = await proceed(request)
        if reply.calls or reply.finish != "stop":
            return reply
        calls = written_calls(reply.text, {tool.name: tool for tool in request.tools})
        if not calls:
            return reply
        turn.discard_partial_reply()
        return replace(reply, parts=(*(part for part in reply.parts if not isinstance(part, Text)), *calls))


def written_calls(text: str, tools: Mapping[str, ToolSpec]) -> list[ToolCall]:
    found: list[tuple[str, Any]] = []
    try:
        position = _skip(_WRAPPING, text, 0)
        while position < len(text):
            if named := _NAMED.match(text, position):
                name = named[1] or named[2]
                arguments, position = _arguments(text, named.end(), tools[name])
                found.append((name, arguments))
            else:
                value, position = _DECODER.raw_decode(text, position)
                found += map(_from_json, value if isinstance(value, list) else [value])
            position = _skip(_WRAPPING, text, position)
        if not all(name in tools and isinstance(arguments, dict) for name, arguments in found):
            return []
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return []
    return [
        ToolCall(f"call_{secrets.token_hex(8)}", name, json.dumps(value, ensure_ascii=False)) for name, value in found
    ]


def _from_json(value: Any) -> tuple[str, Any]:
    call = value["function"] if isinstance(value.get("function"), dict) else value
    if "description" in call:
        raise ValueError("a tool's definition, not a call")
    arguments = call["arguments"] if "arguments" in call else call["parameters"]
    return call["name"], json.loads(arguments) if isinstance(arguments, str) else arguments


def _arguments(text: str, position: int, tool: ToolSpec) -> tuple[Any, int]:
    """Parse what follows a function's name: a JSON object, or a tag per parameter. Also returns the end position."""
    arguments: Any = {}
    if text.startswith("{", position):
        arguments, position = _DECODER.raw_decode(text, position)
    while parameter := _PARAMETER.match(text, position):
        name = parameter[1]
        value = parameter[2]
        position = parameter.end()
        arguments[name] = value
        if tool.parameters.get("properties", {}).get(name, {}).get("type") != "string":
            with contextlib.suppress(ValueError):
                arguments[name] = json.loads(value)
    return arguments, _skip(_FUNCTION_END, text, position)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
