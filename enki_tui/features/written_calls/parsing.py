"""Finds tool calls in a reply's text, in the formats of the usual chat templates."""

import ast
import contextlib
import json
import re
import warnings
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from enki_tui.config.tool_names import PATCH
from enki_tui.core.entries import ToolCall
from enki_tui.core.text import LENIENT_DECODER
from enki_tui.tools.patch.commands import patch_in_command
from enki_tui.tools.translation import Tools, is_built_in, meant_tool, new_call

_DSML = "(?:｜DSML｜)?"  # DeepSeek's tags are Anthropic's with this before their names.
_SEPARATOR = rf"\s+|,|;|</?{_DSML}(?:tool_calls?|function_calls?|tools)>|\[TOOL_CALLS\]|<\|\w+\|>"
_WRAPPING = re.compile(rf"(?:{_SEPARATOR})*")
_WRAPPING_OR_FENCE = re.compile(rf"(?:{_SEPARATOR}|```(?:json|xml|tool_call|tool_code)?)*")
_NAMED = re.compile(rf"""<function=([\w.-]+)>|([\w.-]+)\[ARGS\]|<{_DSML}invoke name="([\w.-]+)">""")
_PARAMETER = re.compile(
    rf"""\s*<{_DSML}parameter(?:=| name=")([\w.-]+)"?( string="\w+")?>(.*?)</{_DSML}parameter>""", re.DOTALL
)
_FUNCTION_END = re.compile(rf"\s*(?:</function>|</{_DSML}invoke>)?")
_PYTHON_LIST = re.compile(r"\[\w+\(")
# What only a call starts with. A sentence that mentions one of these tags does not go on like this.
_TAGGED = re.compile(
    r"""<(?:tool_calls?|function_calls?)>\s{0,20}(?:[\[{<]|[\w.-]{1,64}\s{0,20}[<{(])|<function=[\w.-]+>"""
    r"""|<invoke name="|\[TOOL_CALLS\] ?[\[\w]|<\|(?:python_tag|tool_calls?(?:_section)?_begin)\|>"""
    r"|<｜tool▁calls▁begin｜>|\bto=functions\.\w|<｜DSML｜(?:\w+_calls>\s{0,20}<|invoke name=)|<\|tool_call>call:"
)
# Calls in Python's form, and with the tool's name as a tag. Only a list of the former is parsed.
_OTHER_FORMS = re.compile(
    r"^[ \t]*+(?:\[(\w++)\(\w+=(?!.*\) for )|(?:print\()?default_api\.(\w++)\(|<([a-z]++_\w++)>\s{0,20}<\w+>)",
    re.MULTILINE,
)
_JSON_CALL = re.compile(r"""(?:\[\s{0,20})?\{\s{0,20}"(?:name|function|type|id|arguments)"\s{0,20}:""")
_FENCE = re.compile(r"^[ \t]*+(?:(?:[-*+]|\d+\.) +)?(`{3,}+|~{3,}+)([^`\n]*+)$", re.MULTILINE)
_INLINE_CODE = re.compile(r"(`{1,3})[^`\n]+\1|^[ \t]*>.*", re.MULTILINE)  # With quoted lines.
_START_OF_A_CALL = re.compile(
    r"""\{[^{}]{0,100}?"name"\s*:\s*"([\w.-]+)"\s*,\s*"(?:arguments|parameters|input|args(?="\s*:\s*\{))"\s*:"""
)
_PATCH = re.compile(r"^(apply_patch\b.*\n)?\*\*\* Begin Patch\s*$", re.MULTILINE)
_THINKING_TAG = re.compile(r"<(/?)(?:think|thinking|thought|reasoning)>")
_MOST_TRIED = 100
_SOURCE_NAME = "<written call>"
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError, SyntaxError, MemoryError, OverflowError)


@dataclass(frozen=True)
class Found:
    calls: list[ToolCall] = field(default_factory=list)  # Those that end the text, which are to be run.
    before: str = ""
    has_stray_call: bool = False  # It may have been meant, but is broken, amid the text, or in a closing code block.


def find_calls(text: str, tools: Tools) -> Found:
    calls, end = _calls_at(text, 0, tools, _WRAPPING_OR_FENCE)
    if calls and end == len(text):
        return Found(calls)
    prose, last_block = _without_code(text)
    first = _first_call_in(prose, tools)
    if first is None:
        return Found(has_stray_call=_first_call_in(last_block.lstrip(), tools) == 0)
    calls, end = _calls_at(text, first, tools)
    if (command := patch_in_command(text[first:])) and not command.rest:
        calls, end = [new_call(PATCH, {"input": command.patch})], len(text)
    if calls and end == len(text) and not _opens_a_quotation(text[:first]):
        return Found(calls, text[:first].rstrip())
    return Found(has_stray_call=True)


