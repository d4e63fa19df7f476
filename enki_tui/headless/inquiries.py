"""The flags that print something and exit."""

import asyncio
import contextlib

from enki_tui.agent.build import available_tools
from enki_tui.agent.models import Models
from enki_tui.agent.options import Options
from enki_tui.agent.setup import Setup
from enki_tui.commands.builtin import tool_listing
from enki_tui.commands.doctor import examine
from enki_tui.headless import output


def doctor(options: Options) -> int:
    checkup = asyncio.run(examine(options))
    output.print_checkup(checkup)
    return output.exit_status(failed=not all(check.ok for check in checkup.checks))


def list_tools(options: Options) -> int:
    setup = Setup.load(options)
    listing = tool_listing(available_tools(setup, start_servers=True).values())
    output.print_warnings(setup.warnings)
    output.print_listing(listing)
    return output.exit_status()


def list_models(options: Options) -> int:
    async def offered() -> dict[str, tuple[list[str], str]]:
        async with contextlib.aclosing(Models(setup)) as models:
            return await models.offered()

    setup = Setup.load(options)
    if not setup.settings.providers:
        setup.endpoint()  # Raises, with the ways to get one.
    for provider, (names, trouble) in asyncio.run(offered()).items():
        setup.warnings += [f"{provider}: {trouble}"] * bool(trouble)
        for name in names:
            output.print_text(f"{provider}/{name}")
    output.print_warnings(setup.warnings)
    return output.exit_status()
