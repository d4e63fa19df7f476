"""`enkiball --acp`."""

import asyncio
import os
import signal
import stat
from collections.abc import Awaitable

from acp import stdio_streams
from acp.agent.connection import AgentSideConnection

from enki_tui.acp.server import Server
from enki_tui.config.options import Options
from enki_tui.core.errors import ConfigError
from enki_tui.runtime.signals import STOP_SIGNALS

_BUFFER_BYTES = 1 << 24


def run_acp(options: Options) -> int:
    for descriptor in (0, 1):
        mode = os.fstat(descriptor).st_mode
        if not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode)):
            raise ConfigError("--acp is for an editor to start, with pipes as its input and output.")
    return asyncio.run(_serve(options))


async def _serve(options: Options) -> int:
    reader, writer = await stdio_streams(_BUFFER_BYTES)
    # The streams are duplicates. What a plug-in prints or reads must not get into the protocol.
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    server = Server(options)
    connection = AgentSideConnection(server.connected, writer, reader, listening=False, observers=[server.on_frame])
    try:
        number = await _until_a_signal(connection.listen())
    finally:
        await server.close()
        await connection.close()
    return 128 + number if number else 0


async def _until_a_signal(work: Awaitable[None]) -> int:
    """Returns its number, or 0 if the work has ended."""
    task = asyncio.ensure_future(work)
    received = []

    def stop(number: signal.Signals) -> None:
        received.append(number)
        task.cancel()

    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop, number)
    await asyncio.wait([task])
    if received:
        return int(received[0])
    task.result()
    return 0
