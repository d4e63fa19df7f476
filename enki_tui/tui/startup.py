"""Starts the app's session, after any questions about trust, a model or a moved folder."""

import asyncio

from textual.screen import Screen

from enki_tui.config.endpoints import NoUsableModel
from enki_tui.config.options import Options
from enki_tui.core.views import Offer
from enki_tui.providers.local.server import missing_download
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.onboarding import adopt_running_server
from enki_tui.tui.app import EnkiballApp
from enki_tui.tui.screens.offer import OfferScreen


async def start_session(options: Options, app: EnkiballApp) -> Controller | None:
    config = await asyncio.to_thread(Configuration, options)
    if options.detached:  # Nobody is there to answer, so it starts as a headless run does.
        return Controller(config, asyncio.get_running_loop())
    if (offer := config.trust_offer()) and await _chosen_command(offer, app):
        await asyncio.to_thread(config.trust)
    config.check_permissions()  # A mistake in the flags is reported before any set-up screen.
    if (login := await _login_screen(config)) and not await app.push_screen_wait(login):
        app.exit("No model was set up. Run enkiball again to choose one.", 2)
        return None
    if options.continue_newest and (offer := await asyncio.to_thread(config.adoption_offer)):
        config.start_with(await _chosen_command(offer, app))
    return Controller(config, asyncio.get_running_loop())


async def _chosen_command(offer: Offer, app: EnkiballApp) -> str | None:
    return await app.push_screen_wait(OfferScreen(offer, app.chat))


async def _login_screen(config: Configuration) -> Screen[bool] | None:
    """None if a model is ready."""
    missing = None
    reason = ""
    try:
        source = config.endpoint().provider_settings.local
        if not source or not (missing := await missing_download(source)):
            return None
    except NoUsableModel as error:
        if await adopt_running_server(config):
            return None
        reason = f"{error.reason}."

    from enki_tui.tui.screens.login import LoginScreen

    return LoginScreen(config, missing, reason)
