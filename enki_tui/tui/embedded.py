"""The app around a program's own Enkiball, whose connections stay on the library's event loop."""

import asyncio
import os
import signal
import threading

from enki_tui.api.client import ReportToProgram
from enki_tui.api.enkiball import client_of
from enki_tui.api.host import Host
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.signals import STOP_SIGNALS
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.launch import run_until_left


def run_embedded(host: Host, prompt: str) -> None:
    assert host.enkiball
    if threading.current_thread() is not threading.main_thread() or not (os.isatty(0) and os.isatty(1)):
        raise ConfigError("The full-screen app needs a terminal, and the main thread.")
    client = client_of(host.enkiball)
    controller = client.controller
    host.turn_features = [ReportToProgram(client)]

    async def give_controller(app: EnkiballApp) -> Controller:
        return controller

    async def run() -> None:
        await controller.session.reopen()  # A shutdown or an earlier run has released it.
        try:
            await run_until_left(EnkiballApp(controller.config.app_paths, give_controller, prompt, host))
        finally:
            try:
                await asyncio.wrap_future(controller.suspend())
            finally:
                for number in STOP_SIGNALS:
                    asyncio.get_running_loop().remove_signal_handler(number)

    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    fallback = controller.set_fallback(None)  # Warnings wait for the app, since a logger's would not be seen.
    try:
        client.engine.run_here(run)
    finally:
        controller.set_fallback(fallback)
        for number, handler in handlers.items():
            signal.signal(number, handler)
