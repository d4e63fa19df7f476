"""Middleware that repairs invalid responses. The SDK would reject a whole list or result for a single flaw."""

import json
from typing import Any

import mcp_types as types
from mcp.shared.exceptions import RequestTimeoutError
from pydantic import TypeAdapter, ValidationError

from enki_tui.core.text import to_json
from enki_tui.core.time_limits import in_time
from enki_tui.mcp.offer import Json, as_object

_PROBE_SECONDS = 2  # Old servers may ignore the version probe, and the SDK would wait 10 s.
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


async def lenient(message: Any, call_next: Any) -> Any:
    if message.method == "server/discover":
        try:
            return await in_time(call_next(message), _PROBE_SECONDS)
        except TimeoutError:
            raise RequestTimeoutError(types.REQUEST_TIMEOUT, "No answer") from None
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        return result | {
            "tools": [_repaired_tool(t) for t in tools if isinstance(t, dict) and isinstance(t.get("name"), str)]
        }
    if message.method == "tools/call" and result.get("resultType", "complete") == "complete":
        blocks = result.get("content") or []
        return result | {
            "content": [_repaired_block(block) for block in (blocks if isinstance(blocks, list) else [blocks])]
        }
    return result


def _repaired_tool(given: Json) -> Json:
    tool: Json = json.loads(to_json(given), parse_constant=lambda _: None)  # No lone surrogate, and no NaN.
    schema = as_object(tool.get("inputSchema"))
    annotations = as_object(tool.get("annotations"))
    schema = {key: value for key, value in schema.items() if key != "$schema"} | {"type": "object"}
    properties = schema.pop("properties", None)
    required = schema.pop("required", None)
    if isinstance(properties, dict):
        schema["properties"] = {
            name: item if isinstance(item, dict | bool) else {} for name, item in properties.items()
        }
    if isinstance(required, list):
        schema["required"] = [name for name in required if isinstance(name, str)]
    return {
        "name": tool["name"],
        "description": str(tool.get("description") or tool.get("title") or ""),
        "inputSchema": schema,
        "annotations": {"readOnlyHint": annotations.get("readOnlyHint") is True},
    }


def _repaired_block(block: Any) -> Any:
    try:
        _BLOCK.validate_python(block)
    except ValidationError:
        return {"type": "text", "text": block if isinstance(block, str) else json.dumps(block, ensure_ascii=False)}
    return block if "type" in block or "text" not in block else block | {"type": "text"}
