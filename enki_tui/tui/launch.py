"""Starts the app, and tidies up after it. The prompt comes first; the agent is loaded behind it."""

import asyncio
import importlib
import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from textual.events import AppFocus

from enki_tui.config.app_paths import AppPaths
from enki_tui.config.options import Options
from enki_tui.core.text import plain
from enki_tui.runtime.signals import STOP_SIGNALS
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.lost_terminal import on_lost_terminal

if TYPE_CHECKING:
    from enki_tui.runtime.controller import Controller

# A key's echo passes between threads several times, and waits so long each time for one that imports or indexes.
_THREAD_SLICE_SECONDS = 0.001
_STDOUT = 1


def run_app(options: Options, prompt: str, on_imported: Callable[[], None], *, served: bool = False) -> tuple[int, str]:
    """The exit status, and what to print once the terminal is ours again."""
    sys.setswitchinterval(_THREAD_SLICE_SECONDS)
    return asyncio.run(_run(options, prompt, on_imported, served))


async def _run(options: Options, prompt: str, on_imported: Callable[[], None], served: bool) -> tuple[int, str]:
    app = EnkiballApp(AppPaths.find(options.config), partial(_controller_for, options, on_imported), prompt)
    if served:
        os.environ.pop("TEXTUAL_DRIVER", None)  # Or a Textual program that a command starts would obey it too.
        # The writing end of a pipe turns readable when its reader has gone.
        asyncio.get_running_loop().add_reader(_STDOUT, _orphaned, app)
    try:
        farewell = await run_until_left(app) or ""
    finally:
        if app.controller:
            await app.controller.close()
    if controller := app.controller:
        lines = [f"warning: {plain(text)}" for text in controller.config.take_warnings()]
        if controller.session.can_be_resumed:
            lines.append(f"Resume with: enkiball --resume {controller.session.id}")
        farewell = "\n".join(lines)
    return app.return_code or 0, farewell


async def run_until_left(app: EnkiballApp) -> str | None:
    """The caller then stops the session's work."""
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, _signalled, app, number)
    with on_lost_terminal(partial(_signalled, app, signal.SIGHUP)):
        farewell = await app.run_async()
    if app.failure:
        raise app.failure
    return farewell


def _signalled(app: EnkiballApp, number: int) -> None:
    if not (number == signal.SIGINT and app.suspended):  # Then Ctrl+C was meant for the user's editor.
        app.exit(None, 128 + number)


def _orphaned(app: EnkiballApp) -> None:
    asyncio.get_running_loop().remove_reader(_STDOUT)
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDOUT)
    app.exit()


async def _controller_for(options: Options, on_imported: Callable[[], None], app: EnkiballApp) -> "Controller | None":
    if app.is_web:  # Its driver has queued a blur in this same way, after which the prompt would drop a paste.
        app.call_later(app.post_message, AppFocus())
    if options.resume is not None or options.continue_newest:
        preview = await asyncio.to_thread(importlib.import_module, "enki_tui.tui.preview")
        await preview.show_session(options, app)
    for module in ("startup", "chat_controller"):  # Off the event loop, which is echoing keys by now.
        await asyncio.to_thread(importlib.import_module, f"enki_tui.tui.{module}")
    on_imported()
    from enki_tui.tui.startup import start_session

    return await start_session(options, app)
