"""The Textual app: themes, screens, and the ways to get the user's attention."""

import asyncio
import os
from typing import TypeVar

from textual.app import App
from textual.screen import Screen

from enki_tui.agent.agent import Agent
from enki_tui.agent.setup import Setup
from enki_tui.core.ports import Answer, Question
from enki_tui.core.text import one_line
from enki_tui.tui.screens.approval import ApprovalScreen
from enki_tui.tui.screens.chat import ChatScreen
from enki_tui.tui.themes import all_themes
from enki_tui.tui.worker import INTERRUPT

Result = TypeVar("Result")
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;0t", "\x1b[23;0t"


class _ThemedApp(App[Result], inherit_bindings=False):
    TITLE = "Enkiball"
    ENABLE_COMMAND_PALETTE = False
    ALLOW_SELECT = False  # The transcript has a selection of its own.

    def __init__(self, setup: Setup) -> None:
        if not (colourless := bool(os.environ.get("NO_COLOR"))):
            os.environ.pop("NO_COLOR", None)  # An empty one asks for nothing, but Textual would obey it.
        super().__init__(ansi_color=colourless or None)
        themes, wanted = all_themes(setup.places.themes, setup.warnings.append), setup.settings.theme
        for theme in themes.values():
            self.register_theme(theme)
        if wanted not in themes:
            setup.warnings.append(f"There is no theme {wanted!r}. The themes are: {', '.join(themes)}.")
        self.theme = "terminal" if colourless else wanted if wanted in themes else "dark"
        for name in self.available_themes.keys() - themes.keys():
            self.unregister_theme(name)


class FirstRunApp(_ThemedApp[bool]):
    """Only the set-up screen, for when there is no model to build an agent with."""

    def __init__(self, setup: Setup, screen: Screen[bool]) -> None:
        super().__init__(setup)
        self._login = screen

    def on_mount(self) -> None:
        self.push_screen(self._login, self.exit)


class EnkiballApp(_ThemedApp[None]):
    def __init__(self, agent: Agent, prompt: str = "") -> None:
        super().__init__(agent.setup)
        self.agent = agent
        self.chat = ChatScreen(agent, prompt)
        self._one_question = asyncio.Lock()

    def on_mount(self) -> None:
        self._write(_SAVE_TITLE)
        self.watch(self, "title", lambda title: self._write(f"\x1b]2;{one_line(title, 100)}\x07"))
        self.set_keymap(self.chat.keys)
        self.push_screen(self.chat)

    def on_unmount(self) -> None:
        self._write(f"\x1b]2;\x07{_RESTORE_TITLE}")

    def _write(self, sequence: str) -> None:
        if self._driver and not self.is_headless:
            self._driver.write(sequence)

    async def ask(self, question: Question) -> Answer:
        interrupt = INTERRUPT.get(self.chat.interrupt)
        async with self._one_question:
            answer: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
            self.push_screen(ApprovalScreen(question, answer, self.chat, interrupt))
            self.chat.call_attention(waiting=True)
            try:
                return await answer
            finally:
                self.chat.call_attention(waiting=False)
