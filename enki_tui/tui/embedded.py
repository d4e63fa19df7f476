"""The app around a program's own Enkiball, whose connections stay on the library's event loop."""

import asyncio
import os
import signal
import threading
from functools import partial

from enki_tui.agent.agent import Agent
from enki_tui.commands.host import Host
from enki_tui.core.errors import ConfigError
from enki_tui.core.signals import STOP_SIGNALS
from enki_tui.features.permissions import Gate
from enki_tui.features.tasks import Tasks
from enki_tui.mcp.feature import Mcp
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.launch import run_until_left
from enki_tui.tui.library_turn import run_in_library


def run_embedded(host: Host, prompt: str) -> None:
    assert host.enkiball
    if threading.current_thread() is not threading.main_thread() or not (os.isatty(0) and os.isatty(1)):
        raise ConfigError("The full-screen app needs a terminal, and the main thread.")
    driver, host.run_turn = host.enkiball._driver, partial(run_in_library, host.enkiball)
    agent, gate = driver.agent, driver.agent.feature(Gate)

    async def the_agent(app: EnkiballApp) -> Agent:
        gate.approver = gate.approver or (app.ask if agent.setup.options.approval else None)
        return agent

    async def run() -> None:
        try:
            await run_until_left(EnkiballApp(agent.setup.app_paths, the_agent, prompt, host), Agent.rest)
        finally:
            for number in STOP_SIGNALS:
                asyncio.get_running_loop().remove_signal_handler(number)

    if not driver.pending:  # Any operation takes up the session again, which a shutdown or an earlier run has let go.
        driver.do(partial(asyncio.sleep, 0))
    servers = agent.feature(Mcp).servers
    approver, listener, asker = gate.approver, agent.listener, servers.asker
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    try:
        driver.engine.run_here(run)
    finally:
        gate.approver, agent.listener, servers.asker = approver, listener, asker
        agent.feature(Tasks).keeps_agents = False
        for number, handler in handlers.items():
            signal.signal(number, handler)
