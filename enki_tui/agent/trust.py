"""Puts to the user what a project's configuration would do."""

import json
from collections.abc import Iterator
from typing import Any

from enki_tui.config.environment import variables_in
from enki_tui.config.hook_settings import hooks_in
from enki_tui.config.project import DOTENV, MCP_FILE, SETTINGS, Project
from enki_tui.core.text import one_line, spelled_out
from enki_tui.core.views import Offer, Option

_REMARK = (
    "Hooks and MCP servers run on your machine, outside the sandbox, and settings can open the sandbox or send your "
    "work elsewhere. If any of these files changes, you are asked again."
)


def trust_offer(project: Project) -> Offer:
    rows = [*_settings(project), *(("runs or reads", name) for name, digest in project.scripts.items() if digest)]
    variables = variables_in(project.workspace / DOTENV, project.files.get(DOTENV, ""), lambda _: None)
    rows += [(".env", f"{name}={'…' if _is_a_key(name, value) else value}") for name, value in variables.items()]
    rows += [("file", name) for name in project.files if name not in (SETTINGS, DOTENV, MCP_FILE)]
    shown = tuple((one_line(spelled_out(name), 30), spelled_out(text).replace("\n", "\\n")) for name, text in rows)
    options = (Option("t", "trust it", f"/trust {project.fingerprint}"), Option("n", "not now", ""))
    return Offer(f"Trust the configuration of {project.workspace}?", shown, _REMARK, options)


def _settings(project: Project) -> Iterator[tuple[str, str]]:
    for hook in hooks_in(project.settings.hooks if project.settings else {}, lambda _: None, True):
        yield hook.event, f"{hook.matcher}: " * (hook.matcher not in ("", "*")) + str(hook.action)
    for key, value in project.raw.items():
        if key != "hooks":
            yield from _flat(key, value, 2 if key == "mcp" else 1)


def _flat(name: str, value: Any, levels: int) -> Iterator[tuple[str, str]]:
    if levels and isinstance(value, dict):
        for key, item in value.items():
            yield from _flat(f"{name}.{key}", item, levels - 1)
    else:
        yield name, json.dumps(value, ensure_ascii=False)


def _is_a_key(name: str, value: str) -> bool:
    """One that refers to another variable is shown, since that may be the user's."""
    return name.endswith(("KEY", "TOKEN", "SECRET")) and "$" not in value
