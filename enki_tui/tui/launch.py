"""Starts the app, and tidies up after it. The prompt comes first; the agent is loaded behind it."""

import asyncio
import contextlib
import importlib
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from enki_tui.attach.process import OwnTerminal
from enki_tui.attach.viewer import Ending
from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.core.errors import failure_of
from enki_tui.core.text import plain
from enki_tui.runtime.signals import STOP_SIGNALS
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.lost_terminal import on_lost_terminal
from enki_tui.tui.viewers import Viewers

if TYPE_CHECKING:
    from enki_tui.runtime.controller import Controller

# A key's echo passes between threads several times, and waits so long each time for one that imports or indexes.
_THREAD_SLICE_SECONDS = 0.001


def run_app(options: Options, prompt: str, on_imported: Callable[[], None], terminal: OwnTerminal) -> int:
    """In a session's own process. The exit status and the last words also go to its viewers."""
    sys.setswitchinterval(_THREAD_SLICE_SECONDS)
    viewers = Viewers(terminal)
    try:
        ending = asyncio.run(_run(options, prompt, on_imported, viewers))
    except Exception as error:
        if os.environ.get("ENKIBALL_TRACEBACK"):
            raise
        failure = failure_of(error)
        ending = Ending(2 if failure.kind == "config" else 1, f"enkiball: {failure.message}")
    viewers.say_goodbye(ending)
    return ending.status


async def _run(options: Options, prompt: str, on_imported: Callable[[], None], viewers: Viewers) -> Ending:
    make_controller = partial(_controller_for, options, on_imported)
    app = EnkiballApp(AppPaths.find(options.config), make_controller, prompt, viewers=viewers)
    viewers.serve(app)
    try:
        farewell = await run_until_left(app) or ""
    finally:
        viewers.stop_serving()
        if app.controller:
            await app.controller.close()
    session_id = ""
    if controller := app.controller:
        lines = [f"warning: {plain(text)}" for text in controller.config.take_warnings()]
        if controller.session.can_be_resumed:
            session_id = controller.session.id
            lines.append(f"Resume with: enkiball --resume {session_id}")
        farewell = "\n".join(lines)
    return Ending(app.return_code or 0, farewell, session_id)


async def run_until_left(app: EnkiballApp) -> str | None:
    """The caller then stops the session's work."""
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, _signalled, app, number)
    with contextlib.nullcontext() if app.viewers else on_lost_terminal(partial(_signalled, app, signal.SIGHUP)):
        farewell = await app.run_async()
    if app.failure:
        raise app.failure
    return farewell


def _signalled(app: EnkiballApp, number: int) -> None:
    if not (number == signal.SIGINT and app.suspended):  # Then Ctrl+C was meant for the user's editor.
        app.exit(None, 128 + number)


async def _controller_for(options: Options, on_imported: Callable[[], None], app: EnkiballApp) -> "Controller | None":
    if (options.resume is not None or options.continue_newest) and options.worktree is None:
        preview = await asyncio.to_thread(importlib.import_module, "enki_tui.tui.preview")
        await preview.show_session(options, app)
    for module in ("startup", "chat_controller"):  # Off the event loop, which is echoing keys by now.
        await asyncio.to_thread(importlib.import_module, f"enki_tui.tui.{module}")
    on_imported()
    from enki_tui.tui.startup import start_session

    return await start_session(options, app)
