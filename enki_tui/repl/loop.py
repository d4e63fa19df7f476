"""Reads lines until the user leaves, from the keyboard or from a pipe."""

import asyncio
import contextlib
import sys
from collections.abc import Iterator

from prompt_toolkit import PromptSession
from rich.text import Text

from enki_tui import __version__
from enki_tui.api.enkiball import client_of
from enki_tui.commands.debug import ONLY_WHEN_TYPED, is_debug
from enki_tui.config.input_history import add_to_history, load_history
from enki_tui.core.text import counted, plain
from enki_tui.repl.handler import CommandHandler
from enki_tui.repl.keys import Keyboard
from enki_tui.repl.piped import piped_lines
from enki_tui.repl.prompt import prompt_session
from enki_tui.runtime.model_choice import ModelChoice
from enki_tui.runtime.reloading import Reloader


class Repl:
    """The loop of `EnkiballCLI.run`."""

    def __init__(self, handler: CommandHandler) -> None:
        client = client_of(handler.agent)
        self._handler = handler
        self._console = handler.console
        self._engine = client.engine
        self._controller = client.controller
        self._session = client.controller.session
        self._reloader = Reloader(client.controller)
        self._history = handler.host.history_file(client.controller)
        is_typed = bool(sys.stdin and sys.stdin.isatty())
        self._prompt = prompt_session(client, handler.registry, load_history(self._history)) if is_typed else None

    def run(self, first_line: str = "") -> None:
        self._engine.call(lambda: self._controller.presence.start("REPL"))
        try:
            self._run(first_line)
        finally:
            self._engine.run(self._controller.presence.close)

    def _run(self, first_line: str) -> None:
        self._greet()
        if self._controller.config.options.browse:
            self._handler.handle("/session list")
            self._handler.draft = first_line
        elif first_line.strip() and not self._handle_untyped(first_line):
            return
        handle = self._handle if self._prompt else self._handle_untyped
        for line in self._typed_lines() if self._prompt else piped_lines(self._warn):
            with contextlib.suppress(KeyboardInterrupt):  # One too many, which came while the last was being shown.
                if not handle(line):
                    return

    def _handle(self, line: str, *, is_typed: bool = True) -> bool:
        for text in self._engine.call(lambda: self._reloader.check(thoroughly=True)):
            self._warn(text)
        # A session keeps whatever it was last given, so a command gets one of its own.
        return self._handler.handle(
            line, PromptSession(history=self._prompt.history) if self._prompt else None, is_typed=is_typed
        )

    def _warn(self, text: str) -> None:
        self._console.print(Text(plain(text), "yellow"))

    def _greet(self) -> None:
        banner = self._handler.host.banner
        model = ModelChoice(self._controller).endpoint.name
        usual = f"Enkiball {__version__} in {self._session.workspace}, with {model}. /help lists commands."
        self._console.print(Text(plain(usual), "dim") if banner is None else Text.from_ansi(banner, style="bold"))
        self._show_held_warnings()
        self._handler.redraw()
        self._engine.call(self._controller.warm_up)

    def _show_held_warnings(self) -> None:
        for text in self._engine.call(self._controller.config.take_warnings):
            self._warn(text)

    def _handle_untyped(self, line: str) -> bool:
        self._console.print(Text.assemble(("\n❯ ", "cyan"), plain(line)))
        if is_debug(line):
            self._handler.say(ONLY_WHEN_TYPED, failed=True)
            return True
        return self._handle(line, is_typed=False)

    def _sign(self) -> str:
        images = self._session.attachments
        sign = f"{counted(len(images), 'image')} ❯ " if images else "❯ "
        return sign if self._session.mode == "auto" else f"{self._session.mode} {sign}"

    def _typed_lines(self) -> Iterator[str]:
        assert self._prompt
        was_warned = False
        keyboard = Keyboard(self._console)
        while True:
            self._show_held_warnings()
            self._console.print()
            draft = self._handler.draft
            self._handler.draft = ""
            try:
                with keyboard.prompting():
                    line = self._prompt.prompt(self._sign, default=draft, in_thread=_has_running_loop())
            except (EOFError, KeyboardInterrupt) as key:
                if was_warned or isinstance(key, EOFError):
                    return
                self._session.attachments.clear()
                self._console.print("Press Ctrl+C again to quit.", style="dim")
                was_warned = True
                continue
            was_warned = False
            if line.strip():
                if self._session.is_saved:
                    add_to_history(self._history, line)
                yield line


def _has_running_loop() -> bool:
    with contextlib.suppress(RuntimeError):
        return bool(asyncio.get_running_loop())
    return False
