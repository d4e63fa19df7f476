"""The two tools that stand in for all the servers' tools, when their schemas would crowd the window."""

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

FIND, CALL = f"{PREFIX}find", f"{PREFIX}call"
Catalogue = Callable[[], Mapping[str, ServerTool]]
_MOST_IN_FULL = 5
_MOST_BY_NAME = 30


@dataclass
class Find(Tool[str]):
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
        lines = [] if found else ["No tool matches. These are the first of all:"]
        listed, room = found or list(tools.values()), context.budget - ROOM_FOR_FOOTER
        shown = 0
        for tool in listed[: _MOST_IN_FULL + _MOST_BY_NAME]:
            line = f"{tool.name}: {tool.spec.description}\n{json.dumps(tool.spec.parameters, ensure_ascii=False)}\n"
            if not found or (shown and (shown >= _MOST_IN_FULL or byte_size(line) > room)):
                line = f"{tool.name}: {one_line(tool.spec.description, 80)}"
            if (room := room - byte_size(line) - 1) < 0 and shown:
                break
            lines.append(line)
            shown += 1
        lines += [f"[{len(listed) - shown:,} more. Search for a name to get its schema.]"] * (shown < len(listed))
        return Outcome("\n".join(lines), display={"summary": counted(len(found), "tool")})


@dataclass
class Call(Tool[tuple[ServerTool, Json]]):
    """The feature puts the real call in its place before any hook or rule sees it."""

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
        tools, name, inner = self.catalogue(), str(arguments.get("name") or ""), arguments.get("arguments") or {}
        namesakes = [tool for tool in tools.values() if tool.own_name == name]
        if not (tool := tools.get(name) or (namesakes[0] if len(namesakes) == 1 else None)):
            close = "".join(f" Did you mean {other}?" for other in difflib.get_close_matches(name[:80], tools, n=1))
            raise ToolError(f"There is no MCP tool {name[:80]!r}. {FIND} searches them.{close}")
        if isinstance(inner, str):  # As small models send it.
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
    """A rare word counts for more than a common one, and a word of the name for more than one of the description."""
    if named := [tool for tool in tools if query.lower() in (tool.name.lower(), tool.own_name.lower())]:
        return named
    names = [f"{tool.server.name} {tool.own_name}".lower() for tool in tools]
    texts = [f"{name} {tool.spec.description.lower()}" for name, tool in zip(names, tools, strict=True)]
    scores = [0.0] * len(tools)
    for word in set(_words(query)[:30]):
        having = [place for place, text in enumerate(texts) if word in text]
        for place in having:
            weight = 1 + (word in names[place]) + (word in _words(names[place]))
            scores[place] += weight * math.log(1 + len(tools) / len(having))
    return [tools[place] for place in sorted(range(len(tools)), key=lambda place: -scores[place]) if scores[place]]


def _words(text: str) -> list[str]:
    """Without a plural's s. Chinese has no spaces, so each pair of characters counts as a word."""
    words = re.findall(r"[^\W_\u3400-\u9fff]+", text.lower())
    pairs = re.findall(r"(?=([\u3400-\u9fff]{2}))", text) or re.findall(r"[\u3400-\u9fff]", text)
    return [*(word.removesuffix("s") if len(word) > 3 else word for word in words), *pairs]
