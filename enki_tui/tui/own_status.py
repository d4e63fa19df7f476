"""The line that the user's `status_line` command prints. As Claude Code's does, it gets the session as JSON."""

import asyncio
import contextlib
import json
import os
import signal
from pathlib import Path
from typing import Any

from rich.text import Text

from enki_tui import __version__
from enki_tui.core.text import one_line
from enki_tui.drawing.view_blocks import with_its_colours
from enki_tui.runtime.status import SessionStatus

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
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_shell(
            command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=workspace, start_new_session=True
        )
    except (OSError, ValueError) as error:
        return Text(f"status_line cannot run: {error}")
    try:
        async with asyncio.timeout(_SECONDS):
            output, errors = await process.communicate(given.encode())
    except TimeoutError:
        return Text(f"status_line took over {_SECONDS} s")
    finally:
        with contextlib.suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
    if process.returncode and not output:
        return Text(
            f"status_line failed with status {process.returncode}: {one_line(errors.decode(errors='replace'), 200)}"
        )
    return with_its_colours(output[:_MOST_BYTES].decode(errors="replace").partition("\n")[0])
