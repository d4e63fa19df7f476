"""Tool names that every provider accepts. A name depends only on its own server and tool, so it stays stable."""

import hashlib
import json
import re

PREFIX = "mcp__"
_LONGEST = 64
_LONGEST_SERVER = 40
_MARK_LENGTH = 6


def tool_name(server: str, tool: str, *, marked: bool = False) -> str:
    """A name that had to be altered, or that could collide with another, ends in a hash."""
    name = f"{PREFIX}{server}__{tool}"
    is_ambiguous = "__" in server or server.endswith("_")
    if re.fullmatch(r"[\w-]+", name, re.ASCII) and len(name) <= _LONGEST and not (is_ambiguous or marked):
        return name
    return _marked(f"{PREFIX}{_safe(server)[:_LONGEST_SERVER]}__{_safe(tool)}", server, tool)


def argument_name(name: str) -> str:
    """A safe property name. Anthropic rejects the whole request if one property has a name such as `ids[]`."""
    return name if re.fullmatch(r"[\w.-]+", name, re.ASCII) and len(name) <= _LONGEST else _marked(_safe(name), name)


def _safe(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9-]+", "_", text).strip("_") or "x"


def _marked(name: str, *origin: str) -> str:
    mark = hashlib.sha256(json.dumps(origin).encode()).hexdigest()[:_MARK_LENGTH]
    return f"{name[: _LONGEST - _MARK_LENGTH - 1]}_{mark}"
