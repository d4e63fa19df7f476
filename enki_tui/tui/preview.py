"""Shows the end of a resumed conversation while the agent is still loading."""

import asyncio
import contextlib

from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.core.errors import EnkiballError
from enki_tui.core.timeline import on_the_line
from enki_tui.sessions.repository import SessionRepository
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.widgets import Transcript


async def show_session(options: Options, app: EnkiballApp) -> None:
    with contextlib.suppress(EnkiballError):  # Building the agent meets the same fault, and reports it.
        sessions = SessionRepository(AppPaths.find(options.config).sessions, options.workspace())
        if record := sessions.newest() if options.resume is None else sessions.find(options.resume):
            (transcript := Transcript()).start_over(on_the_line(record.backwards()))
            await app.chat.show(transcript)
            drawn = asyncio.Event()
            transcript.call_after_refresh(drawn.set)
            await drawn.wait()  # Or the imports that follow would slow the drawing down.
