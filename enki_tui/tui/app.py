"""The Textual app: themes, the chat screen, and the ways to get the user's attention."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from textual.app import App
from textual.screen import Screen

from enki_tui.config.app_paths import AppPaths
from enki_tui.core.text import one_line
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.themes import all_themes, chosen_theme

if TYPE_CHECKING:
    from enki_tui.agent.agent import Agent
    from enki_tui.commands.host import Host
    from enki_tui.core.forms import Form, FormAnswer
    from enki_tui.core.ports import Answer, Question
    from enki_tui.tui.widgets import Transcript

Reply = TypeVar("Reply")
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;0t", "\x1b[23;0t"


class EnkiballApp(App[str], inherit_bindings=False):
    TITLE = "Enkiball"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False  # The transcript has a selection of its own.

    def __init__(
        self,
        app_paths: AppPaths,
        make_agent: Callable[["EnkiballApp"], Awaitable["Agent | None"]],
        prompt: str = "",
        host: "Host | None" = None,
    ) -> None:
        """`make_agent` runs after the first frame. What it raises ends the app, and is kept in `failure`."""
        if not (colourless := bool(os.environ.get("NO_COLOR"))):
            os.environ.pop("NO_COLOR", None)  # An empty one asks for nothing, but Textual would obey it.
        super().__init__(ansi_color=colourless or None)
        self.chat = ChatScreen()
        self.suspended = False
        self.failure: Exception | None = None
        self._make_agent, self._first_prompt, self._host = make_agent, prompt, host
        self._one_question = asyncio.Lock()
        self._warnings: list[str] = []
        themes, wanted = all_themes([app_paths.themes], self._warnings.append), chosen_theme(app_paths.config)
        for theme in themes.values():
            self.register_theme(theme)
        if wanted not in themes:
            self._warnings.append(f"There is no theme {wanted!r}. The themes are: {', '.join(themes)}.")
        self.theme = "terminal" if colourless else wanted if wanted in themes else "dark"
        for name in self.available_themes.keys() - themes.keys():
            self.unregister_theme(name)

    async def on_mount(self) -> None:
        self._write(_SAVE_TITLE)
        self.watch(self, "title", lambda title: self._write(f"\x1b]2;{one_line(title, 100)}\x07"))
        self.app_suspend_signal.subscribe(self, lambda _: setattr(self, "suspended", True), immediate=True)
        self.app_resume_signal.subscribe(self, lambda _: setattr(self, "suspended", False))
        await self.push_screen(self.chat)
        self.chat.call_after_refresh(self.run_worker, self._bring_in_agent)

    async def _bring_in_agent(self) -> None:
        try:
            if agent := await self._make_agent(self):
                from enki_tui.mcp.feature import Mcp
                from enki_tui.tui.conductor import Conductor

                agent.setup.warnings += self._warnings
                servers = agent.feature(Mcp).servers
                servers.asker = servers.asker or self.fill_in
                await self.chat.attach(Conductor(agent, self.chat, self._first_prompt, self._host))
        except Exception as error:
            self.failure = error
            self.exit()

    def on_transcript_selected(self, message: "Transcript.Selected") -> None:
        """On whichever screen."""
        if self.chat.conductor:
            self.chat.conductor.open("selection", message.text)

    def on_unmount(self) -> None:
        self._write(f"\x1b]2;\x07{_RESTORE_TITLE}")

    def _write(self, sequence: str) -> None:
        if self._driver and not self.is_headless:
            self._driver.write(sequence)

    async def ask(self, question: "Question") -> "Answer":
        from enki_tui.tui.screens.approval import ApprovalScreen
        from enki_tui.tui.worker import INTERRUPT

        conductor = self.chat.conductor
        assert conductor
        interrupt = INTERRUPT.get(conductor.interrupt)
        if interrupt not in (conductor.interrupt, conductor.worker.interrupt):
            question = replace(question, asker="/btw")
        elif question.asker:
            interrupt = conductor.interrupt_subagents
        return await self._answer_from(lambda answer: ApprovalScreen(question, answer, self.chat, interrupt))

    async def fill_in(self, form: "Form") -> "FormAnswer":
        from enki_tui.tui.screens.form import FormScreen

        return await self._answer_from(lambda answer: FormScreen(form, answer, self.chat))

    async def _answer_from(self, dialog: Callable[[asyncio.Future[Reply]], Screen[None]]) -> Reply:
        conductor = self.chat.conductor
        assert conductor
        async with self._one_question:
            answer: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
            self.push_screen(dialog(answer))
            conductor.indicators.call_attention(waiting=True)
            try:
                return await answer
            finally:
                conductor.indicators.call_attention(waiting=False)
