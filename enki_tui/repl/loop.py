"""Reads lines until the user leaves, from the keyboard or from a pipe."""

import asyncio
import contextlib
import sys
from collections.abc import Iterator

from prompt_toolkit import PromptSession
from rich.text import Text

from enki_tui import __version__
from enki_tui.agent.reloading import Reloader
from enki_tui.commands.debug import ONLY_WHEN_TYPED, is_debug
from enki_tui.config.input_history import add_to_history, load_history
from enki_tui.core.text import counted, plain
from enki_tui.repl.handler import CommandHandler
from enki_tui.repl.keys import Keyboard
from enki_tui.repl.piped import piped_lines
from enki_tui.repl.prompt import prompt_session


class Repl:
    def __init__(self, handler: CommandHandler) -> None:
        self._handler, self._driver = handler, handler.agent._driver
        self._agent, self._console = self._driver.agent, handler.console
        self._reloader = Reloader(self._agent)
        self._history = handler.host.history_file(self._agent)
        typed = bool(sys.stdin and sys.stdin.isatty())
        self._prompt = prompt_session(self._driver, handler.registry, load_history(self._history)) if typed else None

    def run(self, first_line: str = "") -> None:
        self._greet()
        if self._agent.setup.options.browse:
            self._handler.handle("/session list")
            self._handler.draft = first_line
        elif first_line.strip() and not self._handle_untyped(first_line):
            return
        handle = self._handle_typed if self._prompt else self._handle_untyped
        for line in self._typed_lines() if self._prompt else piped_lines(self._warn):
            with contextlib.suppress(KeyboardInterrupt):  # One too many, which came while the last was being shown.
                if not handle(line):
                    return

    def _handle_typed(self, line: str) -> bool:
        for text in self._driver.engine.call(lambda: self._reloader.check(thoroughly=True)):
            self._warn(text)
        # A session keeps whatever it was last given, so a command gets one of its own.
        return self._handler.handle(line, PromptSession(history=self._prompt.history) if self._prompt else None)

    def _warn(self, text: str) -> None:
        self._console.print(Text(plain(text), "yellow"))

    def _greet(self) -> None:
        agent, banner = self._agent, self._handler.host.banner
        usual = f"Enkiball {__version__} in {agent.permissions.paths.workspace}, with {agent.model.name}. /help lists commands."
        self._console.print(Text(plain(usual), "dim") if banner is None else Text.from_ansi(banner, style="bold"))
        while agent.setup.warnings:
            self._warn(agent.setup.warnings.pop(0))
        self._handler.redraw()
        self._driver.engine.call(agent.warm_up)

    def _handle_untyped(self, line: str) -> bool:
        self._console.print(Text.assemble(("\n❯ ", "cyan"), plain(line)))
        if is_debug(line):
            self._handler.say(ONLY_WHEN_TYPED, failed=True)
            return True
        return self._handle_typed(line)

    def _sign(self) -> str:
        images = f"{counted(len(self._agent.attachments), 'image')} " * bool(self._agent.attachments)
        return f"{'plan ' * (self._agent.permissions.mode == 'plan')}{images}❯ "

    def _typed_lines(self) -> Iterator[str]:
        assert self._prompt
        was_warned, keyboard = False, Keyboard(self._console)
        while True:
            self._console.print()
            draft, self._handler.draft = self._handler.draft, ""
            try:
                with keyboard.prompting():
                    line = self._prompt.prompt(self._sign, default=draft, in_thread=_has_running_loop())
            except (EOFError, KeyboardInterrupt) as key:
                if was_warned or isinstance(key, EOFError):
                    return
                self._agent.attachments.clear()
                self._console.print("Press Ctrl+C again to quit.", style="dim")
                was_warned = True
                continue
            was_warned = False
            if line.strip():
                if self._agent.is_saved:
                    add_to_history(self._history, line)
                yield line


def _has_running_loop() -> bool:
    with contextlib.suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
