"""The line that the user's `status_line` command prints. As Claude Code's does, it gets the session as JSON."""

import json
from pathlib import Path
from typing import Any

from rich.text import Text

from enki_tui import __version__
from enki_tui.core.text import one_line
from enki_tui.drawing.view_blocks import with_its_colours
from enki_tui.runtime.status import SessionStatus
from enki_tui.sandbox.process import output_of

_SECONDS = 5
_MOST_BYTES = 10_000


def as_json(status: SessionStatus, transcript: Path, cost_usd: float | None) -> str:
    data: dict[str, Any] = {
        "session_id": status.session_id,
        "transcript_path": str(transcript),
        "cwd": status.workspace,
    }
    data["workspace"] = {"current_dir": status.workspace, "project_dir": status.workspace}
    data["model"] = {"id": status.model, "display_name": status.model.rpartition("/")[2]}
    data["cost"] = {"total_cost_usd": cost_usd or 0}
    used = round(100 * status.used / status.window) if status.window else 0
    data["context_window"] = {
        "context_window_size": status.window,
        "used_percentage": used,
        "remaining_percentage": 100 - used,
    }
    return json.dumps(data | {"version": __version__, "mode": status.mode, "busy": status.busy})


async def line_from(command: str, given: str, workspace: str) -> Text:
    try:
        argv = ["/bin/sh", "-c", command]
        done = await output_of(argv, cwd=workspace, seconds=_SECONDS, stdin=given.encode())
    except TimeoutError:
        return Text(f"status_line took over {_SECONDS} s")
    except (OSError, ValueError) as error:
        return Text(f"status_line cannot run: {error}")
    if done.status and not done.stdout:
        return Text(
            f"status_line failed with status {done.status}: {one_line(done.stderr.decode(errors='replace'), 200)}"
        )
    return with_its_colours(done.stdout[:_MOST_BYTES].decode(errors="replace").partition("\n")[0])
