"""The two tools that replace all MCP tools when their schemas would take too much of the context window."""

import contextlib
import difflib
import json
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from enki_tui.core.entries import ToolSpec
from enki_tui.core.errors import ToolError
from enki_tui.core.text import byte_size, counted, one_line, strict_json
from enki_tui.core.tool import ROOM_FOR_FOOTER, CallContext, Effects, Outcome, Tool
from enki_tui.mcp.names import PREFIX
from enki_tui.mcp.offer import Json
from enki_tui.mcp.tools import ServerTool

FIND = f"{PREFIX}find"
CALL = f"{PREFIX}call"
Catalogue = Callable[[], Mapping[str, ServerTool]]
_MOST_IN_FULL = 5
_MOST_BY_NAME = 30


@dataclass
class Find(Tool[str]):
    """Searches the MCP tools by keyword, and returns their schemas."""

    catalogue: Catalogue
    name = FIND

    @property
    def spec(self) -> ToolSpec:
        query = {"type": "string", "description": "Keywords, or a tool's name"}
        return ToolSpec(
            FIND,
            f"Search the tools of the connected MCP servers. Gives their names and schemas, for {CALL}.",
            {"type": "object", "properties": {"query": query}, "required": ["query"]},
        )

    def parse(self, arguments: Json) -> str:
        return str(arguments.get("query") or "").strip()

    def effects(self, args: str) -> Effects:
        return Effects()

    async def run(self, args: str, context: CallContext) -> Outcome:
        tools = self.catalogue()
        found = _ranked(args, list(tools.values()))
        lines = [] if found else ["No tool matches. These are the first few tools:"]
        listed = found or list(tools.values())
        room = context.budget - ROOM_FOR_FOOTER
        shown = 0
        for tool in listed[: _MOST_IN_FULL + _MOST_BY_NAME]:
            line = f"{tool.name}: {tool.spec.description}\n{json.dumps(tool.spec.parameters, ensure_ascii=False)}\n"
            if not found or (shown and (shown >= _MOST_IN_FULL or byte_size(line) > room)):
                line = f"{tool.name}: {one_line(tool.spec.description, 80)}"
            room -= byte_size(line) + 1
            if room < 0 and shown:
                break
            lines.append(line)
            shown += 1
        if shown < len(listed):
            lines.append(f"[{len(listed) - shown:,} more. Search for a name to get its schema.]")
        return Outcome("\n".join(lines), display={"summary": counted(len(found), "tool")})


@dataclass
class Call(Tool[tuple[ServerTool, Json]]):
    """Never runs itself: the MCP feature replaces the call with the real one before any hook or rule sees it."""

    catalogue: Catalogue
    name = CALL

    @property
    def spec(self) -> ToolSpec:
        arguments = {"type": "object", "properties": {}, "additionalProperties": True}
        return ToolSpec(
            CALL,
            f"Call a tool that {FIND} gave, with arguments that fit its schema.",
            {
                "type": "object",
                "properties": {"name": {"type": "string"}, "arguments": arguments},
                "required": ["name"],
            },
        )

    def parse(self, arguments: Json) -> tuple[ServerTool, Json]:
        tools = self.catalogue()
        name = str(arguments.get("name") or "")
        inner = arguments.get("arguments") or {}
        tool = tools.get(name)
        same_name = [candidate for candidate in tools.values() if candidate.own_name == name]
        if tool is None and len(same_name) == 1:
            tool = same_name[0]
        if tool is None:
            close = "".join(f" Did you mean {other}?" for other in difflib.get_close_matches(name[:80], tools, n=1))
            raise ToolError(f"There is no MCP tool {name[:80]!r}. {FIND} searches them.{close}")
        if isinstance(inner, str):  # Small models send the arguments as a JSON string.
            with contextlib.suppress(ValueError, RecursionError):
                inner = strict_json(inner)
        if not isinstance(inner, dict) or arguments.keys() - {"name", "arguments"}:
            raise ToolError(f"Call it as {CALL}(name, arguments), with all of the tool's arguments in that one object.")
        return tool, inner

    def effects(self, args: tuple[ServerTool, Json]) -> Effects:
        return args[0].effects(args[1])

    async def run(self, args: tuple[ServerTool, Json], context: CallContext) -> Outcome:
        raise ToolError(f"{CALL} cannot be used here.")


def _ranked(query: str, tools: list[ServerTool]) -> list[ServerTool]:
    """The matching tools, best first. Rare words score higher, and so do words in a tool's name."""
    if named := [tool for tool in tools if query.lower() in (tool.name.lower(), tool.own_name.lower())]:
        return named
    names = [f"{tool.server.name} {tool.own_name}".lower() for tool in tools]
    texts = [f"{name} {tool.spec.description.lower()}" for name, tool in zip(names, tools, strict=True)]
    scores = [0.0] * len(tools)
    for word in set(_words(query)[:30]):
        matching = [index for index, text in enumerate(texts) if word in text]
        for index in matching:
            weight = 1
            if word in names[index]:
                weight += 1
            if word in _words(names[index]):
                weight += 1
            scores[index] += weight * math.log(1 + len(tools) / len(matching))
    return [tools[index] for index in sorted(range(len(tools)), key=lambda index: -scores[index]) if scores[index]]


def _words(text: str) -> list[str]:
    """Split into words, dropping a plural s. Chinese has no spaces, so each pair of characters counts as a word."""
    words = re.findall(r"[^\W_\u3400-\u9fff]+", text.lower())
    pairs = re.findall(r"(?=([\u3400-\u9fff]{2}))", text) or re.findall(r"[\u3400-\u9fff]", text)
    return [*(word.removesuffix("s") if len(word) > 3 else word for word in words), *pairs]
