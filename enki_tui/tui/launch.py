"""Starts the app, and tidies up after it."""

import asyncio
import signal

from textual.app import App
from textual.screen import Screen

from enki_tui.agent.build import build_agent
from enki_tui.agent.onboarding import adopt_running_server
from enki_tui.agent.options import Options
from enki_tui.agent.setup import Setup
from enki_tui.config.endpoints import NoUsableModel
from enki_tui.core.ports import Answer, Question
from enki_tui.providers.local.server import missing_download
from enki_tui.tui.app import EnkiballApp, FirstRunApp, Result


def run_app(options: Options, prompt: str) -> tuple[int, str]:
    """The exit status, and what to print once the terminal is ours again."""
    return asyncio.run(_run(Setup.load(options), prompt))


async def _run(setup: Setup, prompt: str) -> tuple[int, str]:
    async def ask(question: Question) -> Answer:
        return await app.ask(question)

    setup.rights()  # A mistake in the flags is told before any set-up screen.
    if login := await _login_needed(setup):
        first_run = FirstRunApp(setup, login)
        if not await _run_until_signalled(first_run):
            return first_run.return_code or 2, "No model was set up. Run enkiball again to choose one."
    agent = build_agent(setup, ask)
    try:
        for path in setup.options.images:
            agent.attachments.add_file(path)
        app = EnkiballApp(agent, prompt)
        try:
            await _run_until_signalled(app)
        finally:
            await app.chat.worker.stop()
    finally:
        await agent.close()
    saved = setup.options.save_session and agent.session.started
    return app.return_code or 0, f"Resume with: enkiball --resume {agent.session.id}" if saved else ""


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


async def _run_until_signalled(app: App[Result]) -> Result | None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, app.exit, None, 128 + number)
    return await app.run_async()
