"""Starts the server, and ends it with all its apps."""

import asyncio
import contextlib
import logging
import signal
import socket
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from aiohttp import web

from enki_tui.config.endpoints import NoUsableModel
from enki_tui.config.options import Options
from enki_tui.providers.local.server import missing_download
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.inquiries import available_tools
from enki_tui.runtime.signals import STOP_SIGNALS
from enki_tui.web.address import is_exposed, listen, origin_of
from enki_tui.web.guard import Connection, Guard
from enki_tui.web.site import Site

Print = Callable[[str], None]


def run_web(
    options: Options, prompt: str, arguments: Sequence[str], host: str, port: int, say: Print, tell: Print
) -> int:
    """Each tab's app gets `arguments`. `say` gets the URL alone, and `tell` all else."""
    for warning in asyncio.run(_rehearse(options)):
        tell(f"warning: {warning}")
    with listen(host, port) as listener:
        if is_exposed(listener):
            tell(
                f"warning: {host} is not a loopback address, so other machines can connect. This is plain HTTP: "
                "whoever has the URL, or can read the traffic, has a shell here. An SSH tunnel is safer."
            )
        return 128 + asyncio.run(_serve(listener, host, Site(options, prompt, arguments, tell), say, tell))


async def _rehearse(options: Options) -> list[str]:
    """Raises here what the app would raise in a tab, and returns its warnings."""
    config = Configuration(
        options if options.worktree is None else replace(options, worktree=None, continue_newest=False)
    )
    try:
        controller = Controller(config, asyncio.get_running_loop())
    except NoUsableModel:  # The app has a screen for that.
        await available_tools(config, start_servers=False)
    else:
        try:
            if source := config.endpoint().provider_settings.local:
                await missing_download(source)
        finally:
            await controller.close()
    return config.take_warnings()


async def _serve(listener: socket.socket, host: str, site: Site, say: Print, tell: Print) -> int:
    """Returns the signal that ended it."""
    loop = asyncio.get_running_loop()
    stopping: asyncio.Future[int] = loop.create_future()
    for number in STOP_SIGNALS:
        if not (number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN):  # As under nohup.
            loop.add_signal_handler(number, _signalled, stopping, number)
    guard = Guard(host, exposed=is_exposed(listener))
    application = guard.application()
    application.add_routes(site.routes())
    runner = web.AppRunner(application)
    await runner.setup()
    assert runner.server
    logging.getLogger("aiohttp.access").disabled = True  # Every path holds the token.
    server = await loop.create_server(partial(Connection, runner.server, loop=loop), sock=listener)
    try:
        say(f"{origin_of(listener)}/{guard.token}/")
        tell("Open that URL in a browser, and keep it to yourself. Ctrl+C stops the server.")
        await stopping
        server.close()
        await site.end_all_tabs(stopping.result())
    finally:
        await runner.cleanup()
    return stopping.result()


def _signalled(stopping: asyncio.Future[int], number: int) -> None:
    with contextlib.suppress(asyncio.InvalidStateError):
        stopping.set_result(number)
