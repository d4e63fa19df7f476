"""What the first screen of a session says."""

import asyncio
import os

from enki_tui import __version__
from enki_tui.core.text import counted, one_line
from enki_tui.core.timeline import local_time
from enki_tui.core.views import Listing
from enki_tui.runtime.controller import Controller
from enki_tui.sandbox.git.repositories import branch_of

_MOST_RECENT = 3
_HINTS = (
    "/plan TASK works out a plan before anything changes",
    "/diff reviews the changes, and /undo takes a turn back",
    "@ names a file, ! runs a command, /help has the rest",
)


def title_of(controller: Controller) -> str:
    session = controller.session
    worktree = session.worktree
    place = f"the worktree {worktree.name} of {worktree.origin}" if worktree else session.workspace
    return f"Enkiball {__version__} in {place}"


async def welcome(controller: Controller) -> Listing:
    agent = controller.agent
    status = controller.status()
    top = agent.sandbox.repository.top
    rows = [("branch", branch_of(top) if top else ""), ("model", status.model)]
    network = "the network is open" if status.network else "a new host needs your approval"
    rows.append(("sandbox", f"on, and {network}" if status.sandboxed else "off: commands run on this machine"))
    rows.append(("loaded", await asyncio.to_thread(_loaded, controller)))
    listed = await asyncio.to_thread(agent.sessions.index.listing) if agent.is_saved else []
    recent = [(place, item) for place, item in enumerate(listed[: _MOST_RECENT + 1], 1) if item.id != agent.session.id]
    lines = (
        f"/resume {place}  {one_line(item.title, 34)} · {local_time(item.updated)}"
        for place, item in recent[:_MOST_RECENT]
    )
    rows += [("recent", "\n".join(lines)), ("try", "\n".join(_HINTS))]
    return Listing(title_of(controller), tuple((name, text) for name, text in rows if text))


def _loaded(controller: Controller) -> str:
    features = controller.agent.features
    workspace = controller.session.workspace
    found = features.instructions.files.standing() if features.instructions else []
    used = [file.path for file in found if file.text and not file.importer]
    files = [path for path in used if not any(folder.match(".claude/rules") for folder in path.parents)]
    names = [
        os.path.relpath(path, workspace) if path.is_relative_to(workspace) else f"your {path.name}" for path in files
    ]
    counts = {
        "rule file": len(used) - len(files),
        "skill": len(features.skills.shelves.registry.skills),
        "MCP server": len(list(features.mcp.servers)),
        "hook": len(features.hook_runner.all),
    }
    return ", ".join([*names, *(counted(count, noun) for noun, count in counts.items() if count)])
