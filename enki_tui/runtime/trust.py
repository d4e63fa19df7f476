"""Puts to the user what a project's configuration would do."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from enki_tui.config.claude_settings import ClaudeSettings
from enki_tui.config.environment import variables_in
from enki_tui.config.project import DOTENV, MCP_FILE, SETTINGS, Project
from enki_tui.config.trust import ProjectFiles
from enki_tui.core.text import one_line, spelled_out
from enki_tui.core.views import Offer, Option

_REMARK = (
    "Hooks and MCP servers run on your machine, outside the sandbox, and settings can open the sandbox or send your "
    "work elsewhere. If any of these files changes, you are asked again."
)


def trust_offer(parts: Sequence[ProjectFiles]) -> Offer:
    """About those of the parts that await trust."""
    waiting = [part for part in parts if part.awaits_trust]
    rows = [row for part in waiting for row in _rows(part)]
    shown = tuple((one_line(spelled_out(name), 30), spelled_out(text).replace("\n", "\\n")) for name, text in rows)
    options = (Option("t", "trust it", f"/trust {offer_token(waiting)}"), Option("n", "not now", ""))
    return Offer(f"Trust the configuration of {parts[0].workspace}?", shown, _REMARK, options)


def offer_token(parts: Sequence[ProjectFiles]) -> str:
    """Stands for the very content that an offer showed."""
    return hashlib.sha256(" ".join(part.fingerprint for part in parts).encode()).hexdigest()


def _rows(part: ProjectFiles) -> Iterator[tuple[str, str]]:
    for hook in part.hooks:
        yield hook.event, hook.command_line if hook.when == "*" else f"{hook.when}: {hook.command_line}"
    if isinstance(part, Project):
        yield from (("api_key_command", line) for line in part.key_commands.values())
        for key, value in part.raw.items():
            if key != "hooks":
                yield from _flat(key, value, 2 if key == "mcp" else 1)
    yield from (("runs or reads", name) for name, digest in part.scripts.items() if digest)
    if isinstance(part, ClaudeSettings):
        yield from (("allow", rule) for rule in part.allow_rules)
        yield from (("ask", rule) for rule in part.ask_rules)
        if part.hooks_are_off:
            yield "disableAllHooks", "true"
    variables = variables_in(part.workspace / DOTENV, part.files.get(DOTENV, ""), lambda _: None)
    yield from ((".env", f"{name}={'…' if _is_a_key(name, value) else value}") for name, value in variables.items())
    yield from (("file", name) for name in part.files if name not in (SETTINGS, DOTENV, MCP_FILE))


def _flat(name: str, value: Any, levels: int) -> Iterator[tuple[str, str]]:
    if levels and isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(f"{name}.{key}", item, levels - 1)
    else:
        yield name, json.dumps(value, ensure_ascii=False)


def _is_a_key(name: str, value: str) -> bool:
    """One that refers to another variable is shown, since that may be the user's."""
    return name.endswith(("KEY", "TOKEN", "SECRET")) and "$" not in value
