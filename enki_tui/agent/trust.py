"""Puts to the user what a project's configuration would do."""

import json

from enki_tui.config.project import DOTENV, MCP_FILE, SETTINGS, Project
from enki_tui.core.text import one_line, spelled_out
from enki_tui.core.views import Offer, Option

_REMARK = (
    "Hooks and MCP servers run on your machine, outside the sandbox, and settings can open the sandbox or send your "
    "work elsewhere. If any of these files changes, you are asked again."
)


def trust_offer(project: Project) -> Offer:
    rows = [
        (f"{key}.{inner}" if inner else key, json.dumps(item, ensure_ascii=False))
        for key, value in project.raw.items()
        for inner, item in (
            (project.servers if key == "mcp" else value).items() if isinstance(value, dict) else [("", value)]
        )
    ]
    rows += [("runs or reads", name) for name, digest in project.scripts.items() if digest]
    rows += [(".env", line) for line in project.files.get(DOTENV, "").splitlines() if line.strip()]
    others = (name for name in project.files if name not in (SETTINGS, DOTENV, MCP_FILE))
    rows += [("file", name) for name in others]
    shown = tuple((one_line(spelled_out(name), 30), spelled_out(text)) for name, text in rows)
    options = (Option("t", "trust it", f"/trust {project.fingerprint}"), Option("n", "not now", ""))
    return Offer(f"Trust the configuration of {project.workspace}?", shown, _REMARK, options)
