"""EnkiballCLI: a program's own agent and commands behind the line REPL or the full-screen app."""

import contextlib
import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from prompt_toolkit.application import get_app_or_none
from rich.console import Console

from enki_tui.api.custom_commands import CommandFunction
from enki_tui.api.engine import Engine
from enki_tui.api.enkiball import Enkiball, client_of, enkiball_around
from enki_tui.api.exchange import PathLike
from enki_tui.api.host import InputTransform
from enki_tui.config.endpoints import NoUsableModel
from enki_tui.config.options import Options
from enki_tui.core.views import Offer
from enki_tui.repl.handler import CommandHandler
from enki_tui.repl.keys import Keyboard
from enki_tui.repl.loop import Repl
from enki_tui.repl.printer import Printer
from enki_tui.repl.questions import chosen_command
from enki_tui.runtime.configuration import Configuration
from enki_tui.runtime.controller import Controller
from enki_tui.runtime.onboarding import adopt_running_server
from enki_tui.runtime.signals import STOP_SIGNALS, Signalled

_UNWINDING_SECONDS = 15


class EnkiballCLI:
    """Puts the line REPL or the full-screen app around a program's own agent and commands. See docs/repl.md."""

    def __init__(
        self,
        agent: Enkiball | None = None,
        console: Console | None = None,
        history_path: PathLike | None = None,
        banner: str | None = None,
        input_transform: InputTransform | None = None,
        turn_lock: AbstractContextManager[Any] | None = None,
        on_session_change: Callable[[str], object] | None = None,
        debug_scope: dict[str, Any] | None = None,
        btw_context: Callable[[], str | None] | None = None,
    ) -> None:
        self._owns_agent = agent is None
        self.agent = agent or _agent_for(Options(interactive=True))
        self.console = console or Console(highlight=False)
        self.commands = CommandHandler(self.console, self.agent, debug_scope, btw_context)
        host = self.commands.host
        host.debug_scope.setdefault("cli", self)
        host.banner = banner
        host.input_transform = input_transform
        host.turn_lock = turn_lock
        host.on_session_change = on_session_change
        host.history_path = Path(os.path.expanduser(history_path)) if history_path else None

    def register_command(
        self, name: str, func: CommandFunction, help_text: str = "", completions: Iterable[str] | None = None
    ) -> None:
        """`func(argv, context)` returns False to end the program. It serves `run` and `run_app` alike."""
        self.commands.register_command(name, func, help_text, completions)

    def unregister_command(self, name: str) -> bool:
        return self.commands.unregister_command(name)

    def list_custom_commands(self) -> list[str]:
        return self.commands.list_custom_commands()

    def run(self, prompt: str = "") -> None:
        """The line REPL, until the user leaves. `prompt` is sent at once."""
        with _leaving_on_signals(), self._saving():
            Repl(self.commands).run(prompt)

    def run_app(self, prompt: str = "") -> None:
        """The full-screen app in its place. Call it from the main thread."""
        from enki_tui.tui.embedded import run_embedded

        with self._saving():
            run_embedded(self.commands.host, prompt)

    @contextlib.contextmanager
    def _saving(self) -> Iterator[None]:
        """What a person types is saved as it happens, whatever the program's own calls do before and after."""
        agent = self.agent
        was_saving = agent.persist
        agent.persist = was_saving or client_of(agent).controller.config.options.in_library
        try:
            yield
        finally:
            if self._owns_agent:
                agent.shutdown()
            else:
                client_of(agent).suspend()
                agent.persist = was_saving


@contextlib.contextmanager
def _leaving_on_signals() -> Iterator[None]:
    """By unwinding, which closes the turn and puts the terminal back. A program's own handlers stay."""

    def unwind(number: int) -> None:
        raise Signalled(128 + number)

    def leave(number: int, frame: object) -> None:
        for each in taken:
            signal.signal(each, signal.SIG_IGN)  # A closing terminal sends more than one.
        # With the signals ignored, nothing else would end a process whose unwinding is stuck.
        last_resorts.append(threading.Timer(_UNWINDING_SECONDS, os._exit, [128 + number]))
        last_resorts[-1].start()
        # Raised in the middle of the prompt's own work, it can leave that waiting for ever.
        if (prompt := get_app_or_none()) and prompt.loop and not prompt.is_done:
            prompt.loop.call_soon_threadsafe(unwind, number)
        else:
            unwind(number)

    last_resorts: list[threading.Timer] = []
    is_main = threading.current_thread() is threading.main_thread()
    taken = [number for number in STOP_SIGNALS if is_main and signal.getsignal(number) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, leave)
    try:
        yield
    finally:
        for timer in last_resorts:
            timer.cancel()
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def _agent_for(options: Options) -> Enkiball:
    config = Configuration(options)
    engine = Engine.shared()
    if (offer := config.trust_offer()) and _answer_to(offer):
        config.trust()
    try:
        config.endpoint()
    except NoUsableModel:
        if not engine.run(lambda: adopt_running_server(config)):
            raise
    if os.isatty(0) and (offer := config.adoption_offer()):
        config.start_with(_answer_to(offer))
    return enkiball_around(Controller(config, engine.loop), engine)


def _answer_to(offer: Offer) -> str | None:
    keyboard = Keyboard(console := Console(highlight=False))
    return chosen_command(offer, Printer(console, lambda: False), keyboard) if keyboard.is_there else None


def run_cli(options: Options, prompt: str) -> int:
    """`enkiball --cli`."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    with _agent_for(options) as enkiball:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)  # The REPL takes only those that have no handler.
        cli = EnkiballCLI(enkiball)
        cli.run(prompt)
    controller = client_of(enkiball).controller
    for warning in controller.config.take_warnings():
        cli.commands.say(f"warning: {warning}")
    if controller.session.can_be_resumed:
        cli.commands.say(f"Resume with: enkiball --cli --resume {controller.session.id}")
    return int(cli.commands.has_failed and not os.isatty(0))
