"""Builds the app's agent, by way of the set-up screen if there is no model yet."""

import asyncio

from textual.screen import Screen

from enki_tui.agent.agent import Agent
from enki_tui.agent.build import build_agent
from enki_tui.agent.onboarding import adopt_running_server
from enki_tui.agent.options import Options
from enki_tui.agent.setup import Setup
from enki_tui.agent.trust import trust_offer
from enki_tui.config.endpoints import NoUsableModel
from enki_tui.providers.local.server import missing_download
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.screens.offer import OfferScreen


async def first_agent(options: Options, app: EnkiballApp) -> Agent | None:
    setup = await asyncio.to_thread(Setup.load, options)
    if setup.awaits_trust and await _is_trusted_now(setup, app):
        setup.trust()
        setup = await asyncio.to_thread(Setup.load, options)
    setup.permissions()  # A mistake in the flags is told before any set-up screen.
    if (login := await _login_needed(setup)) and not await app.push_screen_wait(login):
        app.exit("No model was set up. Run enkiball again to choose one.", 2)
        return None
    if options.continue_newest and (offer := await asyncio.to_thread(setup.adoption_offer)):
        setup.start_with(await app.push_screen_wait(OfferScreen(offer, app.chat)))
    return build_agent(setup, app.ask)


async def _is_trusted_now(setup: Setup, app: EnkiballApp) -> bool:
    command = await app.push_screen_wait(OfferScreen(trust_offer(setup.project_parts), app.chat))
    return bool(command)


async def _login_needed(setup: Setup) -> Screen[bool] | None:
    missing, why = None, ""
    try:
        source = setup.endpoint().provider_settings.local
        if not source or not (missing := await missing_download(source)):
            return None
    except NoUsableModel as error:
        if await adopt_running_server(setup):
            return None
        why = f"{error.reason}."
    from enki_tui.tui.screens.login import LoginScreen

    return LoginScreen(setup, missing, why)
