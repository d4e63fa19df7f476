"""The keys that are pressed while no prompt is up. Those that mean nothing here wait for the next prompt."""

import contextlib
import sys
import termios
import time
from collections.abc import Callable, Collection, Iterator

from prompt_toolkit.input import Input, create_input
from prompt_toolkit.input.typeahead import store_typeahead
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys
from rich.console import Console

_POLL_SECONDS = 0.03
# A key with another so near it is part of a message, and no answer.
_QUIET_BEFORE_SECONDS = 0.5
_QUIET_AFTER_SECONDS = 0.25
_LOCAL_MODES = 3
_CONTROL_KEYS = 6
_MARK_PASTES = "\x1b[?2004h"
_STOP_MARKING = "\x1b[?2004l"


class Keyboard:
    """Reads single keys from the terminal, if there is one."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._input: Input | None = create_input() if sys.stdin and sys.stdin.isatty() else None
        self._typed_at = float("-inf")
        self._depth = 0

    @property
    def is_there(self) -> bool:
        return self._input is not None

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        if not self._input:
            yield
            return
        with self._input.raw_mode():
            # Ctrl+C stays a signal, which also reaches a custom tool that blocks this thread. Ctrl+Z does not.
            modes = termios.tcgetattr(self._input.fileno())
            modes[_LOCAL_MODES] |= termios.ISIG
            modes[_CONTROL_KEYS][termios.VSUSP] = b"\0"
            termios.tcsetattr(self._input.fileno(), termios.TCSANOW, modes)
            self._write(_MARK_PASTES)  # Or each line of a paste would be sent, as if by Enter.
            self._depth += 1
            try:
                yield
            finally:
                self._depth -= 1
                self._write(_MARK_PASTES if self._depth else _STOP_MARKING)

    @contextlib.contextmanager
    def prompting(self) -> Iterator[None]:
        """While nobody listened, the terminal has made each Enter a Ctrl+J, which would only break the line."""
        assert self._input
        with self._input.raw_mode():
            presses = [press for batch in iter(self._read, []) for press in batch]
            if presses and presses[-1].key == Keys.ControlJ:  # The last alone, so that a paste stays one message.
                presses[-1] = KeyPress(Keys.Enter, "\r")
            self._keep(presses)
            yield

    def _write(self, sequence: str) -> None:
        if self._console.is_terminal:
            self._console.file.write(sequence)
            self._console.file.flush()

    def saw_escape(self) -> bool:
        return self._keep(self._read())

    def choose(self, wanted: Collection[str], ask: Callable[[], None], gives_up: Callable[[], bool]) -> str:
        """One of `wanted`, pressed by itself, or "escape"."""
        with self.listening():
            escaped = self.saw_escape()  # What was typed before the question was there to read answers nothing.
            ask()
            while not (escaped or gives_up()):
                time.sleep(_POLL_SECONDS)
                presses = self._read()
                is_quiet = time.monotonic() - self._typed_at > _QUIET_BEFORE_SECONDS
                if presses and presses[0].key.lower() in wanted and is_quiet:
                    time.sleep(_QUIET_AFTER_SECONDS)
                    presses += self._read()
                    if all(press.key == Keys.Enter for press in presses[1:]):
                        return presses[0].key.lower()
                escaped = self._keep(presses)
        return "escape"

    def _read(self) -> list[KeyPress]:
        # A lone Esc is told from the start of a sequence only once nothing has followed it.
        presses = (self._input.read_keys() or self._input.flush_keys()) if self._input else []
        return [press for press in presses if press.key != Keys.CPRResponse]

    def _keep(self, presses: list[KeyPress]) -> bool:
        """For the next prompt. Says whether Esc was among them, or the terminal is gone."""
        typed = [press for press in presses if press.key != Keys.Escape]
        if self._input and typed:
            self._typed_at = time.monotonic()
            store_typeahead(self._input, typed)
        return len(typed) < len(presses) or bool(self._input and self._input.closed)