def _first_call_in(text: str, tools: Tools) -> int | None:
    """Where the first thing starts that looks like a call, even if it is broken."""
    found = [_TAGGED.search(text), _PATCH.search(text) if meant_tool(PATCH, tools) else None]
    found.append(next((match for match in _START_OF_A_CALL.finditer(text) if meant_tool(match[1], tools)), None))
    others = _OTHER_FORMS.finditer(text)
    found.append(next((match for match in others if meant_tool(match[1] or match[2] or match[3], tools)), None))
    tried = islice(_JSON_CALL.finditer(text), _MOST_TRIED)
    found.append(next((match for match in tried if _calls_at(text, match.start(), tools)[0]), None))
    return min((match.start() for match in found if match), default=None)


def _opens_a_quotation(before: str) -> bool:
    """Whether what follows is indented as code, or is in a code block or in thinking that was never closed."""
    line = before.rpartition("\n")[2]
    is_indented = line.isspace() and len(line.expandtabs(4)) >= 4
    return is_indented or before.count("```") % 2 == 1 or _THINKING_TAG.findall(before)[-1:] == [""]


def has_tagged_call(text: str) -> bool:
    return bool(_TAGGED.search(text))


def _without_code(text: str) -> tuple[str, str]:
    """The text with what it quotes blanked out, and the content of the code block that ends it, if one does."""
    pieces: list[str] = []
    position = 0
    opening = None
    last_block = ""
    for fence in _FENCE.finditer(text):
        if opening is None:
            opening = fence
        elif fence[1].startswith(opening[1]) and not fence[2].strip():
            pieces += (text[position : opening.start()], " " * (fence.end() - opening.start()))
            last_block = text[opening.end() : fence.start()]
            position = fence.end()
            opening = None
    rest = text[position : opening.start() if opening else None]
    if opening or rest.strip():
        last_block = text[opening.end() :] if opening else ""
    return _INLINE_CODE.sub(lambda code: " " * len(code[0]), "".join([*pieces, rest])), last_block


def _calls_at(
    text: str, position: int, tools: Tools, wrapping: re.Pattern[str] = _WRAPPING
) -> tuple[list[ToolCall], int]:
    """The calls of known tools that follow one another from there, and where they end."""
    calls: list[ToolCall] = []
    position = _skip(wrapping, text, position)
    with contextlib.suppress(*_MALFORMED):
        while position < len(text):
            if named := _NAMED.match(text, position):
                name = named[1] or named[2] or named[3]
                arguments, end = _arguments(text, named.end(), name, tools)
                found = [(name, arguments)]
            elif _PYTHON_LIST.match(text, position):
                found, end = _from_python(text[position:]), len(text)
            else:
                value, end = LENIENT_DECODER.raw_decode(text, position)
                found = list(map(_from_json, value if isinstance(value, list) else [value]))
            if not all(meant_tool(name, tools) and isinstance(given, dict) for name, given in found):
                break
            calls += [new_call(name, given) for name, given in found]
            position = _skip(wrapping, text, end)
    return calls, position


def _from_json(value: Any) -> tuple[str, Any]:
    call = value["function"] if isinstance(value.get("function"), dict) else value
    if "description" in call:
        raise ValueError("a tool's definition, not a call")
    arguments = call[next((key for key in ("arguments", "input", "args") if key in call), "parameters")]
    return call["name"], LENIENT_DECODER.decode(arguments) if isinstance(arguments, str) else arguments


def _from_python(source: str) -> list[tuple[str, Any]]:
    """A list of calls with keywords and literal values, as Llama writes them."""
    warnings.filterwarnings("ignore", module=_SOURCE_NAME)  # One for an escape such as \d would print over the app.
    expression: Any = ast.parse(source, _SOURCE_NAME, mode="eval").body
    if ast.get_source_segment(source, expression) != source.rstrip():
        raise ValueError("a comment follows it")
    if any(call.args or not all(keyword.arg for keyword in call.keywords) for call in expression.elts):
        raise ValueError("an argument without a name")
    return [
        (call.func.id, {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords})
        for call in expression.elts
    ]


def _arguments(text: str, position: int, name: str, tools: Tools) -> tuple[Any, int]:
    """Parse what follows a function's name: a JSON object, or a tag per parameter. Also returns the end position."""
    arguments: Any = {}
    if text.startswith("{", position):
        arguments, position = LENIENT_DECODER.raw_decode(text, position)
    # The values for a built-in tool get their types as the call is translated.
    tool = tools.get(name)
    schemas = tool.spec.parameters.get("properties", {}) if tool and not is_built_in(tool) else None
    while parameter := _PARAMETER.match(text, position):
        key, is_verbatim, value = parameter.groups()
        arguments[key] = value if is_verbatim else value.removeprefix("\n").removesuffix("\n")
        position = parameter.end()
        if schemas is not None and schemas.get(key, {}).get("type") != "string":
            with contextlib.suppress(ValueError):
                arguments[key] = json.loads(value)
    return arguments, _skip(_FUNCTION_END, text, position)


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
